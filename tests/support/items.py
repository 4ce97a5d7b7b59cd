"""For the tests of `for_each`."""

from tests.support.project import awaiting

# Writes a whole item, whose mark comes last.
SAVE = """
cd "$SANDBOX_OUTPUT"
save() { mkdir -p "$1"; echo "$2" > "$1/weights"; touch "$1/DONE"; }
"""
SCORE = """
echo "{\\"value\\": $(cat "$SANDBOX_ITEM/weights")}" > "$SANDBOX_OUTPUT/metrics.json"
touch "$SANDBOX_SCRATCH/scored-$(cat "$SANDBOX_ITEM/weights")"
"""
MARKED = {"task": "train", "files": "ckpt-*", "done": "DONE"}


def after(name):
    """Bash that waits for a file in the scratch folder."""
    return awaiting(f"$SANDBOX_SCRATCH/{name}") + "\n"


def rows(project, run, task="score"):
    return [each for each in project.json("results", run.id)[0]["results"] if each["task"] == task]


def values(project, run):
    return [(each["item"], each["metrics"].get("value")) for each in rows(project, run)]


def attempts(run):
    """Of all shards of `score`, also of those that were dropped."""
    return len(list(run.scratch.parent.glob("records/tasks/score/*/*/started")))
