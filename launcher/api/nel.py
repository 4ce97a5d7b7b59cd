"""Running a NeMo Evaluator Launcher configuration, for `launcher nel` and for Python."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from launcher.api.run import Run
from launcher.api.submit import inputs
from launcher.api.submit.planning import preview
from launcher.api.submit.submission import Choices, submit_resolution
from launcher.backends.local.gpus import visible_gpus
from launcher.config.nel import package
from launcher.errors import InputError, warn, warn_of
from launcher.model.names import as_list
from launcher.model.pipeline import Resolution
from launcher.plan.jobs import programs_of

if TYPE_CHECKING:
    from launcher.config.nel.translate import Translation

File = str | os.PathLike[str]


@contextmanager
def _forgetting_env_file() -> Iterator[None]:
    """Or its values would win over those of the next call's file, and its keys would reach later runs."""
    before = set(os.environ)
    try:
        yield
    finally:
        for name in os.environ.keys() - before:
            del os.environ[name]


@_forgetting_env_file()
def submit_nel(
    config: File | None,
    overrides: Sequence[str] = (),
    *,
    config_output: File | None = None,
    use_cache: bool = True,
    check: bool = True,
    **options: Any,
) -> Run:
    """Starts it and returns at once. `options` are the fields of `Request`, such as `share_servers`."""
    translation = read(config, overrides, **options)
    warn_of(translation.resolution.warnings)
    return start(translation, Choices(use_cache, check, notify=warn), config_output)


@_forgetting_env_file()
def plan_nel(config: File | None, overrides: Sequence[str] = (), **options: Any) -> dict[str, Any]:
    """What `nel run --dry-run --json` prints."""
    return preview(read(config, overrides, only_shows=True, **options).resolution).describe()


@_forgetting_env_file()
def nel_to_yaml(config: File | None, overrides: Sequence[str] = (), **options: Any) -> str:
    """What `nel run --to-yaml` writes."""
    return read(config, overrides, **options).pipeline_yaml


def read(
    config: File | None, overrides: Sequence[str], tasks: Sequence[str] = (), **options: Any
) -> "Translation":
    package.folders()  # says what to install, before an import can fail
    from dotenv import load_dotenv

    from launcher.config.nel.compose import Request
    from launcher.config.nel.translate import translate

    overrides, tasks = as_list(overrides), as_list(tasks)
    request = Request(None if config is None else os.path.expanduser(config), overrides, tasks, **options)
    if request.config_mode not in ("hydra", "raw"):
        raise InputError(f"config_mode is {request.config_mode!r}; choose hydra or raw")
    if request.env_file is not None and not os.path.isfile(request.env_file):
        raise InputError(f"--env-file: there is no file {request.env_file}; check the path")
    try:
        load_dotenv(request.env_file or ".env", encoding="utf-8-sig")
    except UnicodeError:
        raise InputError(f"{request.env_file or '.env'} is not UTF-8; save it as UTF-8") from None
    with inputs.naming_what_is_missing():
        return translate(request, len(visible_gpus()))


def start(translation: "Translation", choices: Choices, config_output: File | None) -> Run:
    if config_output is not None:
        os.makedirs(config_output, exist_ok=True)
    _make_cache_folders(translation.resolution)
    run = Run(*submit_resolution(translation.resolution, choices))
    if config_output is not None:
        text = yaml.safe_dump(translation.composed, sort_keys=False, allow_unicode=True)
        Path(config_output, f"{run.run_id}_config.yml").write_text(text, encoding="utf-8")
    return run


def _make_cache_folders(resolution: Resolution) -> None:
    """Users count on `docker run -v` to make a cache's folder. Missing data stays a mistake."""
    for _, program in () if resolution.cluster.has_own_nodes else programs_of(resolution.pipeline):
        for mount in program.resources.container_mounts:
            if "cache" in mount.target and not (mount.base or mount.read_only):
                source = os.path.expanduser(mount.source)
                if not os.path.lexists(source) and os.access(os.path.dirname(source), os.W_OK):
                    os.makedirs(source, exist_ok=True)
