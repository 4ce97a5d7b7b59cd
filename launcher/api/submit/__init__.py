"""From a resolved pipeline to a submitted run."""
