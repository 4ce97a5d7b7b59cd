import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from launcher.config.resolve import resolve_file
from launcher.errors import InputError
from tests.support.project import REPOSITORY


class ReadyTask:
    """Resolves a ready task as `run` does, and runs its script with no sandbox around it, which is quicker.

    Each ready task also has a test that goes through `launcher run`.
    """

    def __init__(self, folder):
        self.scratch, self.output = folder / "scratch", folder / "scratch" / "it"
        self.output.mkdir(parents=True)
        self.python = sys.executable

    def write(self, name, text):
        path = self.scratch / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def resolve(self, name, config, **keys):
        task = {"_target_": f"common.ready.{name}", "config": config, **keys}
        tasks = {"a": {"inline": "true"}, "it": task}
        Path("p.yaml").write_text(yaml.safe_dump({"pipeline": {"tasks": tasks}}, sort_keys=False))
        return resolve_file("p.yaml", ()).pipeline.tasks[-1]

    def refusal(self, name, config, **keys):
        with pytest.raises(InputError) as raised:
            self.resolve(name, config, **keys)
        return "\n".join(f"{each.place}: {each.message}" for each in raised.value.problems)

    def run(self, name, config, *, expect, env=None, state="succeeded"):
        """Returns all that it printed."""
        task = self.resolve(name, config)
        environment = os.environ | {"SANDBOX_SCRATCH": str(self.scratch), "SANDBOX_OUTPUT": str(self.output)}
        needs = self.write("states", f"a/0 {state}\n").with_name("needs.json")
        environment |= {"SANDBOX_ATTEMPT": "1", "SANDBOX_NEEDS": str(needs), **(env or {})}
        for variable, value in task.environment.items():
            environment[variable] = environment[value.text] if value.kind == "host" else value.text
        words = [
            "".join(part if isinstance(part, str) else environment[part.name] for part in word)
            for word in task.args
        ]
        done = subprocess.run(
            [self.python, REPOSITORY / task.script, *words],
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=120,
        )
        assert (done.returncode, "Traceback" in done.stdout) == (expect, False), done.stdout
        return done.stdout

    def json(self, name):
        return json.loads((self.output / name).read_text())

    def lines(self, name):
        return [json.loads(line) for line in (self.output / name).read_text().splitlines()]


@pytest.fixture
def ready(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("LAUNCHER_CLUSTERS", raising=False)
    return ReadyTask(tmp_path)
