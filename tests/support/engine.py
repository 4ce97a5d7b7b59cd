"""A relay in front of the test cluster's Docker engine, with one fault: `slow` or `restart`.

It holds back the first `create` until containers have been listed, or hangs up on the first removal.
"""

import contextlib
import os
import re
import socket
import socketserver
import threading


class FaultyEngine(socketserver.ThreadingUnixStreamServer):
    daemon_threads, block_on_close = True, False

    def __init__(self, path, fault):
        super().__init__(str(path), _Relay)
        self.fault = fault
        self.address, self.container = f"unix://{path}", None
        self.is_holding, self.has_listed, self.has_made = (threading.Event() for _ in range(3))
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()


class _Relay(socketserver.BaseRequestHandler):
    def handle(self):
        with socket.socket(socket.AF_UNIX) as engine, contextlib.suppress(OSError):
            engine.connect(os.environ["DOCKER_HOST"].removeprefix("unix://"))
            answers = threading.Thread(target=self._relay_answers, args=(engine,), daemon=True)
            answers.start()
            while data := self.request.recv(65536):
                if self.server.fault == "restart" and data.startswith(b"DELETE"):
                    self.server.fault = None
                    break
                if self.server.fault == "slow" and b"/containers/create" in data:
                    while not data.endswith(b"}") and (more := self.request.recv(65536)):
                        data += more
                    self.server.is_holding.set()
                    self.server.has_listed.wait(90)
                elif self.server.has_listed.is_set() and self.server.is_holding.is_set():
                    self.server.has_made.wait(90)  # however slow the engine is, a second look finds it
                engine.sendall(data)
            if self.server.is_holding.is_set():
                self.server.has_made.wait(90)  # or the engine would drop the request
            engine.shutdown(socket.SHUT_RDWR)

    def _relay_answers(self, engine):
        with contextlib.suppress(OSError):
            while data := engine.recv(65536):
                if data.rstrip().endswith(b"[]"):
                    self.server.has_listed.set()
                if made := re.search(rb'201 Created.*"Id":"(\w+)"', data, re.DOTALL):
                    self.server.container = made[1].decode()
                    self.server.has_made.set()
                self.request.sendall(data)
