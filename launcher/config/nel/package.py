"""The data files of nemo-evaluator-launcher.

The package is never imported: that would replace the process's logging, and write logs to the home folder.
"""

import os
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from launcher.errors import TargetError

_PACKAGES = ("nemo_evaluator_launcher", "nemo_evaluator_launcher_internal")  # the second is a site's own


class Benchmark(NamedTuple):
    harness: str
    name: str
    image: str
    endpoint_type: str


def folders() -> list[Path]:
    if not all(map(find_spec, (_PACKAGES[0], "hydra", "dotenv"))):
        raise TargetError("`launcher nel` needs the nel extra: pip install 'sandbox-launcher[nel]'")
    specs = filter(None, map(find_spec, _PACKAGES))
    return [Path(os.path.dirname(spec.origin)) for spec in specs if spec.origin]


def _read(path: Path) -> Any:
    return yaml.load(path.read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))


@cache
def benchmarks() -> tuple[list[Benchmark], dict[str, str]]:
    """Every benchmark of its table, and the image of each harness."""
    images: dict[str, str] = {}
    found: dict[tuple[str, str], Benchmark] = {}
    for table in (_read(path) for each in folders() for path in each.glob("resources/all_tasks_irs.yaml")):
        images |= {harness["name"]: harness["container"] for harness in table.get("harnesses", ())}
        for task in table["tasks"]:
            harness, name = task["harness"], task["name"]
            types = (task.get("defaults") or {}).get("config", {}).get("supported_endpoint_types") or ["chat"]
            image = task.get("container") or images[harness]
            found[harness, name] = Benchmark(harness, name, image, types[0])
    return list(found.values()), images


def packaged_commands() -> set[str]:
    """The server commands of its deployments, with their interpolations still in them."""
    presets = [_read(path) for each in folders() for path in each.glob("configs/deployment/*.yaml")]
    return {preset[key] for preset in presets for key in ("command", "base_command") if key in preset}
