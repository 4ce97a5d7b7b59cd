"""Names in the cache. Each is a digest of everything that could change what is installed."""

import hashlib
import json
import os
import sys

from . import settings
from .overlay import Overlay, distributions
from .request import CREDENTIALS
from .requirements import Requirements, build_settings, read_text
from .translation import HARMLESS

_NOT_ABOUT_CONTENT = ("PIP_CACHE_DIR", "PIP_DEFAULT_TIMEOUT", "PIP_DISABLE_PIP_VERSION_CHECK")


def digest_of(identity: object) -> str:
    return hashlib.sha256(ascii(identity).encode()).hexdigest()[:32]


def _sources(given: "dict[str, str]", link_folders: "list[str]") -> "list[object]":
    folders = [*link_folders, *given.get("find-links", "").split()]
    wheels = [
        (entry.name, entry.stat().st_size, int(entry.stat().st_mtime))
        for folder in (each[len("file://") :] if each.startswith("file://") else each for each in folders)
        if os.path.isdir(folder)
        for entry in os.scandir(folder)
        if entry.is_file()
    ]
    texts = [read_text(path) for path in given.get("constraint", "").split() if os.path.isfile(path)]
    counted = [each for each in sorted(given.items()) if each[0] not in (*HARMLESS, "timeout", "retries")]
    return [counted, texts, sorted(wheels)]


class Keys:
    def __init__(
        self, step_dir: str, image: str, overlay: Overlay, requirements: Requirements, given: "dict[str, str]"
    ) -> None:
        self.folder = os.path.join(os.environ["SANDBOX_CACHE"], "reqs")
        self.content = [os.path.expandvars(word) for word in requirements.content]  # as pip does in a file
        attempt = step_dir if os.path.exists(f"{step_dir}/started") else f"{step_dir}/../.."
        with open(f"{attempt}/started") as file:
            self.submission = next(line for line in file if line.startswith("submission="))
        self.present = distributions(overlay.search_path())  # a tag can move, and a host's packages change
        system = digest_of([image, sys.version, os.uname().machine, self.present, build_settings()])
        self.machine = [system, sys.prefix, _libc(), _sources(given, requirements.link_folders)]
        variables = [each for each in settings.variables().items() if each[0] not in _NOT_ABOUT_CONTENT]
        # Looser than `machine`, because the hosts of one run may differ. A resume may have a new password.
        wanted = CREDENTIALS.sub("", ascii([self.content, variables]))
        self._run = [os.environ["SANDBOX_RUN_ID"], image, sys.version_info[:2], os.uname().machine, wanted]

    def path(self, identity: object, ending: str = "") -> str:
        return os.path.join(self.folder, digest_of(identity) + ending)

    def prepared(self) -> str:
        """Where `prepare_on` lists what it installed, for the tasks of one submission."""
        python = [sys.prefix, os.environ.get("PYTHONPATH"), build_settings()]
        return self.path([self._run, self.submission, python], ".prepared")

    def of_task(self, *, has_files: bool) -> "list[object]":
        """The same on all of a task's nodes, shards and attempts. New code may have new dependencies."""
        code = json.loads(read_text(os.environ["SANDBOX_PROVENANCE"])).get("code_hash") if has_files else None
        return [self._run, os.environ["SANDBOX_TASK"], code]


def _libc() -> "str | None":
    """It decides which wheels fit."""
    try:
        return os.confstr("CS_GNU_LIBC_VERSION")
    except (OSError, ValueError):
        return None
