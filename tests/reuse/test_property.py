"""Random graphs under random edits. Each run is compared with the same run without `reuse`, and with a model.

A task writes all that it read into `seen`, and a random `token` that shows which execution a result came from.
"""

import os
import random
import shutil
import subprocess
import sys
import sysconfig
from collections import Counter
from pathlib import Path

import pytest

from tests.reuse.conftest import RANDOM

SEEDS = [int(each) for each in os.environ.get("LAUNCHER_TEST_SEEDS", "1 2").split()]
FILES, VARIABLES = ("a.txt", "lib/b.txt", "lib/c.txt"), ("lr", "seed", "unused")
OUTSIDE = ("listed", "named", "link", "mount")  # how a task reaches data that is outside the project
UNDOABLE = ("file", "script", "variable", "host", "shell")
EDITS = (
    *UNDOABLE,
    *OUTSIDE,
    "package",
    "point",
    "limits",
    "outputs",
    "gc",
    "rerun",
    "failed rerun",
    "nothing",
)


class World:
    def __init__(self, project, seed, size):
        self.project, self.rng, self.images = project, random.Random(seed), [project.target.image()]
        self.is_on_host = not self.images[0]
        self.files = dict.fromkeys([*FILES, *(f"t{number}.sh" for number in range(size))], 0)
        self.variables, self.shell = dict.fromkeys(VARIABLES, 0), {"THEIR_URL": 0, "THEIR_SEED": 0}
        self.has_shell = self.is_on_host and "ssh" not in project.target.needs  # else it is the login node's
        self.versions = Counter()  # of what is outside the project
        self.data, self.fuse = project.folder / "data", project.folder / "data/fuse"
        for name in ("listed/x", "named/x", "mount/x", "v0/x", "fuse/x"):
            self._replace(name, "0")
        (self.data / "link").symlink_to("v0")
        self.venv = project.folder / "venv"
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", self.venv], check=True)
        self.site = Path(sysconfig.get_path("purelib", "venv", {"base": str(self.venv)}))
        self._install()
        self.tasks = {}
        for number in range(size):
            self.tasks[f"t{number}"] = self._random_task()
        self.held = {}  # an intact output folder -> (its work, its token, the run that did the work)
        self.seen = Counter()
        self._without_reuse = {}

    def _replace(self, name, text):
        """In place, and with the size and time that it had."""
        path = self.data / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{text:>5}\n")
        os.utime(path, (1e9, 1e9))

    def _install(self):
        for old in self.site.glob("tool-*"):
            shutil.rmtree(old)
        (self.site / f"tool-{self.versions['package']}.dist-info").mkdir()

    def _random_task(self):
        rng = self.rng
        swept = [name for name, task in self.tasks.items() if task["points"] is True]
        twin = rng.choice(swept) if swept and rng.random() < 0.6 else None
        return {
            "needs": [name for name in self.tasks if name != twin and rng.random() < 0.4],
            "twin": twin,
            "points": twin is None and rng.random() < (0.3 if self.tasks else 0.9),
            "reuse": rng.random() < 0.9,
            "code": None if rng.random() < 0.15 else rng.sample(FILES, rng.randint(0, 2)),
            "argument": rng.choice([None, "lr"]),
            "variable": rng.choice([None, "seed"]),
            "outside": [each for each in OUTSIDE if rng.random() < 0.35],
            "host": rng.random() < 0.4,
            "shell": self.has_shell and rng.random() < 0.4,
            "minutes": 10,
        }

    points = "xy"

    def edit(self, kind):
        """Returns the arguments of the next run. Values come back, so that old results are found again."""
        rng, name = self.rng, self.rng.choice(list(self.tasks))
        needed = [need for task in self.tasks.values() for need in task["needs"]]
        toggles = {
            "file": (self.files, rng.choice(FILES)),
            "script": (self.files, f"{rng.choice(needed or [name])}.sh"),
            "variable": (self.variables, rng.choice(VARIABLES)),
            "host": (self.shell, "THEIR_URL"),
            "shell": (self.shell, "THEIR_SEED"),
        }
        self.versions[kind] += 1
        if kind in (*UNDOABLE, "undo"):
            values, key = self.toggled = toggles.get(kind) or self.toggled
            values[key] ^= 1
        elif kind == "image":
            self.images.reverse()
        elif kind == "link":
            self._replace(f"v{self.versions[kind]}/x", self.versions[kind])
            (self.data / "link").unlink()
            (self.data / "link").symlink_to(f"v{self.versions[kind]}")
        elif kind in OUTSIDE:
            self._replace(f"{kind}/x", self.versions[kind])
        elif kind == "package":
            self._install()
        elif kind == "point":
            self.points = rng.choice([each for each in ("zxy", "yx", "yzx", "y") if each != self.points])
        elif kind == "limits":
            self.tasks[name]["minutes"] += 1
        elif kind == "outputs":
            for folder in [
                each for each in self.held if self.held[each][0][0] == name and rng.random() < 0.9
            ]:
                rng.choice([shutil.rmtree, _append, _add_file])(folder)
                self._forget_what_was_made_from(folder)
        elif kind == "gc" and self.held:
            run_id = rng.choice([_run_of(each) for each in self.held])
            self.project.launcher("gc", run_id)
            self.held = {folder: each for folder, each in self.held.items() if run_id not in folder.parts}
        elif kind in ("rerun", "failed rerun"):
            (self.fuse / name).touch() if kind == "failed rerun" else None
            return ["--no-reuse"] if rng.random() < 0.2 else ["--rerun", name]
        return []

    def _forget_what_was_made_from(self, folder):
        """Nothing shows whether the tasks of that run read it before or after the change."""
        tainted, run_id = {self.held.pop(folder)[1]}, _run_of(folder)
        for path, (work, token, made_by) in list(self.held.items()):  # parents first
            read = {work[-1], *(each for tokens in work[-2] for each in tokens)}
            if _run_of(path) == run_id and read & tainted:
                tainted.add(token)
                if made_by == run_id:
                    del self.held[path]

    def _script(self, name):
        task, root = self.tasks[name], self.data if self.is_on_host else ""
        reads = [f"cat {root}/{each}/x" for each in task["outside"] if each != "listed"]
        reads += ['cat "$(rev <<< "$LISTED")/x"'] * ("listed" in task["outside"])  # which names no path
        reads += [f"cat {path}" for path in (FILES if task["code"] is None else task["code"])]
        reads += [f"echo $SANDBOX_VAR_{task['variable']}"] * bool(task["variable"])
        reads += ['echo "$URL"'] * task["host"] + ['echo "$THEIR_SEED"'] * task["shell"]
        reads += ['python -c "import os, site; print(os.listdir(*site.getsitepackages()[:1]))"'] * (
            self.is_on_host and name == "t0"
        )
        # By the paths that those tasks saved. A point of a sweep is found by its value, not by its number.
        for need in task["needs"]:
            reads.append(f'find "$SANDBOX_SCRATCH/{need}" -name where -exec cat {{}} + | xargs cat | sort')
        reads += [f'cat "$(cat "$SANDBOX_SCRATCH/{task["twin"]}/$2/where")"'] * bool(task["twin"])
        lines = [
            f"set -e -o pipefail; ls {root}/fuse > /dev/null; test ! -e {root}/fuse/{name}; {RANDOM}",
            'set -- "$*" "${SANDBOX_OUTPUT##*/}"',
            f'{{ echo {name} {self.files[f"{name}.sh"]} "$1" "$SANDBOX_SWEEP_p"', *reads,
            '} > "$SANDBOX_OUTPUT/seen"; echo "$SANDBOX_OUTPUT/seen" > "$SANDBOX_OUTPUT/where"',
        ]  # fmt: skip
        return "\n".join(lines)

    def run(self, arguments, *, with_reuse=True):
        for path, version in self.files.items():
            self.project.write(path, self._script(path[:-3]) if path.endswith(".sh") else f"{version}\n")
        tasks = {name: self._keys(name, task, with_reuse) for name, task in self.tasks.items()}
        env, blown = (
            {name: f"value {value}" for name, value in self.shell.items()},
            list(self.fuse.glob("t?")),
        )
        status = self.project.run(tasks, *arguments, global_vars=self.variables, env=env, expect=len(blown))
        for path in blown:
            path.unlink()
            status = self.project.json("resume", status.id, env=env)
        return status

    def seen_without_reuse(self):
        """It takes a run only for inputs that are new."""
        outside = [self.versions[each] for each in (*OUTSIDE, "package")]
        inputs = repr((self.files, self.variables, self.shell, self.points, self.images, outside))
        if inputs not in self._without_reuse:
            self._without_reuse[inputs] = _what_was_seen(self.run([], with_reuse=False))
        return self._without_reuse[inputs]

    def _keys(self, name, task, with_reuse):
        root = self.data if self.is_on_host else ""
        config, environment = {"time": task["minutes"]}, {"LISTED": f"{root}/listed"[::-1]}
        if self.is_on_host:
            environment["PATH"] = f"{self.venv}/bin:/usr/bin:/bin"
        else:
            mounts = [f"{self.data}/{each}:/{each}" for each in (*task["outside"], "fuse")]
            config |= {"container": self.images[0], "container_mounts": mounts}
        keys = {"script": f"{name}.sh", "needs": task["needs"], "slurm_config": config}
        keys["environment"] = environment | ({"URL": "host:THEIR_URL"} if task["host"] else {})
        if task["reuse"] and with_reuse:
            listed = [str(self.data / "listed")] * ("listed" in task["outside"])
            keys["reuse"] = {"inputs": listed, "code": task["code"], "ignore": [str(self.fuse)]}
        keys |= {"args": [f"<<global_vars.{task['argument']}>>"]} if task["argument"] else {}
        keys |= {"needs_each": [task["twin"]]} if task["twin"] else {}
        return keys | ({"sweep": {"p": list(self.points)}} if task["points"] else {})

    def _points_of(self, name):
        return list(self.points) if self.tasks[name]["points"] or self.tasks[name]["twin"] else [None]

    def _work(self, name, shard, tokens):
        task = self.tasks[name]
        files = list(self.files) if task["code"] is None else [*task["code"], f"{name}.sh"]
        readers = [self.tasks[path[:-3]] for path in files if path.endswith(".sh")]
        variables = (task["argument"], *(each["variable"] for each in readers))
        return (
            name,
            self._points_of(name)[shard],
            self.images[0],
            [self.files[path] for path in files],
            [self.variables[each] for each in variables if each],
            [self.versions[each] for each in task["outside"]],
            task["host"] and self.shell["THEIR_URL"],
            any(each["shell"] for each in readers) and self.shell["THEIR_SEED"],
            self.is_on_host and self.versions["package"],
            [tokens[need] for need in task["needs"]],
            task["twin"] and tokens[task["twin"]][shard],
        )

    def compare(self, status, arguments):
        tokens, held = {}, {}
        results = iter(self.project.json("results", status.id)[0]["results"])
        for name, task in self.tasks.items():
            is_forced, tokens[name] = name in arguments or "--no-reuse" in arguments, []
            for shard, point in enumerate(self._points_of(name)):
                folder = status.scratch / name / (str(shard) if point else "")
                token, work = (folder / "token").read_text(), self._work(name, shard, tokens)
                reused_from, because = next(results)["reused_from"], status.task(name)["rerun_because"]
                fitting = [each[1:] for each in self.held.values() if each[0] == work and not is_forced]
                if fitting:
                    assert (token, reused_from) in fitting, f"{name} {point} ran, because {because}"
                else:
                    assert reused_from is None and token not in self.seen, f"a wrong hit: {name} {point}"
                    assert bool(because) == task["reuse"]
                    self.held = {path: each for path, each in self.held.items() if each[0] != work}
                assert sorted(os.listdir(folder)) == ["seen", "token", "where"]
                scratch = status.scratch if self.is_on_host else Path("/scratchspace")
                assert (
                    folder / "where"
                ).read_text() == f"{scratch / folder.relative_to(status.scratch)}/seen\n"
                self.seen[token] += 1
                tokens[name].append(token)
                if task["reuse"]:
                    held[folder] = (work, token, reused_from or status.id)
        self.held |= held


