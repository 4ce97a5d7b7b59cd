"""One file for each topic. Every function marked `@benchmark` in this folder is found and run."""
