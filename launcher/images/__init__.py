"""Turns image names into the files that enroot and Apptainer run. Imported only when one is needed."""
