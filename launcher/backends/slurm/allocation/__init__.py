"""Many tasks in one allocation: a hold, a pack, or a job of the user's own."""

PACK = "the pack"  # a pack's name in messages and in stored runs
GROUP = "the service's job"  # the same for a group; see plan/groups.py
