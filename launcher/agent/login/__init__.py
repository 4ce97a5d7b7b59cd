"""What the launcher asks of the login node, through `Transport.ask`."""
