"""An item's copy, made of hard links, so that the producer may delete the item before its shard has run."""

import os
import stat
from contextlib import suppress
from typing import Dict, NamedTuple, Tuple

from .. import files, wire
from ..attempt.links import seen_from_outside
from ..reuse.share import Copier
from ..specs import ItemsSpec
from .book import Item

FILE, FOLDER, LINK = "file", "folder", "link"


class Entry(NamedTuple):
    """`origin` is the file's real path, or where a link leads."""

    kind: str
    size: int
    time: int
    inode: int
    origin: str = ""
    mode: int = 0


Listing = Dict[str, Entry]
"""By what follows the item's own path: nothing, or `/NAME`. Each folder comes before its content."""


def list_item(path: str, scratch: str) -> Listing:
    """Without what vanishes meanwhile. Links within `scratch` are followed, since that may be deleted too."""
    listing: Listing = {}
    inside = os.path.realpath(scratch)

    def add(key: str, path: str, above: Tuple[str, ...]) -> None:
        with suppress(FileNotFoundError, NotADirectoryError):
            found = files.own_status(path)
            if stat.S_ISLNK(found.st_mode):
                real = os.path.realpath(seen_from_outside(path, inside))
                if real.startswith(f"{inside}/") and real not in above and files.exists(real):
                    add(key, real, (*above, real))
                else:
                    aim = os.readlink(path)
                    listing[key] = Entry(LINK, 0, found.st_mtime_ns, 0, aim if os.path.isabs(aim) else real)
            elif stat.S_ISDIR(found.st_mode):
                listing[key] = Entry(FOLDER, 0, 0, found.st_ino, mode=found.st_mode & 0o755)
                for name in sorted(os.listdir(path)):
                    if not name.startswith(".nfs"):  # a deleted file that is still open
                        add(f"{key}/{name}", f"{path}/{name}", (*above, path))
            elif stat.S_ISREG(found.st_mode):
                listing[key] = Entry(FILE, found.st_size, found.st_mtime_ns, found.st_ino, path)

    folder, name = os.path.split(path)
    files.refresh(folder)
    add("", os.path.join(os.path.realpath(folder), name), ())
    return listing


def has_grown(before: Listing, now: Listing) -> bool:
    """Whether anything was written. Deleting an item, or a part of it, does not make it another one."""
    return any(key not in before or before[key][:4] != entry[:4] for key, entry in now.items())


def _is_as_listed(found: os.stat_result, entry: Entry) -> bool:
    return (found.st_size, found.st_mtime_ns) == (entry.size, entry.time)


class Copy:
    """Its folder stays when it is released, so that its number is never given out again."""

    def __init__(self, spec: ItemsSpec, item: Item) -> None:
        self._spec, self._item, self.folder = spec, item, f"{spec.copies}/{item.number}"
        self._path = f"{self.folder}/{item.name}"

    def make(self, listing: Listing) -> None:
        files.make_folder(os.path.dirname(self._path))
        for key, entry in listing.items():
            if entry.kind == FOLDER:
                files.make_folder(self._path + key, entry.mode | 0o700)
            elif entry.kind == LINK:
                os.symlink(entry.origin, self._path + key)
            else:
                files.link_or_copy(entry.origin, self._path + key)
        files.publish(f"{self.folder}.json", os.fsencode(wire.dumps(listing)))

    def detach(self) -> None:
        """Turns the hard links into files of its own, so that no write of its shard reaches the original."""
        for key, entry in self.listing().items():
            path = self._path + key
            if entry.kind == FILE and os.access(path, os.W_OK) and files.own_status(path).st_nlink > 1:
                draft = files.draft_name(f"{self.folder}/copy")
                Copier(may_link=False).copy(path, draft)
                if not _is_as_listed(files.own_status(path), entry):
                    return  # the copy may be torn, and the link shows the change
                os.rename(draft, path)

    def listing(self) -> Listing:
        with files.open_afresh(f"{self.folder}.json") as file:
            return wire.loads(Listing, file.read())

    def original_has_changed(self) -> bool:
        original = f"{self._spec.output_of(self._item.source)}/{self._item.name}"
        return has_grown(self.listing(), list_item(original, self._spec.scratch))

    def is_intact(self, *, may_lack_files: bool = False) -> bool:
        """A write into a file of the original also reaches its hard link."""
        listing = self.listing()
        for key, entry in listing.items():
            if entry.kind == FILE:
                found = files.status(self._path + key)
                if not (_is_as_listed(found, entry) if found else may_lack_files):
                    return False
        return not self._has_additions(listing)

    def _has_additions(self, listing: Listing) -> bool:
        """What its shard wrote beside its files would be lost with it."""
        with suppress(FileNotFoundError):  # it is being released
            return listing[""].kind == FOLDER and any(
                key not in listing and "/__pycache__" not in key and not entry.name.startswith(".nfs")
                for key, entry in files.walk(self._path, "/")
            )
        return False

    def release(self) -> None:
        with suppress(OSError):
            for name in files.names(self.folder):
                files.delete_tree(f"{self.folder}/{name}")
