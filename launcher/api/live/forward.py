"""A port of a running rank on this machine's loopback. Each connection gets a relay inside the sandbox."""

import os
import socket
import socketserver
import subprocess
import threading
from contextlib import suppress
from typing import Any

from launcher.api.live.enter import Door
from launcher.api.live.peers import is_from_this_user
from launcher.errors import InputError, Notify, TargetError
from launcher.store.attempts import step_folder
from launcher.store.files import read_fields

CHUNK = 1 << 16


class Forwarder(socketserver.ThreadingTCPServer):
    """Call `serve_forever()`, and use it in a `with` block so that its relays end with it."""

    daemon_threads = allow_reuse_address = True
    request_queue_size = 128

    def __init__(self, door: Door, remote_port: int | None, port: int, notify: Notify) -> None:
        """Without `remote_port`, it is the port of the service behind `door`."""
        if remote_port is None:
            folder = step_folder(door.place.attempt.path, door.place.step)
            remote_port = int((read_fields(folder / "port") or {}).get("port", 0))
        if not 0 < remote_port < 65536:
            raise InputError(
                f"{remote_port} is not a port; give a number from 1 to 65535, or a service's name"
            )
        self.door, self.remote_port, self._notify = door, remote_port, notify
        addresses = read_fields(door.place.attempt.path / "addresses") or {}
        self.node_address = addresses.get(door.place.fields.get("host", ""), "")
        self.relays: set[subprocess.Popen[bytes]] = set()
        try:
            super().__init__(("127.0.0.1", port), _Connection)
        except OSError as error:
            raise TargetError(
                f"port {port} cannot be used ({error.strerror}); choose another, or leave it out"
            ) from None

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.server_address[1]}"

    def verify_request(self, request: Any, client_address: Any) -> bool:
        """Every user of a login node can connect to its loopback."""
        try:
            if is_from_this_user(request):
                return True
            self._notify("refused a connection from another user")
        except OSError as error:
            self._notify(f"refused a connection, because its user cannot be told: {error}")
        return False

    def server_close(self) -> None:
        super().server_close()
        for relay in list(self.relays):  # inside, each ends soon after its input does
            relay.terminate()


class _Connection(socketserver.BaseRequestHandler):
    server: Forwarder
    request: socket.socket

    def handle(self) -> None:
        door = self.server.door
        words = ["relay", str(self.server.remote_port), self.server.node_address]
        command = door.command_line(os.urandom(6).hex(), words)
        with subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            env=door.backend.transport.environment,
        ) as relay:
            assert relay.stdout
            self.server.relays.add(relay)
            sender = threading.Thread(target=self._send, args=(relay,), daemon=True)
            sender.start()
            with suppress(OSError):
                while (line := relay.stdout.readline()) and not line.endswith(b"launcher-relay\n"):
                    pass  # a login shell's banner
                while data := relay.stdout.read(CHUNK):
                    self.request.sendall(data)
            with suppress(OSError):
                self.request.shutdown(socket.SHUT_RDWR)
            relay.stdout.close()
            sender.join()
        self.server.relays.discard(relay)

    def _send(self, relay: "subprocess.Popen[bytes]") -> None:
        assert relay.stdin
        with suppress(OSError), open(relay.stdin.fileno(), "wb", closefd=False) as pipe:
            while data := self.request.recv(CHUNK):
                pipe.write(data)
                pipe.flush()
        relay.stdin.close()
