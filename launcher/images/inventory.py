"""Lists and removes the images in a target's cache."""

import re
from collections import defaultdict
from typing import NamedTuple

from launcher.errors import TargetError
from launcher.plan.images import image_folder
from launcher.transport.base import Transport

FILE = re.compile(r"^(\d+) (\d+) (([0-9a-f]{64})-(\w+)\.(sqsh|sif))$", re.MULTILINE)


class CachedImage(NamedTuple):
    """`names` is empty if every tag that pointed to this image now points to a newer one."""

    names: list[str]
    digest: str
    architecture: str
    format: str
    size: int
    last_used: int
    path: str


def list_images(transport: Transport, base: str) -> list[CachedImage]:
    """The most recently used first."""
    folder = image_folder(base)
    answers = transport.call("login/images.sh:sb_list_images", folder)
    names: dict[str, list[str]] = defaultdict(list)
    for key, record in answers.items():
        if key.startswith("names/"):
            digest, _, name = record.partition(" ")
            names[f"{digest.removeprefix('sha256:')}-{key.partition('-')[2]}"].append(name)
    images = []
    for size, used, file, checksum, architecture, kind in FILE.findall(answers.get("files", "")):
        digest, path = f"sha256:{checksum}", f"{folder}/{file}"
        images.append(
            CachedImage(sorted(names[file]), digest, architecture, kind, int(size), int(used), path)
        )
    return sorted(images, key=lambda image: -image.last_used)


def remove_images(transport: Transport, base: str, images: list[CachedImage]) -> None:
    """Also removes the leftovers of killed imports that are at least a day old."""
    files = [image.path for image in images]
    answers = transport.call("login/images.sh:sb_remove_images", image_folder(base), *files, timeout=None)
    if "error" in answers:
        raise TargetError(f"an image could not be removed on {transport.name}: {answers['error']}")
