"""A TCP relay on loopback that counts what it carries, and can drop its connections part of the way."""

import contextlib
import socket
import threading


class Relay:
    def __init__(self, port):
        self._server_port, self._limit = port, float("inf")
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets = []
        self.port, self.carried, self.drops = self._listener.getsockname()[1], 0, 0

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        _hang_up([self._listener, *self._sockets])

    def drop_after(self, size):
        """Once, when `size` more bytes have passed in either direction."""
        self._limit = self.carried + size

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                ends = (
                    self._listener.accept()[0],
                    socket.create_connection(("127.0.0.1", self._server_port)),
                )
                self._sockets += ends
                for source, sink in (ends, ends[::-1]):
                    sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._carry, args=(source, sink), daemon=True).start()

    def _carry(self, source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 18):
                self.carried += len(data)
                if self.carried > self._limit:
                    self._limit, self.drops = float("inf"), self.drops + 1
                    break
                sink.sendall(data)
        _hang_up([source, sink])


def _hang_up(sockets):
    for each in sockets:
        with contextlib.suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)
        each.close()
