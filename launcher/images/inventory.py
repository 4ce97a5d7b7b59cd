"""Lists and removes the images in a target's cache."""

from launcher.agent.login import images as login
from launcher.agent.login.images import CachedImage
from launcher.errors import TargetError
from launcher.plan.images import image_folder
from launcher.transport.base import Transport


def list_images(transport: Transport, base: str) -> list[CachedImage]:
    """The most recently used first."""
    return transport.ask(login.list_images, image_folder(base))


def remove_images(transport: Transport, base: str, images: list[CachedImage]) -> None:
    """Also removes the leftovers of killed imports that are at least a day old."""
    if error := transport.ask_patiently(
        login.remove_images, image_folder(base), [each.path for each in images]
    ):
        raise TargetError(f"an image could not be removed on {transport.name}: {error}")
