"""One attempt at a shard, from its folders to its result."""
