"""What runs in an allocation that many tasks share: a hold, a pack, or a job of the user's own."""
