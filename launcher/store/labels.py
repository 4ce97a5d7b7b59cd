"""The stored labels of a run's results, and its pipeline as it was written."""

from typing import Any

import msgspec

from launcher.errors import InputError
from launcher.model.labels import Labels
from launcher.model.secrets import masked
from launcher.store.files import write_atomically
from launcher.store.paths import RunFolder
from launcher.store.runs import RunRecord, load_pipeline


def load_labels(run: RunRecord) -> Labels | None:
    """None for a run that has no variable, override or default gate, or is older than labels."""
    path = run.files.labels
    try:
        return msgspec.json.decode(path.read_bytes(), type=Labels)
    except FileNotFoundError:
        return None
    except (OSError, msgspec.DecodeError) as error:
        raise InputError(f"{path}: the settings of the run's results cannot be read ({error})") from None


def save_written(folder: RunFolder, text: str) -> None:
    """Only for its owner, as a file or an override may hold a credential."""
    write_atomically(folder.written, text.encode(), private=True)


def load_written(run: RunRecord) -> str | None:
    try:
        return run.folder.written.read_text() or None
    except OSError:
        return None


def note_and_overrides(run: RunRecord) -> dict[str, Any]:
    """For people. Of a run from an earlier release, the overrides that its labels show."""
    typed = [text for each in run.submissions for text in each.overrides or ()]
    if run.submissions[0].overrides is not None:
        return {"note": run.note, "overrides": typed}
    try:
        pipeline, feeds = load_pipeline(run), (load_labels(run) or Labels()).feeds
    except InputError:  # its state is known without them
        return {"note": None, "overrides": typed}
    values = {
        name: value
        for name, value in pipeline.global_vars.items()
        if f"global_vars.{name}" in feeds.overridden
    }
    values |= {
        f"{task}.{key}": text for task, feed in feeds.tasks.items() for key, text in feed.overrides.items()
    }
    older = (masked(f"{key}={value}") for key, value in values.items())
    return {"note": pipeline.note, "overrides": list(dict.fromkeys([*older, *typed]))}
