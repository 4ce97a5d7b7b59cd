"""From the names of images to what a runtime is given. Imported only for names that need the cache."""
