"""What `launcher image` does."""

import os
import time
from collections.abc import Sequence

from msgspec.structs import replace

from launcher.agent.login.images import CachedImage, list_images, remove_images
from launcher.api.liveness import inspect_run, may_be_live, record_or_copy
from launcher.backends import get_backend
from launcher.backends.base import Backend
from launcher.backends.survey import survey_target
from launcher.config.profiles import find_cluster
from launcher.errors import InputError, Notify, TargetError
from launcher.images.cache import CacheEntry, architectures_of
from launcher.images.engine import build_image
from launcher.model.pipeline import Code, Pipeline, Resources, Task
from launcher.plan.images import image_folder, is_image_file, is_placeholder, parse_image_name
from launcher.plan.jobs import Target
from launcher.runtimes import get_runtime, runtime_as
from launcher.runtimes.base import LocalRuntime
from launcher.store.cache_lock import clearing_caches
from launcher.store.runs import Image, run_ids

ANY_IMAGE = "*"  # what a run may need if no record says


def pull_images(
    names: Sequence[str], cluster: str | None, runtime: str | None, notify: Notify
) -> dict[str, Image]:
    backend, target = _find_target(names, cluster, runtime)
    return {name: _pull(name, backend, target, notify) for name in names}


def build_for_target(
    folder: str, tag: str, options: list[str], cluster: str | None, runtime: str | None, notify: Notify
) -> Image:
    if not os.path.isfile(f"{folder}/Dockerfile"):
        raise InputError(f"{folder} has no Dockerfile; name a folder that has one")
    backend, target = _find_target([tag], cluster, runtime)  # first, since a build is slow
    name = str(parse_image_name(tag))
    build_image(os.path.abspath(folder), name, options)
    return _pull(f"dockerd://{name}", backend, target, notify)


def cached_images(cluster: str | None) -> list[CachedImage]:
    backend = get_backend(find_cluster(cluster))
    return backend.transport.ask(list_images, _folder_of(backend))


def remove_cached_images(
    names: Sequence[str], age: int | None, cluster: str | None, notify: Notify
) -> list[CachedImage]:
    backend = get_backend(find_cluster(cluster))
    with clearing_caches() as is_free:
        if not is_free:
            raise InputError(
                "a run is being submitted or a shell is open, and may need the image; try again later"
            )
        return _remove_images(names, age, backend, notify)


def _remove_images(
    names: Sequence[str], age: int | None, backend: Backend, notify: Notify
) -> list[CachedImage]:
    folder, transport = _folder_of(backend), backend.transport
    images = transport.ask(list_images, folder)
    named = [image for name in names for image in _images_called(name, images)]
    old = [image for image in images if age is not None and time.time() - image.last_used >= age]
    users = _live_users(backend) if named or old else {}
    removed = []
    for image in images:
        user = next(filter(None, map(users.get, (image.digest, *image.names, ANY_IMAGE))), None)
        if user and image in named:
            raise InputError(f"run {user} still needs {image.path}; wait for it to end, or cancel it first")
        if user and image in old:
            notify(f"keeping {image.path}, which run {user} needs")
        elif image in named or image in old:
            removed.append(image)
    if error := transport.ask_patiently(remove_images, folder, [each.path for each in removed]):
        raise TargetError(f"an image could not be removed on {transport.name}: {error}")
    return removed


def _find_target(names: Sequence[str], cluster: str | None, runtime: str | None) -> tuple[Backend, Target]:
    """The runtime is detected as for a task with these images."""
    for name in names:
        if is_image_file(name) or is_placeholder(name):
            raise InputError(
                f"{name!r} is not an image's name, such as python:3.12; "
                "an image file needs no pull, so just set `container` to its path"
            )
    found = find_cluster(cluster)
    backend = get_backend(replace(found, runtime=runtime or found.runtime))
    named = backend.cluster.runtime
    if not backend.starts_containers:
        raise InputError(f"the executor of cluster {found.name} pulls its own images; name another cluster")
    if not backend.cluster.runs_containers or not isinstance(get_runtime(named), backend.runtime_kind):
        raise InputError(
            f"the {named} runtime cannot run images on cluster {found.name}; pass another --runtime"
        )
    tasks = tuple(Task(name=name, resources=Resources(container=name)) for name in names)
    return backend, backend.survey(Pipeline(job_name="", tasks=tasks, code=Code(root="/")), [], None).target


def _pull(name: str, backend: Backend, target: Target, notify: Notify) -> Image:
    runtime = get_runtime(target.runtime)
    if runtime.image_format is None:
        return runtime_as(LocalRuntime, runtime.name).fetch_image(name, notify)
    architecture = os.uname().machine
    if not target.is_one_machine:
        architecture = architectures_of(backend.transport, {None})[None]
    entry = CacheEntry(name, backend.transport, target.base, runtime.image_format, architecture, notify)
    return entry.fetch(refresh=True)


def _folder_of(backend: Backend) -> str:
    return image_folder(survey_target(backend.cluster, backend.transport, [], None).target.base)


def _images_called(name: str, images: list[CachedImage]) -> list[CachedImage]:
    """A name or digest may have a file for each format and architecture."""
    parsed, start = parse_image_name(name), f"sha256:{name.removeprefix('sha256:')}"
    found = [each for each in images if str(parsed) in each.names or parsed.digest == each.digest]
    if not found and len(start) >= len("sha256:") + 6:
        found = [each for each in images if each.digest.startswith(start)]
        if len({each.digest for each in found}) > 1:
            raise InputError(f"{name!r} matches several images; give more of the digest")
    if not found:
        raise InputError(f"the cache has no image {name!r}; `launcher image ls` lists them")
    return found


def _live_users(backend: Backend) -> dict[str, str]:
    """A live run, by the digest of each of its images, or the name where the digest is yet to be found."""
    users: dict[str, str] = {}
    for run_id in run_ids():
        keys = [ANY_IMAGE]
        if run := record_or_copy(run_id):
            is_here = (run.cluster.host, run.cluster.job_dir) == (
                backend.cluster.host,
                backend.cluster.job_dir,
            )
            images = run.latest.images if is_here else {}
            keys = [image.digest or str(parse_image_name(name)) for name, image in images.items()]
        if keys and may_be_live(inspect_run(run_id, lambda _: None)):
            users |= dict.fromkeys(keys, run_id)
    return users
