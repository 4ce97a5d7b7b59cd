"""`for_each`: a shard for each item, a file or folder that another task, the producer, writes.

The producer's own attempt watches its output folder, and enters each complete item in the book. An entry
never changes: an item that does is dropped, and entered again under a new number, which is that of its shard.
To a scheduler, the task is one piece of work behind the producer, its closing, which awaits those shards.
"""
