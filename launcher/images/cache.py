"""The image cache on a target. sandbox/images/cache.sh does the work there."""

import os
import re
import tempfile
from pathlib import Path

from launcher.errors import Notify, TargetError
from launcher.images.engine import EngineImage, export_image, find_in_engine
from launcher.images.progress import call_with_progress
from launcher.plan.images import (
    ImageFormat,
    cached_image_path,
    image_arguments,
    image_folder,
    parse_image_name,
)
from launcher.store.paths import launcher_home
from launcher.store.runs import Image
from launcher.transport.base import Answers, Transport
from launcher.transport.calls import Call


class ImageCache:
    def __init__(
        self, transport: Transport, base: str, kind: ImageFormat, architecture: str, notify: Notify
    ) -> None:
        self._transport, self._base, self._kind = transport, base, kind
        self._architecture, self._notify = architecture, notify
        self._work = f"{image_folder(base)}/.work"

    def fetch(
        self, name: str, pinned: Image | None = None, *, in_job: bool = False, refresh: bool = False
    ) -> Image:
        """`pinned` is the image that an earlier submission used. With `in_job`, a job does any download."""
        digest = self._digest_of(pinned) if pinned else None
        if digest and "cached" in self._ask(name, digest, "sb_report_if_cached"):
            return self._image(digest)
        local = (
            None if parse_image_name(name).digest else find_in_engine(digest or str(parse_image_name(name)))
        )
        if name.startswith("dockerd://") and local is None:
            raise TargetError(f"this machine's Docker engine has no image {digest or name}; build or pull it")
        if local and (digest or name.startswith("dockerd://") or not local.is_published):
            return self.adopt(name, local, is_pinned=digest is not None)
        found = self._ask(name, digest, "sb_report_location")
        if "cached" in found:
            return self._image(found["digest"])
        if local and not found["digest"] and (found["denial"] or not in_job):
            self._notify(
                f"could not find {name} in the registry; using the copy in this machine's Docker engine"
            )
            return self.adopt(name, local)
        if found["denial"] and (refresh or "recalled" not in found):
            raise TargetError(f"the image {name} cannot be pulled: {found['denial']}")
        if in_job and not found["denial"]:
            if "recalled" in found:
                self._notify(
                    f"could not ask the registry for the current digest of {name}; a job will ask again, "
                    "and use the cached image if that fails too"
                )
            return self._promise(found["digest"] or None)
        self._notify(f"pulling {name}")
        return self._import(name, digest, "sb_pull", found["digest"], refresh)

    def adopt(self, name: str, local: EngineImage, *, is_pinned: bool = False) -> Image:
        if local.architecture != self._architecture:
            raise TargetError(
                f"the image {name} in this machine's Docker engine is for {local.architecture}, and the "
                f"target has {self._architecture}; build it for {self._architecture} with Docker's "
                "--platform option"
            )
        pinned = local.id if is_pinned else None
        if "cached" in self._ask(name, pinned, "sb_name_if_cached", local.id):
            return self._image(local.id)
        self._notify(f"converting {name} from this machine's Docker engine")
        there = Path(self._work) / f"archive-{os.urandom(6).hex()}.tar"
        launcher_home().mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".export-", dir=launcher_home()) as folder:  # /tmp may be RAM
            archive = Path(folder) / there.name
            export_image(local, self._kind, archive)
            self._transport.send_file(archive, there, self._notify)
        return self._import(name, pinned, "sb_adopt", local.id, there)

    def _digest_of(self, pinned: Image) -> str | None:
        if pinned.digest:
            return pinned.digest
        target = self._transport.call("login/images.sh:sb_report_link", pinned.reference)["target"]
        found = re.search(r"/([0-9a-f]{64})-[^/]*$", target)
        return f"sha256:{found[1]}" if found else None

    def _image(self, digest: str) -> Image:
        return Image(cached_image_path(self._base, self._kind, digest, self._architecture), digest)

    def _promise(self, digest: str | None) -> Image:
        """An image that a job will import. With no digest yet, its path is a link that the job creates."""
        link = f"{image_folder(self._base)}/links/{os.urandom(8).hex()}{self._kind.suffix}"
        return Image(self._image(digest).reference if digest else link, digest, self._architecture)

    def _select(self, name: str, pinned: str | None) -> Call:
        arguments = image_arguments(self._base, self._kind, name, self._architecture, pinned)
        return Call("login/images.sh:sb_select_image", *arguments)

    def _ask(self, name: str, pinned: str | None, function: str, *arguments: object) -> Answers:
        return self._transport.call_all(
            [self._select(name, pinned), Call(f"login/images.sh:{function}", *arguments)]
        )

    def _import(self, name: str, pinned: str | None, function: str, *arguments: object) -> Image:
        log = f"{self._work}/progress-{os.urandom(6).hex()}"
        calls = [
            self._select(name, pinned),
            Call("login/images.sh:sb_with_progress", log, function, *arguments),
        ]
        answers = call_with_progress(
            self._transport, calls, log, lambda line: self._notify(f"{name}: {line}")
        )
        if "digest" not in answers:
            raise TargetError(
                f"the image {name} could not be imported: {answers.get('error') or 'the import was killed'}"
            )
        if answers["stale"]:
            self._notify(
                f"could not ask the registry for the current digest of {name}; using the cached "
                f"{answers['digest']}"
            )
        return self._image(answers["digest"])
