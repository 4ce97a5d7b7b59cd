"""`check` and `doctor`: finding mistakes before the queue."""
