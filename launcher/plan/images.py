"""What kind of thing a `container` names."""

import os
import re

from launcher.spec.resolved import Cluster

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
