"""Parses a `container` value (an image name or a file), and gives its path in the image cache."""

import os
import re
from typing import TYPE_CHECKING, NamedTuple

from launcher.model.names import short_hash
from launcher.model.pipeline import Cluster

if TYPE_CHECKING:
    from launcher.agent.images.cache import Wanted

IMAGE_NAME = re.compile(r"[A-Za-z0-9][\w.:/@#+-]*", re.ASCII)
IMAGE_FILES = (".sqsh", ".squashfs", ".sif")


def is_image_file(image: str) -> bool:
    return image.startswith(("/", "./", "../", "~/")) or image.endswith(IMAGE_FILES)


def is_placeholder(image: str) -> bool:
    return not (is_image_file(image) or IMAGE_NAME.fullmatch(image))


def image_file_path(image: str, cluster: Cluster) -> str:
    """A relative path starts at the current folder, or over ssh at the home folder."""
    if image.startswith(("/", "~/")):
        return image
    return f"~/{os.path.normpath(image)}" if cluster.host else os.path.abspath(image)


class ImageName(NamedTuple):
    """A normalized name: the Docker, enroot and Apptainer spellings of an image all parse to the same."""

    registry: str
    repository: str
    tag: str
    digest: str | None

    def __str__(self) -> str:
        path = f"{self.registry}/{self.repository}".removeprefix("docker.io/").removeprefix("library/")
        return f"{path}@{self.digest}" if self.digest else f"{path}:{self.tag}"


def parse_image_name(image: str) -> ImageName:
    text = re.sub(r"^dockerd?://", "", image)
    if found := re.search(r"[@:](sha256:[0-9a-f]{64})\Z", text):
        text = text[: found.start()]
    registry, separator, rest = text.partition("#" if "#" in text else "/")
    if separator != "#" and not (separator and (re.search("[.:]", registry) or registry == "localhost")):
        registry, rest = "docker.io", text
    registry = registry.rpartition("@")[2]  # enroot finds the user in its credentials file
    repository, _, tag = rest.partition(":")
    if registry in ("docker.io", "index.docker.io", "registry-1.docker.io"):
        registry, repository = "docker.io", repository if "/" in repository else f"library/{repository}"
    return ImageName(registry, repository, tag or "latest", found[1] if found else None)


class ImageFormat(NamedTuple):
    """The kind of file that a runtime runs, and the command that makes one."""

    tool: str
    suffix: str


def image_folder(base: str) -> str:
    """Kept outside the cache folder, because every task can write there."""
    return f"{base}/images"


def wanted_image(
    base: str, kind: ImageFormat, image: str, architecture: str, pinned: str | None = None
) -> "Wanted":
    """`pinned` is a digest that overrides the tag."""
    from launcher.agent.images.cache import Wanted
    from launcher.agent.images.registry import Remote

    name = parse_image_name(image)
    key = f"{short_hash(os.fsencode(str(name)))}-{architecture}{kind.suffix}"
    remote = Remote(name.registry, name.repository, name.tag)
    return Wanted(
        image_folder(base), *kind, architecture, key, str(name), remote, pinned or name.digest, bool(pinned)
    )
