"""What `launcher nel` was asked to translate."""

from collections.abc import Sequence
from typing import NamedTuple


class Request(NamedTuple):
    config: str | None = None
    overrides: Sequence[str] = ()
    tasks: Sequence[str] = ()
    config_mode: str = "hydra"
    env_file: str | None = None
    cluster: str | None = None
    runtime: str | None = None
    gpus: int | str | None = None
    hold: str | None = None
    only_shows: bool = False  # a dry run
