"""Random histories of a producer and its scorers. No half item is credited, none is missed, none is doubled."""

import json
import random

import pytest

from tests.support.items import rows

# A version of an item is three files that name it. An attempt takes up the step in which the last one died.
PRODUCER = """
import glob, json, os, shutil, signal, time
from pathlib import Path

scratch = Path(os.environ["SANDBOX_SCRATCH"])
steps = json.loads(Path("steps.json").read_text())
os.chdir(os.environ["SANDBOX_OUTPUT"])

def first_time(name):
    is_first = name not in os.listdir()
    Path(name).touch()
    return is_first

def is_taken(name):
    # As it is now. The content of a copy does not tell, since a later write reaches its hard link.
    now = {f"/{each}": os.stat(f"{name}/{each}").st_mtime_ns for each in os.listdir(name)}
    for entry in glob.glob(f"{scratch}/../records/items/score/*[0-9]"):
        if json.loads(Path(entry).read_text())["name"] == name and not os.path.exists(f"{entry}.dropped"):
            listing = json.loads(Path(f"{scratch}/../items/score/{Path(entry).name}.json").read_text())
            if all(listing.get(key, {}).get("time") == moment for key, moment in now.items()):
                return True
    return False

for number, step in enumerate(steps):
    name = step["name"]
    if f"finished-{number}" in os.listdir():
        continue
    if step["do"] == "delete":
        while os.path.exists(name) and not is_taken(name):
            time.sleep(0.1)
        time.sleep(0.2)
    if step["do"] in ("delete", "recreate"):
        shutil.rmtree(name, ignore_errors=True)
    for part, pause in enumerate(step["pauses"]):
        os.makedirs(name, exist_ok=True)
        path = Path(name, str(part))
        if step["do"] == "replace":
            Path("draft").write_text(str(step["version"]))
            os.rename("draft", path)
        else:
            path.write_text(str(step["version"]))
        time.sleep(pause)
        if part == step["dies_at"] and first_time(f"died-{number}"):
            for file in sorted(scratch.parent.glob("submissions/*/supervisor.pid"))[-1:] * step["takes_all"]:
                os.kill(int(file.read_text()), signal.SIGKILL)
            os.kill(os.getpid(), signal.SIGKILL)
    if step["pauses"]:
        Path(name, "DONE").write_text(str(step["version"]))
        time.sleep(0.02)  # a tick of the file system's clock
    Path(f"finished-{number}").touch()
"""
SCORER = """
import json, os, random, signal, time
from pathlib import Path

item = Path(os.environ["SANDBOX_ITEM"])
luck = random.Random(" ".join(os.environ[name] for name in ("SEED", "SANDBOX_SHARD", "SANDBOX_ATTEMPT")))
seen = []
for part in sorted(item.glob("[0-9]")):  # like a careless program, it takes whatever is there
    seen.append(int(part.read_text() or 0))
    time.sleep(luck.choice([0, 0, 0.4]))
Path(os.environ["SANDBOX_OUTPUT"], "metrics.json").write_text(json.dumps({"seen": seen}))
if int(os.environ["SANDBOX_ATTEMPT"]) < 3 and luck.random() < 0.4:
    os.kill(os.getpid(), signal.SIGKILL)
"""


def make_history(luck):
    """The steps, and the last version of each item."""
    steps, last, present = [], {}, []
    for version in range(1, 10):
        action = (
            luck.choice(["write", "write", "overwrite", "replace", "recreate", "delete"])
            if present
            else "write"
        )
        name = f"ckpt-{version}" if action == "write" else luck.choice(present)
        if action == "delete":
            present.remove(name)
        else:
            present, last[name] = sorted({*present, name}), version
        steps.append(
            {
                "do": action,
                "name": name,
                "version": last[name],
                "pauses": []
                if action == "delete"
                else [luck.choice([0, 0, 0.1, 0.6, 1.8]) for _ in range(3)],
                "dies_at": luck.choice([0, 1, None, None, None, None]),
                "takes_all": luck.random() < 0.3,
            }
        )
    return steps, last


def check_history(project, seed):
    steps, last = make_history(random.Random(seed))
    has_mark = seed % 2
    project.write("steps.json", json.dumps(steps))
    project.write("producer.py", PRODUCER)
    project.write("scorer.py", SCORER)
    tasks = {
        "train": {"script": "producer.py", "retries": int(not project.target.is_slurm)},
        "score": {
            "script": "scorer.py",
            "for_each": {"task": "train", "files": "ckpt-*"}
            | ({"done": "DONE"} if has_mark else {"settle": 1}),
            "environment": {"SEED": str(seed)},
            "max_parallel": 2,
            "retries": int(not project.target.is_slurm),
        },
    }
    run = project.run(tasks, expect=None)
    for _ in range(15):
        if run["state"] == "succeeded":
            break
        # With no mark, a pause that a crash ends looks like the end of the item, until it is written again.
        for row in rows(project, run) if has_mark else ():
            seen = row["metrics"].get("seen", [])
            assert row["state"] != "succeeded" or (len(seen), len(set(seen))) == (3, 1), row
        project.assert_nothing_left(run.id)
        run = project.json("resume", run.id, expect=None)

    assert run["state"] == "succeeded"
    assert [(row["item"], row["metrics"]["seen"]) for row in rows(project, run)] == [
        (name, [version] * 3) for name, version in sorted(last.items())
    ]
    assert len(list(run.scratch.glob("score/*"))) == len(last)
    results = run.scratch.parent.glob("records/tasks/score/*/*/result")
    successes = [each.parents[1] for each in results if "state=succeeded" in each.read_text()]
    assert len(successes) == len(set(successes))


@pytest.mark.on("host")
@pytest.mark.parametrize("seed", range(2))
def test_random_histories(project, seed):
    check_history(project, seed)


@pytest.mark.heavy
@pytest.mark.on("host", "slurm", "hold")
@pytest.mark.parametrize("seed", range(2, 12))
def test_more_random_histories(project, seed):
    check_history(project, seed)
