"""Why a task could not find a module or a file, where the run and the project can tell."""

import os
import re
import tarfile
from functools import cached_property
from pathlib import Path

from msgspec.structs import replace

from launcher.agent.specs import CODE, HOST_VIEW, SCRATCH
from launcher.api.debug.causes import Known
from launcher.api.live.stacks import CODE_FOLDER
from launcher.model.graph import ancestors
from launcher.model.pipeline import shell_name
from launcher.model.work import Work, parse_work
from launcher.store.credential_files import credentials_among
from launcher.store.paths import RunFolder, launcher_home
from launcher.store.project import project_files
from launcher.store.runs import RunRecord, load_pipeline

NO_MODULE = re.compile(r"No module named '?([\w.]+)")
NO_FILE = re.compile(r"No such file|not found|does not exist|FileNotFoundError")
# As in "No such file or directory: 'data/a.csv'", or "cat: data/a.csv: No such file or directory".
PATHS = re.compile(
    r"""'([^']+)'|"([^"]+)"|(?:^|: )([^:'"]+): (?:No such file|Read-only file|Permission denied)"""
)
REFUSED = re.compile("Permission denied|Read-only file system")


class MissingThings:
    def __init__(self, run: RunRecord, task: str) -> None:
        self._run, self._task = run, task
        self._pipeline = load_pipeline(run)
        self._code = self._pipeline.code
        described = run.files.work_file(task)
        self._work = parse_work(described.read_text()) if described.exists() else None

    def explain(self, line: str) -> Known | None:
        if self._work and (found := self._hidden_by_reuse(self._work, line)):
            return found
        if module := NO_MODULE.search(line):
            return self._module(module[1])
        if REFUSED.search(line):
            return self._shared_file(line)
        return next(filter(None, map(self._file, _paths_in(line) if NO_FILE.search(line) else [])), None)

    def _hidden_by_reuse(self, work: Work, line: str) -> Known | None:
        """A task with `reuse` sees only the files, variables and outputs that it declares."""
        for name in work.other_variables:
            if re.search(rf"\b{(variable := f'SANDBOX_VAR_{shell_name(name)}')}\b", line):
                return Known(
                    f"a task with `reuse` gets {variable} only if its keys or its `reuse.code` files name it",
                    f"write {variable} in full in the script, or pass <<global_vars.{name}>> as an argument",
                )
        hidden = self._shipped - work.files.keys()
        for path in _paths_in(line) if REFUSED.search(line) or NO_FILE.search(line) else ():
            view = re.search(rf"/records/tasks/[^/]+/\d+/\d+/{re.escape(HOST_VIEW)}/(.+)", path)
            if output := view[1] if view else _inside(path, SCRATCH):
                if found := self._unneeded_output(output, line):
                    return found
            elif (file := _in_project(path)) and _has(hidden, file):
                return self._undeclared(file)
        return None

    def _undeclared(self, name: str) -> Known:
        return Known(
            f"{name} is in the project, but `reuse.code` of {self._task} does not list it",
            f"add {name} to its `reuse.code`, and run the pipeline again",
        )

    def _unneeded_output(self, output: str, line: str) -> Known | None:
        owner, needs = output.partition("/")[0], self._pipeline.needs
        is_withheld = "Permission denied" in line
        if "Read-only file system" in line:
            return Known(
                f"a task with `reuse` can write only its own outputs, not {SCRATCH}/{output}",
                "write under $SANDBOX_OUTPUT instead",
            )
        if owner in needs and owner != self._task and owner not in ancestors(needs, self._task):
            return Known(
                f"a task with `reuse` sees only the outputs of tasks that it needs, not those of {owner}",
                f"add {owner} to the `needs` of {self._task}",
            )
        if is_withheld and owner not in needs:
            return Known(
                f"a task with `reuse` sees only the outputs that it needs, and {output} is no task's",
                "have the task that makes it write under its own $SANDBOX_OUTPUT",
            )
        if is_withheld and re.match(r"[^/]+/\d+(/|$)", output):
            return Known(
                f"with `reuse`, a shard sees only its own point of {owner}, and not {output}",
                "read the other shards' outputs in a later task"
                if owner == self._task
                else f"to read them all, move {owner} from `needs_each` to `needs`",
            )
        return None

    def _shared_file(self, line: str) -> Known | None:
        scratch = RunFolder(self._run.job_folder).scratch
        for output in filter(None, (_inside(path, SCRATCH, scratch) for path in _paths_in(line))):
            if (owner := output.partition("/")[0]) in self._run.latest.linked:
                return Known(
                    f"the outputs of {owner} are shared with an earlier run, so {output} cannot be written",
                    f"write under $SANDBOX_OUTPUT instead, or have {owner} run too",
                )
        return None

    @cached_property
    def _shipped(self) -> set[str]:
        with tarfile.open(self._run.files.code_archive) as archive:
            return set(archive.getnames())

    def _module(self, name: str) -> Known | None:
        stem = name.replace(".", "/")
        source = re.compile(rf"(.*/)?{re.escape(stem)}(\.py|/[^/]+\.py)")
        folders = {match[1] or "" for match in map(source.fullmatch, self._shipped) if match}
        # In a package, `utils/yaml.py` is `utils.yaml`, and not the `yaml` that is missing.
        roots = [each for each in folders if not each or f"{each}__init__.py" not in self._shipped]
        if not roots:
            paths = (
                f"{folder}{stem}{ending}" for folder in ("", "src/") for ending in (".py", "/__init__.py")
            )
            return next(filter(None, map(self._unshipped, paths)), None)
        folder = min(roots, key=lambda each: (each.count("/"), each != "src/", each))
        return Known(
            f"the project has {folder}{stem}, but Python does not look for modules in {folder or './'}",
            f"to import it, give the task `environment: {{PYTHONPATH: {folder.rstrip('/') or '.'}}}`; "
            "use `reqs` only if you mean a published package of the same name",
        )

    def _file(self, path: str) -> Known | None:
        job_folder = RunFolder(self._run.job_folder)
        output, first = _inside(path, SCRATCH, job_folder.scratch), self._run.submissions[0]
        if output and (task := output.partition("/")[0]) in first.left_out and task not in first.inherited:
            return Known(
                f"{output} is an output of task {task}, which --only left out",
                f"add `--from RUN` to start from the outputs of an earlier run, or add `--only {task}`",
            )
        name = _in_project(path)
        return self._unshipped(name) if name else None

    def _unshipped(self, name: str) -> Known | None:
        path = Path(self._code.root, name)
        if not (path.is_file() or (path.is_dir() and any(path.iterdir()))) or _has(self._shipped, name):
            return None
        if _has(set(project_files(self._code, [str(launcher_home())])), name):
            return Known(
                f"{name} was not in the project when the run was submitted",
                f"`launcher resume {self._run.run_id} --current-code` ships the project as it is now",
            )
        if _has(set(project_files(replace(self._code, exclude=()), [str(launcher_home())])), name):
            return Known(f"{name} was not shipped, because `code.exclude` matches it", "remove that pattern")
        if credentials_among({name: str(path)}, self._code.root):
            return Known(
                f"{name} was not shipped, because such a file holds credentials",
                f"pass them as `host:NAME` in `environment`, or add {name} to `code.include`",
            )
        if any(each.is_symlink() for each in path.parents if each.is_relative_to(self._code.root)):
            return None  # a link is shipped as a link, whatever git ignores
        return Known(
            f"{name} was not shipped, because git ignores it",
            f"add {name} to `code.include` in the pipeline file and run it again; mount large data instead",
        )


def _paths_in(line: str) -> list[str]:
    return ["".join(groups) for groups in PATHS.findall(line)]


def _inside(path: str, *folders: str | Path) -> str | None:
    """The rest of `path`, if it lies in one of `folders`."""
    normal = Path(os.path.normpath(path))
    return next((str(normal.relative_to(each)) for each in folders if Path(each) in normal.parents), None)


def _in_project(path: str) -> str | None:
    """The rest of `path`, if it lies in a working folder."""
    return _inside(os.path.join(CODE, CODE_FOLDER.sub("", path)), CODE)


def _has(files: set[str], name: str) -> bool:
    return name in files or any(each.startswith(f"{name}/") for each in files)
