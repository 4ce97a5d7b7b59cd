"""The image cache of a cluster, or of this machine."""

import time

import click

from launcher.api.images import build_for_target, cached_images, pull_images, remove_cached_images
from launcher.cli.options import cluster_option, json_option, older_than_option, runtime_option
from launcher.cli.render.output import Item, Row, show, show_json, show_list, tell
from launcher.errors import InputError
from launcher.store.files import format_size
from launcher.store.runs import Image


@click.group()
def image() -> None:
    """Pull, build, list and delete cached container images.

    For enroot, pyxis and Apptainer, the launcher converts each image once and caches the file.
    Docker and Podman store their own images, which `ls` and `rm` do not cover.
    """


def _show_ready(images: dict[str, Image], as_json: bool) -> None:
    items = [{"name": name, "digest": each.digest, "path": each.reference} for name, each in images.items()]
    show_list(items, ["IMAGE", "DIGEST", "PATH"], lambda item: list(item.values()), as_json)


@image.command()
@click.argument("names", nargs=-1, required=True, metavar="IMAGE...")
@cluster_option
@runtime_option
@json_option
def pull(names: tuple[str, ...], cluster: str | None, runtime: str | None, as_json: bool) -> None:
    """Download images before a run needs them.

    The download runs on this machine, or on the cluster's login node.
    """
    _show_ready(pull_images(names, cluster, runtime, tell), as_json)


@image.command()
@click.argument("folder", type=click.Path(exists=True, file_okay=False))
@click.option("--tag", "-t", required=True, metavar="IMAGE", help="The name that pipelines will use.")
@click.option("--base", metavar="IMAGE", help="Short for --build-arg BASE=IMAGE.")
@click.option(
    "--build-arg",
    "arguments",
    multiple=True,
    metavar="NAME=VALUE",
    help="Set an ARG of the Dockerfile. May be repeated.",
)
@click.option("--network", metavar="MODE", help="Docker's network for the build, such as host.")
@click.option(
    "--platform",
    metavar="PLATFORM",
    help="The platform to build for, such as linux/amd64. Default: this machine's.",
)
@cluster_option
@runtime_option
@json_option
def build(
    folder: str,
    tag: str,
    base: str | None,
    arguments: tuple[str, ...],
    cluster: str | None,
    runtime: str | None,
    as_json: bool,
    **for_docker: str | None,
) -> None:
    """Build an image from the Dockerfile in FOLDER.

    This machine's Docker builds it. It is then converted for the cluster's runtime, and cached there.
    """
    options = [f"--build-arg={each}" for each in (*arguments, *([f"BASE={base}"] if base else []))]
    options += [f"--{name}={value}" for name, value in for_docker.items() if value]
    _show_ready({tag: build_for_target(folder, tag, options, cluster, runtime, tell)}, as_json)


@image.command()
@cluster_option
@json_option
def ls(cluster: str | None, as_json: bool) -> None:
    """List the cached images."""
    images = [each._asdict() for each in cached_images(cluster)]
    header = ["IMAGE", "DIGEST", "ARCHITECTURE", "FORMAT", "SIZE", "LAST USED"]
    show_list(images, header, _cells, as_json, "the image cache is empty")


def _cells(cached: Item) -> Row:
    names, digest = ", ".join(cached["names"]) or "-", cached["digest"].removeprefix("sha256:")[:12]
    last_used = time.strftime("%Y-%m-%d %H:%M", time.localtime(cached["last_used"]))
    return [names, digest, cached["architecture"], cached["format"], format_size(cached["size"]), last_used]


@image.command()
@click.argument("names", nargs=-1, metavar="[IMAGE|DIGEST]...")
@older_than_option(
    help="Delete images that have not been used for this long, such as 30d or 12h. 0 means all."
)
@cluster_option
@json_option
def rm(names: tuple[str, ...], age: int | None, cluster: str | None, as_json: bool) -> None:
    """Delete cached images.

    An image is kept if one of your pending or running runs needs it.
    """
    if not names and age is None:
        raise InputError("name the images to remove, or pass --older-than; `launcher image ls` lists them")
    removed = remove_cached_images(names, age, cluster, tell)
    if as_json:
        show_json([each._asdict() for each in removed])
    else:
        size = format_size(sum(each.size for each in removed))
        show(f"removed {len(removed)} image{'s' * (len(removed) != 1)}, {size}")
