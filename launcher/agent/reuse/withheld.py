"""What a task with `reuse` may not read. It finds a placeholder there, which exists and cannot be read.

If the file were simply absent, a program that looks for it would go on with its defaults.
"""

import os
from contextlib import suppress
from itertools import islice
from typing import Dict, Iterator, Tuple

from .. import files
from ..attempt.folder import Attempt, ScratchView
from ..specs import ATTEMPT_TO_SCRATCH, CONTAINER_VIEW, HOST_VIEW, SightSpec

WRITE_ONLY = "/proc/sys/vm/compact_memory"  # root ignores a file's mode, but not that of a kernel setting
# A view is made for each attempt, so it shows only so much of what is withheld.
MOST_TASKS, MOST_SHARDS, MOST_ENTRIES = 25, 3, 50
TRIED = "withheld-reads"  # the placeholders that its Python programs tried to read
MOST_LINKED = 10_000
TOO_MANY = (
    f"needs over {MOST_LINKED:,} files from other tasks, and only a container can keep so many apart from "
    "the rest of the scratch folder"
)


def make_placeholder(path: str, size: int, sight: SightSpec) -> None:
    if (sight.may_be_root or os.geteuid() == 0) and os.path.exists(WRITE_ONLY):
        os.symlink(WRITE_ONLY, path)
        return
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0)
    try:
        os.ftruncate(descriptor, size)  # a program may measure it; it takes no room
    finally:
        os.close(descriptor)


def withhold_project_files(folder: str, sight: SightSpec) -> None:
    assert sight.files and sight.all_files
    given, made = {b"", *files.read(sight.files).split(b"\0")}, {folder}
    for entry in files.read(sight.all_files).split(b"\0"):
        size, _, name = entry.partition(b" ")
        if name not in given:
            path = f"{folder}/{os.fsdecode(name)}"
            if os.path.dirname(path) not in made:
                made.add(os.path.dirname(path))
                files.make_folder(os.path.dirname(path))
            make_placeholder(path, int(size), sight)


