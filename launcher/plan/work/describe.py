"""Collects what decides whether a result can be reused: settings, files, variables, packages and inputs."""

import json
import os
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from launcher.agent.files import is_within
from launcher.agent.reuse.host import Host
from launcher.agent.reuse.inputs import PACKAGES, PROGRAM, SOURCES, split_input
from launcher.model import sweeps
from launcher.model.pipeline import Program, Resolution, Task, shell_name, word_text
from launcher.model.secrets import GIVEN, is_credential, names_in
from launcher.model.work import RULE, Work
from launcher.plan.images import image_file_path, is_image_file
from launcher.plan.jobs import Target
from launcher.plan.links import shards_of
from launcher.plan.packages import pip_arguments
from launcher.plan.sandbox import expand_home
from launcher.plan.work import values
from launcher.plan.work.counted import counted_settings
from launcher.plan.work.inputs import Inputs
from launcher.plan.work.packages import describe_packages
from launcher.plan.work.path_search import paths_in
from launcher.plan.work.paths import is_contained, path_on_target
from launcher.plan.work.project import Project
from launcher.sandbox.packages.requirements import decode
from launcher.store.contents import variables_named_in

_EXECUTOR_FIELDS = ("env_vars", "volumes", "container_image", "container_mounts", "setup_lines")
_SHARD_NUMBER = ("SANDBOX_SHARD", "SLURM_ARRAY_TASK_ID")
_SHARD_COUNT = ("SANDBOX_SHARDS", "SLURM_ARRAY_TASK_COUNT", "SLURM_ARRAY_TASK_MAX")
_CHOOSES_ENVIRONMENT = re.compile(
    r"\b((conda|mamba|micromamba) (activate|run)|(module|spack) load|source activate)\b"
)


class Surroundings(NamedTuple):
    """What is the same for all tasks. `host` is None if each has a container."""

    resolution: Resolution
    target: Target
    project: Project
    host: Host | None
    salt: bytes
    read_on_target: Callable[[str], str | None]


def own_path_variable(program: Program) -> str:
    """Empty if it has the shell's."""
    value = program.environment.get("PATH")
    return "" if value is None else value.text if value.kind == "lit" else os.environ.get(value.text, "")


def describe_work(task: Task, around: Surroundings) -> Work:
    return _Description(task, around).work()


