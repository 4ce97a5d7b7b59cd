"""Connects this process's terminal, or its pipes, to a container."""

import contextlib
import os
import signal
import socket
import sys
import termios
import threading
import tty
from collections.abc import Callable, Iterator
from typing import Any

from docker.utils.socket import STDERR, frames_iter

from launcher.runtimes.docker.engine import ENGINE_ERRORS


def relay_streams(connection: Any, is_terminal: bool, set_size: Callable[..., None]) -> None:
    """Copies input and output until the container's output ends."""
    threading.Thread(
        target=_relay_input, args=(getattr(connection, "_sock", connection),), daemon=True
    ).start()
    with _raw_terminal(set_size) if is_terminal else contextlib.nullcontext():
        for stream, data in frames_iter(connection, is_terminal):
            output = sys.stderr if stream == STDERR else sys.stdout
            output.buffer.write(data)
            output.flush()


def _relay_input(connection: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while data := os.read(0, 1 << 16):
            connection.sendall(data)
        connection.shutdown(socket.SHUT_WR)


@contextlib.contextmanager
def _raw_terminal(set_size: Callable[..., None]) -> Iterator[None]:
    def resize(*_: object) -> None:
        with contextlib.suppress(*ENGINE_ERRORS):
            columns, lines = os.get_terminal_size(0)
            set_size(height=lines, width=columns)

    settings = termios.tcgetattr(0)
    handler = signal.signal(signal.SIGWINCH, resize)
    tty.setraw(0, termios.TCSANOW)
    try:
        resize()
        yield
    finally:
        termios.tcsetattr(0, termios.TCSADRAIN, settings)
        signal.signal(signal.SIGWINCH, handler)
