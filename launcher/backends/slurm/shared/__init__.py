"""Many tasks in one allocation: a hold, a pack, or a job of the user's own."""
