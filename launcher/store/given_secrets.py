"""The secrets that were written out in a pipeline, a profile or an override.

`resume` cannot ask the shell for them, so they stay in the run's folder on this machine, for its owner alone.
"""

import json
import os
from collections.abc import Container
from pathlib import Path

from launcher.agent.specs import SHORTEST_SECRET
from launcher.model.secrets import is_secret
from launcher.store.files import write_atomically

_NAME = "given-secrets.json"


def save_secrets(folder: Path, secrets: dict[str, str]) -> None:
    if secrets:
        write_atomically(folder / _NAME, json.dumps(secrets).encode(), private=True)


def load_secrets(folder: Path) -> dict[str, str]:
    """Empty if they cannot be read. A submission then names each one that it lacks."""
    try:
        return dict(json.loads((folder / _NAME).read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def known_secrets(folder: Path, variables: Container[str] = ()) -> list[str]:
    """Those of a run and of this shell, longest first."""
    values = {
        *load_secrets(folder).values(),
        *(each for name, each in os.environ.items() if name in variables or is_secret(name, each)),
    }
    return sorted((each for each in values if len(each) >= SHORTEST_SECRET), key=len, reverse=True)
