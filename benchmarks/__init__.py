"""Speed beside the raw commands (`make bench`), and the soak test (`make soak`)."""
