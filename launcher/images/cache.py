"""The image cache on a target. agent/images does the work there."""

import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path

from launcher.agent.images import cache
from launcher.agent.login import images as login
from launcher.agent.login.site import architectures
from launcher.errors import Notify, TargetError
from launcher.images.engine import EngineImage, export_image, find_in_engine
from launcher.plan.images import (
    ImageFormat,
    image_folder,
    parse_image_name,
    wanted_image,
)
from launcher.store.paths import launcher_home
from launcher.store.runs import Image
from launcher.transport.base import Transport

REPEAT_AFTER = 15.0  # seconds until the same line of progress is shown again


def architectures_of(transport: Transport, partitions: set[str | None]) -> dict[str | None, str]:
    """Each Slurm partition's CPU architecture, which its images must match. None is the default partition.

    If Slurm reports no architecture, the login node's is used.
    """
    wanted = list(partitions)
    return dict(zip(wanted, transport.ask(architectures, wanted), strict=True))


class CacheEntry:
    """The place of one image name in the cache."""

    def __init__(
        self, name: str, transport: Transport, base: str, kind: ImageFormat, architecture: str, notify: Notify
    ) -> None:
        self._name, self._transport, self._base, self._kind = name, transport, base, kind
        self._architecture, self._notify = architecture, notify
        self._work = f"{image_folder(base)}/.work"
        self._wanted = wanted_image(base, kind, name, architecture)

    def fetch(self, pinned: Image | None = None, *, in_job: bool = False, refresh: bool = False) -> Image:
        """`pinned` is the image that an earlier submission used. With `in_job`, a job does any download."""
        name, ask = self._name, self._transport.ask
        digest = (pinned.digest or ask(login.digest_behind, pinned.reference)) if pinned else None
        self._wanted = wanted_image(self._base, self._kind, name, self._architecture, digest)
        if digest and ask(cache.locate, self._wanted).is_cached:
            return self._image(digest)
        parsed = parse_image_name(name)
        local = None if parsed.digest else find_in_engine(digest or str(parsed))
        if name.startswith("dockerd://") and local is None:
            raise TargetError(f"this machine's Docker engine has no image {digest or name}; build or pull it")
        if local and (digest or name.startswith("dockerd://") or not local.is_published):
            if not digest and not (refresh and name.startswith("dockerd://")) and self._has_newer(local):
                if not name.startswith("dockerd://"):
                    raise TargetError(
                        f"{name} is older in this machine's Docker engine than in the image cache on "
                        f"{self._transport.name}. To use the cache's, run `docker rmi {parsed}`; to use "
                        f"the engine's, write dockerd://{parsed}"
                    )
                self._wanted = self._wanted._replace(is_pinned=True)  # the tag stays where it is
            return self._adopt(local)
        found = ask(cache.locate, self._wanted)
        if found.digest and found.is_cached:
            return self._image(found.digest)
        if local and not found.digest and (found.denial or not in_job) and not self._has_newer(local):
            why = f" ({found.denial})" if found.denial else ""
            self._notify(
                f"could not find {name} in the registry{why}; using the copy in this machine's Docker engine"
            )
            return self._adopt(local)
        if found.denial and (refresh or not found.recalled):
            raise TargetError(f"the image {name} cannot be pulled: {found.denial}")
        if in_job and not found.denial:
            if found.recalled:
                self._notify(
                    f"could not ask the registry for the current digest of {name}; a job will ask again, "
                    "and use the cached image if that fails too"
                )
            return self._promise(found.digest)
        self._notify(f"pulling {name}")
        return self._import(found.digest, refresh=refresh)

    def _has_newer(self, local: EngineImage) -> bool:
        return self._transport.ask(cache.has_newer, self._wanted, local.id, local.tagged)

    def _adopt(self, local: EngineImage) -> Image:
        self._wanted = self._wanted._replace(tagged=local.tagged)
        if local.architecture != self._architecture:
            raise TargetError(
                f"the image {self._name} in this machine's Docker engine is for {local.architecture}, and "
                f"the target has {self._architecture}; build it for {self._architecture} with Docker's "
                "--platform option"
            )
        if self._transport.ask(login.prepare_for_archive, self._wanted, local.id):
            return self._image(local.id)
        self._notify(f"converting {self._name} from this machine's Docker engine")
        there = Path(self._work) / f"archive-{os.urandom(6).hex()}.tar"
        launcher_home().mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".export-", dir=launcher_home()) as folder:  # /tmp may be RAM
            archive = Path(folder) / there.name
            export_image(local, self._kind, archive)
            self._transport.send_file(archive, there, self._notify)
        return self._import(local.id, archive=str(there))

    def _image(self, digest: str) -> Image:
        return Image(self._wanted.file(digest), digest)

    def _promise(self, digest: str | None) -> Image:
        """An image that a job will import. With no digest yet, its path is a link that the job creates."""
        link = f"{image_folder(self._base)}/links/{os.urandom(8).hex()}{self._kind.suffix}"
        return Image(self._image(digest).reference if digest else link, digest, self._architecture)

    def _import(self, digest: str | None, *, refresh: bool = False, archive: str | None = None) -> Image:
        """Shows the import's latest line of output as progress. Ctrl-C stops it."""
        log = f"{self._work}/progress-{os.urandom(6).hex()}"
        began = last_told = time.monotonic()
        last_line = ""
        with ThreadPoolExecutor(1) as pool:
            asking = pool.submit(
                self._transport.ask_patiently,
                login.import_image,
                self._wanted._replace(digest=digest),
                log,
                refresh,
                archive,
            )
            try:
                while not wait([asking], timeout=1 if time.monotonic() - began < 10 else 3).done:
                    line = self._last_line(log)
                    if line and (line != last_line or time.monotonic() - last_told > REPEAT_AFTER):
                        last_line, last_told = line, time.monotonic()
                        self._notify(f"{self._name}: {line} ({last_told - began:.0f} s)")
            except KeyboardInterrupt:
                with suppress(TargetError):
                    self._transport.ask(login.stop_import, log)
                raise
        imported = asking.result()
        if not imported.digest:
            raise TargetError(f"the image {self._name} could not be imported: {imported.error}")
        if imported.is_stale:
            self._notify(
                f"could not ask the registry for the current digest of {self._name}; using the cached "
                f"{imported.digest}"
            )
        return self._image(imported.digest)

    def _last_line(self, log: str) -> str:
        with suppress(TargetError):
            return self._transport.ask(login.read_progress, log)[:100]
        return ""
