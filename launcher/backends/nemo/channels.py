"""Sends a node its secrets and then its orders. It replaces standard input, which nemo-run jobs lack."""

import contextlib
import os
import threading
from pathlib import Path

HEARTBEAT = 2  # seconds; after a long silence, nemo/node.sh assumes that the supervisor died


class PipeChannel:
    """A named pipe. Secrets are not written to disk, and the node notices at once if the supervisor dies."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / "orders"
        os.mkfifo(self._path, 0o600)
        reader = os.open(self._path, os.O_RDONLY | os.O_NONBLOCK)  # without one, the next line would block
        self._pipe = self._path.open("wb")
        os.close(reader)

    def send(self, data: bytes) -> None:
        """Call it only once the node has started, because the pipe has no reader until then."""
        with contextlib.suppress(OSError, ValueError):
            self._pipe.write(data)
            self._pipe.flush()

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._pipe.close()
        self._path.unlink(missing_ok=True)


class FileChannel:
    """Files in the shared job folder. The node deletes the secrets file as soon as it has read it."""

    def __init__(self, folder: Path, private: Path) -> None:
        self._orders, self._private = folder / "orders", private
        self._orders.touch()
        self._has_sent_secrets = False
        self._closed = threading.Event()
        self._lock = threading.Lock()
        threading.Thread(target=self._beat, daemon=True).start()

    def send(self, data: bytes) -> None:
        with self._lock:
            if self._closed.is_set():
                return
            if not self._has_sent_secrets:
                self._private.parent.mkdir(mode=0o700, exist_ok=True)
                with open(os.open(self._private, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
                    file.write(data)
                self._has_sent_secrets, data = True, b"begin\n"
            self._append(data)

    def _beat(self) -> None:
        while not self._closed.wait(HEARTBEAT):
            with self._lock, contextlib.suppress(OSError):  # the task itself reports a full disk
                self._append(b"\n")

    def _append(self, data: bytes) -> None:
        with open(self._orders, "ab") as orders:
            orders.write(data)

    def close(self) -> None:
        with self._lock:
            self._closed.set()
            self._private.unlink(missing_ok=True)
