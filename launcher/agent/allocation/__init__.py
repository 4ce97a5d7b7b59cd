"""An allocation that tasks share: a hold, a pack, or any job that `--in` names."""
