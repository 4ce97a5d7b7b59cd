"""What a user asked for: the model, and how files, overrides and profiles become one."""
