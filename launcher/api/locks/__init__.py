"""Lock files. They are read on this machine, so that the target needs only pip."""