class Views(ScratchView):
    """The scratch folder as an attempt sees it: its own outputs, those that it needs, and placeholders.

    A container has the first two mounted in its view. With no container, the view has hard links to what the
    task needs, because `find` and `cp -r` would pass over a symbolic link.
    """

    def __init__(self, attempt: Attempt, sight: SightSpec) -> None:
        self._attempt, self._sight, self._scratch = attempt, sight, attempt.task.scratch
        self._needed = [f"{name}/{attempt.shard}" if twin else name for name, twin in sight.upstream.items()]
        self._given = {attempt.output_name, *self._needed}
        self._made: Dict[str, Tuple[int, int]] = {}

    def make(self) -> None:
        """Raises OSError."""
        sight, task = self._sight, self._attempt.task
        files.write(self._attempt.path(TRIED), b"", 0o664)
        if sight.in_container:
            view = self._attempt.path(CONTAINER_VIEW)
            for name in self._given:  # a task that was allowed to fail may have no folder
                files.make_folder(f"{self._scratch}/{name}")
                files.make_folder(f"{view}/{name}")
            self._add_placeholders(view)
        if sight.looks_from_host and (
            sight.has_strangers or task.is_array or not self._given.issuperset(files.names(self._scratch))
        ):
            self._make_host_view(self._attempt.path(HOST_VIEW))

    def _make_host_view(self, view: str) -> None:
        there = [name for name in self._needed if files.exists(f"{self._scratch}/{name}")]
        found = (each for name in there for each in files.walk(f"{self._scratch}/{name}", f"{name}/"))
        entries = list(islice(found, MOST_LINKED + 1))
        if len(entries) > MOST_LINKED:
            self.obstacle = TOO_MANY
            return
        for name in (*there, os.path.dirname(self._attempt.output_name)):
            files.make_folder(f"{view}/{name}")
        os.symlink(self._attempt.output, f"{view}/{self._attempt.output_name}")
        for path, entry in entries:
            if entry.is_dir(follow_symlinks=False):
                os.mkdir(f"{view}/{path}", 0o755)
            elif entry.is_symlink():
                aim = os.readlink(entry.path)
                if os.path.normpath(os.path.join(os.path.dirname(path), aim)).startswith("../"):
                    aim = os.path.join(os.path.dirname(entry.path), aim)  # it leaves the scratch folder
                os.symlink(aim, f"{view}/{path}")
            else:
                files.link_or_copy(entry.path, f"{view}/{path}")
        self._add_placeholders(view)
        self._made = {path: _mark(entry) for path, entry in files.walk(view)}

    def _add_placeholders(self, view: str) -> None:
        partly = {name.partition("/")[0] for name in self._given if "/" in name}
        others = sorted(set(files.names(self._scratch)) - self._given - partly)
        for name in (*partly, *others[:MOST_TASKS]):
            for path in islice(self._withheld_in(name), MOST_ENTRIES):
                if os.path.isdir(f"{self._scratch}/{path}"):
                    files.make_folder(f"{view}/{path}")
                else:
                    found = files.status(f"{self._scratch}/{path}")
                    make_placeholder(f"{view}/{path}", found.st_size if found else 0, self._sight)

    def _withheld_in(self, top: str) -> Iterator[str]:
        """The nearest first. Of a task's shards, a few that have written something stand for all."""
        pending = [top]
        for path in pending:  # the loop appends the content of folders
            yield path
            with suppress(OSError), os.scandir(f"{self._scratch}/{path}") as entries:
                listed = {f"{path}/{each.name}": each for each in islice(entries, MOST_ENTRIES)}
                inner = [each for each in listed if each not in self._given]
                numbered = (each for each in inner if path == top and listed[each].name.isdecimal())
                shards = [each for each in numbered if listed[each].is_dir()]
                written = (each for each in shards if files.names(f"{self._scratch}/{each}"))
                pending += [*islice(written, MOST_SHARDS), *(each for each in inner if each not in shards)]

    def _note_failed_reads(self) -> None:
        """A program that catches the error goes on without the file, and may give another number."""
        path = os.fsdecode(files.read(self._attempt.path(TRIED)).partition(b"\0")[0])
        if path and not self._attempt.has_failed():
            self.obstacle = f"went on without {path}, which `reuse` withholds; add it to reuse.code or needs"
            self._attempt.tell(f"warning: it {self.obstacle}")

    def close(self) -> None:
        self._note_failed_reads()
        with suppress(OSError):
            files.delete_tree(self._attempt.path(CONTAINER_VIEW))
        if not self._made:
            return
        view = self._attempt.path(HOST_VIEW)
        found = dict(files.walk(view))
        deleted = sorted(self._made.keys() - found.keys())
        if deleted:
            raise OSError(f"it deleted {deleted[0]}, and a task with `reuse` may delete only its own outputs")
        written = [path for path, entry in found.items() if self._move_out(path, entry)]
        if written:
            self.obstacle = wrote_elsewhere(written[0])
        for _, entry in files.walk(self._attempt.output):
            if entry.is_symlink():
                _lead_past(entry.path, view, self._scratch)
        files.delete_tree(view)
        os.symlink(ATTEMPT_TO_SCRATCH, view)  # the task may have saved a path that goes through it

    def _move_out(self, path: str, entry: "os.DirEntry[str]") -> bool:
        """False if the task did not write it."""
        target = f"{self._scratch}/{path}"
        if entry.is_dir(follow_symlinks=False):
            files.make_folder(target)
            return path not in self._made
        if self._made.get(path) == _mark(entry):
            return False
        if path in self._made:
            os.rename(entry.path, target)
            return True
        try:
            os.link(entry.path, target, follow_symlinks=False)  # which never replaces a file
        except FileExistsError:
            raise OSError(
                f"{target} exists, so its own is left as {entry.path}; write to $SANDBOX_OUTPUT instead"
            ) from None
        return True


def _lead_past(link: str, view: str, scratch: str) -> None:
    """A link such as `ln -sr` makes would lead nowhere in a run that takes these outputs over."""
    folder, view = os.path.realpath(os.path.dirname(link)), os.path.realpath(view)
    aim = os.path.normpath(os.path.join(folder, os.readlink(link)))
    if aim.startswith(f"{view}/"):
        os.unlink(link)
        os.symlink(os.path.relpath(os.path.realpath(scratch) + aim[len(view) :], folder), link)


def wrote_elsewhere(path: str) -> str:
    return f"wrote {path} in the scratch folder, and only $SANDBOX_OUTPUT can be reused; write it there"


def _mark(entry: "os.DirEntry[str]") -> Tuple[int, int]:
    found = entry.stat(follow_symlinks=False)
    return found.st_ino, found.st_mtime_ns
