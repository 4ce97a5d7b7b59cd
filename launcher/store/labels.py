"""The stored labels of a run's results, and its pipeline as it was written."""

import msgspec

from launcher.errors import InputError
from launcher.model.labels import Labels
from launcher.store.files import write_atomically
from launcher.store.paths import RunFolder
from launcher.store.runs import RunRecord


def load_labels(run: RunRecord) -> Labels | None:
    """None for a run that has no variable, override or default gate, or is older than labels."""
    path = run.folder.submission(run.latest.number).labels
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
        return run.folder.written.read_text()
    except OSError:
        return None
