import os
import textwrap
from pathlib import Path

import pytest

from launcher.config.resolve import resolve_file
from launcher.errors import InputError


class Folder:
    """An empty project that is the current directory, in a shell that sets nothing of ours."""

    def __init__(self, path):
        self.path = path

    def write(self, name, text):
        file = self.path / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).lstrip("\n").encode())
        return name

    def resolve(self, text, *overrides, **options):
        return resolve_file(self.write("p.yaml", text), overrides, **options)

    def tasks(self, text, *overrides, **options):
        return {task.name: task for task in self.resolve(text, *overrides, **options).pipeline.tasks}

    def task(self, keys, *overrides, **options):
        """The one task `a`, from the inside of a flow mapping."""
        return self.tasks(self.one_task(keys), *overrides, **options)["a"]

    def problems(self, text, *overrides, **options):
        with pytest.raises(InputError) as raised:
            self.resolve(text, *overrides, **options)
        return raised.value.problems

    def refusal(self, text, *overrides, **options):
        (problem,) = self.problems(text, *overrides, **options)
        return f"{problem.place}: {problem.message}"

    def task_refusal(self, keys, *overrides, **options):
        return self.refusal(self.one_task(keys), *overrides, **options)

    @staticmethod
    def one_task(keys):
        return f"pipeline:\n  tasks:\n    a: {{{keys}}}\n"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.startswith(("SLURM_", "HF_", "TRITON_", "SPECDEC_", "LAUNCHER_CLUSTERS")):
            monkeypatch.delenv(name)
    project = Path(tmp_path, "project").resolve()
    project.mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(project)
    return Folder(project)