class _Description:
    def __init__(self, task: Task, around: Surroundings) -> None:
        assert task.reuse
        self._task, self._around, self._ignored = task, around, task.reuse.ignore
        self._cluster, self._project = around.resolution.cluster, around.project
        self._programs: tuple[Program, ...] = (task, *task.services)
        self._inputs = Inputs(task, self._cluster, around.target)
        self._settings: dict[str, str] = {}
        self._host_inputs: set[str] = set()
        self._obstacles: list[str] = []
        self._required = self._project.required(task)

    def work(self) -> Work:
        task, contents = self._task, self._project.contents
        if task.when != "success":
            self._obstacles.append(
                f"it has `when: {task.when}`, so its work depends on how the other tasks of this run end"
            )
        texts = [text for program in self._programs for text in self._texts(program)]
        texts += (service.ready.target for service in task.services)
        for program in self._programs:
            self._add_program(program)
        for field, value in (self._cluster.executor or {}).items():
            if field in _EXECUTOR_FIELDS:
                self._settings[f"executor.{field}"] = json.dumps(value, sort_keys=True)
                self._inputs.add(paths_in(self._settings[f"executor.{field}"]))
        files, withheld = self._files(texts)
        swept = (value for axis in sweeps.axes(task.sweep).values() for value in set(axis.values))
        names = variables_named_in(os.fsencode("\n".join([*texts, *swept]))) | self._names_in(files)
        global_vars = self._around.resolution.pipeline.global_vars
        # What begins like one of them, but is none, is the start of a name that the code builds.
        unknown = names - {f"SANDBOX_VAR_{shell_name(name)}" for name in global_vars}
        prefixes = (
            *values.prefixes_among(names),
            *(each for each in unknown if each.startswith("SANDBOX_VAR")),
        )

        def is_named(*variables: str) -> bool:
            return any(values.is_named(each, names, prefixes) for each in variables)

        given = {
            name: value
            for name, value in global_vars.items()
            if is_named(f"SANDBOX_VAR_{shell_name(name)}", "SANDBOX_PROVENANCE")  # which has every variable
        }
        ignored = tuple(name for name in given if self._is_ignored(name, f"SANDBOX_VAR_{shell_name(name)}"))
        counted = [value for name, value in given.items() if name not in ignored]
        self._add_written_secrets([*self._settings.values(), *counted])
        self._inputs.add(self._inputs.named_in(counted, self._programs))
        for program in self._programs:
            named = self._named_files(program, files)
            said = [*map(self._project.text, named)]
            self._inputs.add(self._inputs.named_in(said, [program]))
            reached = self._project.reached_from(named, self._texts(program), files) - named
            paths = {path for name in reached for path in self._project.paths(name)}
            self._inputs.add(self._inputs.seen_by(paths, [program]))
            if not is_contained(program, self._cluster):
                scripts = [
                    self._project.text(name) for name in sorted(named | reached) if name.endswith(".sh")
                ]
                code = [*self._texts(program), *map(self._project.text, named | reached)]
                of_libraries = values.prefixes_of_libraries(code, program.reqs)
                self._add_host(program, names | of_libraries, [program.inline or "", *scripts])
                self._add_chosen_environments([*self._texts(program), *said, *scripts])
        if "SLURM_CPUS_PER_TASK" in names and not self._is_ignored("SLURM_CPUS_PER_TASK"):
            self._settings["cpus_per_task"] = str(task.resources.cpus_per_task)
        shards, is_plain_array = shards_of(task), task.resources.array is not None and not task.sweep
        if is_plain_array or (task.sweep and is_named(*_SHARD_COUNT)):
            self._settings["shards"] = str(len(shards))
        has_numbers = is_plain_array or (task.sweep and is_named(*_SHARD_NUMBER))
        points = {shard: sweeps.point(task.sweep, shard) for shard in shards}
        return Work(
            rule=RULE,
            settings=self._settings,
            files={name: contents[name].digest for name in sorted(files)},
            withheld=tuple(sorted(withheld)),
            variables=given,
            ignored_variables=ignored,
            inputs=(*self._inputs.all(), *sorted(self._host_inputs)),
            point_inputs={shard: own for shard in shards if (own := self._inputs.of_point(points[shard]))},
            ignored_names=tuple(each for each in self._ignored if each[0] not in "/~$"),
            ignored_paths=tuple(self._inputs.ignored),
            mounts=self._inputs.mounts,
            shards=tuple(
                (shard, point | ({"shard number": str(shard)} if has_numbers else {}))
                for shard, point in points.items()
            ),
            other_variables={name: value for name, value in global_vars.items() if name not in given},
            names_scratch=is_named("SANDBOX_SCRATCH"),
            obstacle=next(iter(self._obstacles), None),
        )

    def _is_ignored(self, *names: str) -> bool:
        return any(name in self._ignored for name in names)

    def _prefix(self, program: Program) -> str:
        return "" if program is self._task else f"services.{program.name}."

    def _texts(self, program: Program) -> Iterator[str]:
        yield from (program.inline or "", program.script or "", *map(word_text, program.args))
        yield from (*program.reqs, *program.resources.srun_args)
        for name, value in program.environment.items():
            if value.kind == "lit" and not self._is_ignored(name):
                yield value.text

    def _add_program(self, program: Program) -> None:
        own = counted_settings(program) | self._image(program)
        for name, value in program.environment.items():
            if self._is_ignored(name) or (value.kind != "lit" and self._is_ignored(value.text)):
                del own[f"environment.{name}"]
            elif value.kind != "lit":
                own[f"environment.{name}"] = self._outside_value(program, name)
        self._settings |= {self._prefix(program) + key: text for key, text in own.items()}
        packages = describe_packages(program, self._task.sweep, lambda path: self._read(path, program))
        if packages.unpinned:
            self._obstacles.append(
                f"{packages.unpinned[0]} is not pinned, so a new release could be installed; "
                "pin it with ==, or use a lock file"
            )
        constraints = program.environment.get("PIP_CONSTRAINT")
        for path in (*packages.paths, *(constraints.text.split() if constraints else ())):
            self._required |= set() if os.path.isabs(path) else self._project.under(path)
        for named in filter(None, (program.script, program.reqs_file)):
            if outside := path_on_target(named, program, self._cluster):
                self._inputs.required.add(expand_home(outside, self._around.target.home))
        texts = [*self._texts(program), *packages.words]
        texts = [text for text in texts if text != own_path_variable(program)]
        self._inputs.add(self._inputs.named_in(texts, [program]))
        mounts = program.resources.container_mounts
        if self._task.resources.array and any(each.base == "output" for each in mounts):
            self._obstacles.append("its shards share a mount of <output>; have each write to $SANDBOX_OUTPUT")

    def _add_written_secrets(self, texts: list[str]) -> None:
        """Only its name says that such a value is a credential, and `--concept-token cat` is none."""
        written = self._around.resolution.pipeline.secrets
        for name in written.keys() & names_in("\n".join(texts)):
            self._settings[name.removeprefix(GIVEN) + "'s value"] = values.hashed(
                written[name], self._around.salt
            )

    def _image(self, program: Program) -> dict[str, str]:
        image = program.resources.container
        if not image or not self._cluster.runs_containers:
            return {}
        if is_image_file(image):
            path = expand_home(image_file_path(image, self._cluster), self._around.target.home)
            self._inputs.required.add(path)
            return {"the image": path}
        known = self._around.target.images.get(image)
        digest = (known and known.digest) or image.partition("@")[2]
        if not digest:
            self._obstacles.append(
                f"the digest of the image {image} is not known here; name it as IMAGE@sha256:..."
            )
        return {"the image": digest}

    def _outside_value(self, program: Program, name: str) -> str:
        value, around = program.environment[name], self._around
        found = values.outside_value(name, value, around.salt, is_one_machine=around.target.is_one_machine)
        fix = f"add {name} to reuse.ignore if it does not change the result"
        if found is None:
            self._obstacles.append(f"runtime:{value.text} is known only on the node; {fix}")
        elif not (is_credential(name) or is_credential(value.text) or values.is_not_data(name)):
            # Such a value is in no record, so the job could not be told which path to look at.
            paths = self._inputs.named_in([os.environ.get(value.text, "")], [program])
            if not all(map(self._inputs.is_covered, paths)):
                self._obstacles.append(
                    f"{value.kind}:{value.text} names a path; list it in reuse.inputs, or {fix}"
                )
        return f"{value.kind}:{value.text} {found}"

    def _read(self, path: str, program: Program) -> str:
        if not os.path.isabs(path):
            return decode(self._project.read(path))
        there = self._inputs.on_target(path, program)
        if not there or (text := self._around.read_on_target(there)) is None:
            raise FileNotFoundError(path)
        return decode(os.fsencode(text))

    def _named_files(self, program: Program, files: set[str]) -> set[str]:
        """The files in the project that its command names."""
        command = " ".join([program.inline or "", *map(word_text, program.args)])
        words = [program.script or "", *re.findall(r"(?:<<sweep\.[^<>]*>>|[\w./-])+", command)]
        named = {
            os.path.normpath(each) for word in set(words) for each in sweeps.spellings(word, self._task.sweep)
        }
        return self._project.with_link_targets({each for each in named if each[0] != "/"}) & files

    def _files(self, texts: list[str]) -> tuple[set[str], set[str]]:
        """Those that it is given, and those whose names count.

        A placeholder could not stand for a link, and configparser takes one for a missing file.
        """
        project = self._project
        files = project.with_link_targets(self._required | project.chosen(self._task))
        mentioned = project.withheld_but_mentioned(files, texts)
        files |= project.with_link_targets(
            {name for name in mentioned if project.contents[name].link or name.endswith((".ini", ".cfg"))}
        )
        links = (project.contents[name].link for name in files)
        self._inputs.add(link for link in links if link and os.path.isabs(link))
        return files, mentioned - files

    def _names_in(self, files: set[str]) -> set[str]:
        names: set[str] = set()
        for name in files:
            found = self._project.contents[name].names
            if name.startswith("common/") and name not in self._required:  # most of it is for other tasks
                found = tuple(each for each in found if each == "SANDBOX_SCRATCH" or "_VAR_" in each)
            names.update(found)
        return names

    def _add_host(self, program: Program, names: set[str], scripts: list[str]) -> None:
        host, around = self._around.host, self._around
        assert host
        inherited = values.inherited_values(host.variables, names, installs=bool(pip_arguments(program)))
        for name, value in sorted(inherited.items()):
            if name not in program.environment and not self._is_ignored(name):
                self._settings[f"${name}"] = values.hashed(value, around.salt)
                self._inputs.add(
                    [] if values.is_not_data(name) else self._inputs.named_in([value], [program])
                )
        # A task gets the snapshot where the shell's PATH or Python leads to the live project.
        live = [] if self._cluster.host else [around.resolution.pipeline.code.root]
        programs = host.programs[own_path_variable(program)]
        for word in programs.keys() & re.findall(r"(?<![\w./$-])[\w.+-]+", "\n".join(scripts)):
            if not is_within(programs[word], *self._inputs.ignored, *live):
                self._host_inputs.add(PROGRAM + programs[word])
        if python := host.pythons[own_path_variable(program)]:
            self._settings[f"{self._prefix(program)}Python"] = python.name
            for text in python.inputs:
                kind, path = split_input(text)
                if not is_within(path, *self._inputs.ignored, *live * (kind == SOURCES)):
                    self._host_inputs.add(text)

    def _add_chosen_environments(self, texts: list[str]) -> None:
        """Those that the command selects for itself, by a path or by a name."""
        for path in (path for text in texts for path in paths_in(text)):
            folder, is_program, _ = expand_home(path, self._around.target.home).rpartition("/bin/")
            if is_program and folder and not is_within(folder, *self._inputs.ignored):
                self._host_inputs.add(PACKAGES + folder)
        found = next(filter(None, map(_CHOOSES_ENVIRONMENT.search, texts)), None)
        if found and not self._is_ignored("PATH"):
            self._obstacles.append(
                f"which packages `{found[0]}` selects is known only on the node; name the environment's "
                "python by its full path, or add PATH to reuse.ignore if those packages never change"
            )
