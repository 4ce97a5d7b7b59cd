"""The ends of a remote run's logs, for `logs --tail`, which must not download them whole."""

import base64
from pathlib import Path

from launcher.agent.login.live import read_log_ends
from launcher.store.attempts import Attempt
from launcher.store.paths import RunFolder
from launcher.store.runs import RunRecord
from launcher.transport.base import Transport

ALL_LINES = 1 << 30


class LogEnds:
    """Keeps them in `folder` as sparse files, so that each byte has the offset that it has on the cluster."""

    def __init__(self, run: RunRecord, transport: Transport, folder: Path, lines: int) -> None:
        self._local, self._remote = run.folder.records, RunFolder(run.job_folder).records
        self._transport, self._folder = transport, folder
        self._lines = lines
        self._sizes: dict[str, int] = {}

    def folder_of(self, attempt: Attempt) -> Path:
        return self._folder / attempt.path.relative_to(self._local)

    def fetch(self, attempts: list[Attempt]) -> None:
        folders = [str(self._remote / each.path.relative_to(self._local)) for each in attempts]
        ends = self._transport.ask(read_log_ends, folders, self._sizes, self._lines) if folders else {}
        for path, (offset, data) in ends.items():
            copy = self._folder / Path(path).relative_to(self._remote)
            copy.parent.mkdir(parents=True, exist_ok=True)
            with open(copy, "r+b" if path in self._sizes else "wb") as file:
                file.seek(offset)
                file.write(base64.b64decode(data))
                self._sizes[path] = file.tell()
        self._lines = ALL_LINES  # of a log that appears from now on
