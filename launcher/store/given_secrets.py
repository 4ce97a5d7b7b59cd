"""The secrets that were written out in a pipeline, a profile or an override.

`resume` cannot ask the shell for them, so they stay in the run's folder on this machine, for its owner alone.
"""

import json
import os
import re
from collections.abc import Callable, Container
from functools import cache
from pathlib import Path
from typing import Any

from launcher.agent.specs import SHORTEST_SECRET, SHORTEST_TOKEN
from launcher.model.secrets import MASK, hidden, is_credential, is_secret
from launcher.store.files import write_atomically

_NAME = "given-secrets.json"
_KEY = r"(?a)(?=.*[A-Za-z])[\w.+/=-]+"
Known = Callable[[], list[str]]
_MAY_HOLD = (str, dict, list)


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


def secrets_on_demand(folder: Path) -> Known:
    return cache(lambda: known_secrets(folder))


def without_credentials(metrics: dict[str, Any], known: Known) -> dict[str, Any]:
    """A task masks only its own, and only at its end. It may report the settings of what it scored."""

    def shown(name: str, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: shown(key, each) if type(each) in _MAY_HOLD else each for key, each in value.items()}
        if isinstance(value, list):
            return [shown(name, each) if type(each) in _MAY_HOLD else each for each in value]
        if len(value) < SHORTEST_TOKEN:
            return value
        is_key = is_credential(name) and re.fullmatch(_KEY, value) and is_secret(name, value)
        return MASK if is_key else hidden(value, known())

    return dict(shown("", metrics))
