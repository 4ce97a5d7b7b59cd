"""What the commands do, as functions. The command line is a thin layer over this."""