def _run_of(folder):
    return folder.parts[folder.parts.index("scratch") - 1]


def _append(folder):
    with open(folder / "token", "a") as file:
        file.write("more")


def _add_file(folder):
    (folder / "extra").touch()


def _what_was_seen(status):
    return {str(path.relative_to(status.scratch)): path.read_text() for path in status.scratch.rglob("seen")}


def play(world, edits):
    kinds = ["nothing"]
    for kind in world.rng.sample(edits, len(edits)):
        # After an undo, the newest result of a dependent belongs to another result of its parent.
        kinds += [kind, "undo"] if kind in UNDOABLE else [kind]
    for kind in kinds:
        arguments = world.edit(kind)
        print(kind, arguments)
        status = world.run(arguments)
        world.compare(status, arguments)
        if any(task["reused_from"] or task["reused_shards"] for task in status["tasks"]):
            assert _what_was_seen(status) == world.seen_without_reuse()
    assert max(world.seen.values()) > 1, "nothing was ever reused"


@pytest.mark.on("host")
@pytest.mark.parametrize("seed", SEEDS)
def test_no_wrong_hit_and_no_needless_miss(project, seed):
    play(World(project, seed, size=4), (*EDITS, "script", "point"))


@pytest.mark.on("docker-only")
def test_the_same_with_mounts_and_changing_images(project):
    world = World(project, SEEDS[0], size=2)
    world.images.append(project.target.image("VENV_"))
    for task in world.tasks.values():
        task["outside"] = ["mount", "link"]
    play(world, ("image", "mount", "link", "point", "nothing"))


@pytest.mark.on("ssh", "hold", "pyxis", "hosts")
def test_the_same_on_a_cluster(project):
    world = World(project, SEEDS[0], size=2)
    world.tasks["t0"] |= {"outside": list(OUTSIDE), "host": True, "reuse": True}
    play(world, (*OUTSIDE, "host", "package", "point", "gc", "failed rerun", "nothing"))
