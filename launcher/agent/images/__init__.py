"""The image cache, on whichever machine fills it."""
