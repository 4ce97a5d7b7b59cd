"""Random graphs under random edits: each run is compared with a model of what must have run.

Every task writes a random token, so a token shows which execution a result came from.
"""

import os
import random
import shutil
from collections import Counter

import pytest

from tests.reuse.conftest import RANDOM

SEEDS = [int(each) for each in os.environ.get("LAUNCHER_TEST_SEEDS", "1 2").split()]
FILES, VARIABLES = ("a.txt", "lib/b.txt", "lib/c.txt"), ("lr", "seed", "unused")
UNDOABLE = ("file", "script", "variable")
EDITS = (*UNDOABLE, "input", "point", "limits", "outputs", "gc", "rerun", "nothing")


class World:
    def __init__(self, project, seed, size):
        self.project, self.rng, self.images = project, random.Random(seed), [project.target.image()]
        self.files = dict.fromkeys([*FILES, *(f"t{number}.sh" for number in range(size))], 0)
        self.variables = dict.fromkeys(VARIABLES, 0)
        self.input, self.input_version = project.folder / "input", 0
        self.input.write_text("0")
        self.tasks = {}
        for number in range(size):
            self.tasks[f"t{number}"] = self._random_task()
        self.held = {}  # an intact output folder -> (its work, its token, the run that did the work)
        self.seen = Counter()

    def _random_task(self):
        rng = self.rng
        return {
            "needs": [name for name in self.tasks if rng.random() < 0.4],
            "reuse": rng.random() < 0.9,
            "code": None if rng.random() < 0.15 else rng.sample(FILES, rng.randint(0, 2)),
            "argument": rng.choice([None, "lr"]),
            "named": rng.choice([None, "seed"]),
            "reads_input": rng.random() < 0.4,
            "points": rng.sample("xyz", 2) if rng.random() < 0.3 else None,
            "minutes": 10,
        }

    def edit(self, kind):
        """Returns the arguments of the next run. Values come back, so that old results are found again."""
        rng, name = self.rng, self.rng.choice(list(self.tasks))
        if kind == "file":
            self.toggled = (self.files, rng.choice(FILES))
        elif kind == "script":  # of a task that others need, if there is one
            needed = [need for task in self.tasks.values() for need in task["needs"]]
            self.toggled = (self.files, f"{rng.choice(needed or [name])}.sh")
        elif kind == "variable":
            self.toggled = (self.variables, rng.choice(VARIABLES))
        if kind in (*UNDOABLE, "undo"):
            values, key = self.toggled
            values[key] ^= 1
        elif kind == "image":
            self.images.reverse()
        elif kind == "input":
            self.input_version += 1
            self.input.write_text("x" * (self.input_version + 1))
        elif kind == "point":
            for task in self.tasks.values():
                task["points"] = task["points"] and rng.sample("xyz", rng.randint(1, 3))
        elif kind == "limits":
            self.tasks[name]["minutes"] += 1
        elif kind == "outputs":
            for folder in [
                each for each in self.held if self.held[each][0][0] == name and rng.random() < 0.9
            ]:
                rng.choice([shutil.rmtree, _append, _add_file])(folder)
                del self.held[folder]
        elif kind == "gc" and self.held:
            run_id = rng.choice([each.parts[each.parts.index("scratch") - 1] for each in self.held])
            self.project.launcher("gc", run_id)
            self.held = {folder: each for folder, each in self.held.items() if run_id not in folder.parts}
        elif kind == "rerun":
            return ["--no-reuse"] if rng.random() < 0.2 else ["--rerun", name]
        return []

    def run(self, arguments):
        for path, version in self.files.items():
            named = self.tasks[path[:-3]]["named"] if path.endswith(".sh") else None
            self.project.write(path, f"# {version}\n{RANDOM}\n" + f"echo $SANDBOX_VAR_{named}" * bool(named))
        tasks = {name: self._keys(name, task) for name, task in self.tasks.items()}
        return self.project.run(tasks, *arguments, global_vars=self.variables)

    def _keys(self, name, task):
        keys = {"script": f"{name}.sh", "needs": task["needs"], "slurm_config": {"time": task["minutes"]}}
        if self.images[0]:
            keys["slurm_config"]["container"] = self.images[0]
        if task["reuse"]:
            keys["reuse"] = {"inputs": [str(self.input)] * task["reads_input"], "code": task["code"]}
        keys |= {"args": [f"<<global_vars.{task['argument']}>>"]} if task["argument"] else {}
        return keys | ({"sweep": {"p": task["points"]}} if task["points"] else {})

    def _work(self, name, point, tokens):
        task = self.tasks[name]
        files = list(self.files) if task["code"] is None else [*task["code"], f"{name}.sh"]
        named = [self.tasks[path[:-3]]["named"] for path in files if path.endswith(".sh")]
        return (
            name,
            point,
            self.images[0],
            [self.files[path] for path in files],
            [self.variables[each] for each in (task["argument"], *named) if each],
            task["reads_input"] and self.input_version,
            [tokens[need] for need in task["needs"]],
        )

    def compare(self, status, arguments):
        tokens, ran, held = {}, set(), {}
        results = iter(self.project.json("results", status.id)[0]["results"])
        for name, task in self.tasks.items():
            is_forced = name in arguments or "--no-reuse" in arguments or ran.intersection(task["needs"])
            tokens[name] = []
            for shard, point in enumerate(task["points"] or [None]):
                folder = status.scratch / name / (str(shard) if point else "")
                token, work = (folder / "token").read_text(), self._work(name, point, tokens)
                reused_from = next(results)["reused_from"]
                fitting = [each[1:] for each in self.held.values() if each[0] == work and not is_forced]
                if fitting:
                    assert (token, reused_from) in fitting, f"a needless miss or a wrong hit: {name} {point}"
                else:
                    assert reused_from is None and token not in self.seen, f"a wrong hit: {name} {point}"
                    assert bool(status.task(name)["rerun_because"]) == task["reuse"]
                    ran.add(name)
                assert os.listdir(folder) == ["token"]
                self.seen[token] += 1
                tokens[name].append(token)
                if task["reuse"]:
                    held[folder] = (work, token, reused_from or status.id)
        self.held |= held


def _append(folder):
    with open(folder / "token", "a") as file:
        file.write("more")


def _add_file(folder):
    (folder / "extra").touch()


def play(world, edits):
    kinds = ["nothing"]
    for kind in world.rng.sample(edits, len(edits)):
        # After an undo, the newest result of a dependent belongs to another result of its parent.
        kinds += [kind, "undo"] if kind in UNDOABLE else [kind]
    for kind in kinds:
        arguments = world.edit(kind)
        print(kind, arguments)
        world.compare(world.run(arguments), arguments)
    assert max(world.seen.values()) > 1, "nothing was ever reused"


@pytest.mark.on("host")
@pytest.mark.parametrize("seed", SEEDS)
def test_no_wrong_hit_and_no_needless_miss(project, seed):
    play(World(project, seed, size=5), (*EDITS, "script", "script", "outputs", "point", "rerun"))


@pytest.mark.on("docker")
def test_the_same_with_changing_images(project):
    world = World(project, SEEDS[0], size=2)
    world.images.append(project.target.image("VENV_"))
    play(world, ("image", "image", "file", "outputs", "nothing"))
