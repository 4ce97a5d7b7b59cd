"""The balancer as a process, between real sockets."""

import collections
import contextlib
import hashlib
import http.client
import http.server
import os
import resource
import socket
import subprocess
import sys
import threading

import pytest

from tests.support.project import REPOSITORY, eventually
from tests.support.targets import require

PATIENCE = 120


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def chunk(self, data):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    def do_GET(self):
        name = self.server.name
        if self.path == "/silent":
            self.server.events.append("asked")
            self.rfile.read()
            self.server.events.append("hung up")
        elif self.path == "/socket":
            self.wfile.write(b"HTTP/1.1 101 Switching\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\r\n")
            self.wfile.write(self.rfile.readline().upper())
        elif self.path == "/old":
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + name)
        elif self.path != "/crash":
            self.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
            self.chunk(name + b"\n")
            if self.path == "/stream":
                self.server.finish.wait(PATIENCE)
            if self.path != "/cut":
                self.chunk(b"done")
                self.chunk(b"")
        self.close_connection = True

    def do_HEAD(self):
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\n")

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        while self.headers["Transfer-Encoding"] and (size := int(self.rfile.readline(), 16)):
            body += self.rfile.read(size + 2)[:-2]
        if self.headers["Transfer-Encoding"]:
            self.rfile.readline()
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))


class Server(http.server.ThreadingHTTPServer):
    request_queue_size = 1024


class Site:
    """Four replicas, and a balancer in front of them."""

    def __init__(self, folder, stack):
        self.folder, self.stack, self.finish, self.events = folder, stack, threading.Event(), []
        self.servers = [Server(("127.0.0.1", 0), Handler) for _ in range(4)]
        for number, server in enumerate(self.servers):
            server.name, server.finish, server.events = b"%d" % number, self.finish, self.events
            threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
            stack.callback(self.stop, number)
        stack.callback(self.finish.set)

    def stop(self, number):
        self.servers[number].shutdown()
        self.servers[number].server_close()

    def make_ready(self, *numbers):
        for number in numbers:
            port = self.servers[number].server_port
            (self.folder / f"llm.{number}.ready").write_text(f"url=http://127.0.0.1:{port}\nend\n")

    def start(self, ready=range(4), python=sys.executable, limit="-Sn 256", host="127.0.0.1"):
        self.make_ready(*ready)
        self.family = socket.AF_INET6 if ":" in host else socket.AF_INET
        # Bound but not listening, it keeps the port ours.
        holder = self.stack.enter_context(socket.socket(self.family))
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind((host, 0))
        self.address = holder.getsockname()[:2]
        records = [self.folder / f"llm.{number}.ready" for number in range(4)]
        script = REPOSITORY / "launcher/sandbox/rank/balancer.py"
        command = [
            "bash",
            "-c",
            f'ulimit {limit}; exec "$@"',
            "-",
            python,
            "-IS",
            script,
            *map(str, self.address),
        ]
        with open(self.folder / "log", "w") as log:
            self.process = self.stack.enter_context(subprocess.Popen([*command, *records], stderr=log))
        self.stack.callback(self.process.kill)
        eventually(self.is_listening, "the balancer")

    def is_listening(self):
        assert self.process.poll() is None, (self.folder / "log").read_text()
        with socket.socket(self.family) as probe:
            return probe.connect_ex(self.address) == 0

    def connect(self):
        connection = http.client.HTTPConnection(*self.address, timeout=PATIENCE)
        self.stack.callback(connection.close)
        return connection

    def raw(self, data):
        connection = self.stack.enter_context(socket.create_connection(self.address, PATIENCE))
        connection.sendall(data)
        return connection


def ask(connection, path="/", method="GET", body=None):
    connection.request(method, path, body)
    reply = connection.getresponse()
    return reply.status, reply.read()


@pytest.fixture
def site(tmp_path):
    (tmp_path / "log").touch()  # a test that skips starts no balancer
    with contextlib.ExitStack() as stack:
        yield Site(tmp_path, stack)
    assert "Traceback" not in (tmp_path / "log").read_text()


def test_ipv6_clients_reach_ipv6_and_ipv4_replicas(site):
    class Server6(Server):
        address_family = socket.AF_INET6

    try:
        server = site.stack.enter_context(Server6(("::1", 0), Handler))
    except OSError:
        pytest.skip("this machine has no IPv6")
    server.name = b"six"
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    site.stack.callback(server.shutdown)
    (site.folder / "llm.0.ready").write_text(f"url=http://[::1]:{server.server_port}\nend\n")
    site.start(ready=[1], host="::1")
    assert {ask(site.connect(), "/old")[1] for _ in range(4)} == {b"six", b"1"}


@pytest.fixture
def many_files():
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 2048), hard))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


def test_512_streams_at_once_are_spread_evenly_and_none_is_lost(many_files, site):
    site.start()
    connections = [site.connect() for _ in range(512)]
    for connection in connections:
        connection.request("GET", "/stream")
    replies = [connection.getresponse() for connection in connections]
    # No replica has finished a reply yet, so all 512 are open, and their first pieces came through.
    assert collections.Counter(reply.readline() for reply in replies) == {b"%d\n" % n: 128 for n in range(4)}
    site.finish.set()
    assert [reply.read() for reply in replies] == [b"done"] * 512


@pytest.mark.parametrize("is_old", [False, True], ids=["python", "python3.6"])
def test_one_connection_reaches_every_replica_with_bodies_of_every_kind(site, is_old):
    if is_old:
        require("python3.6")
    site.start(python=os.environ["LAUNCHER_TEST_OLD_PYTHON"] if is_old else sys.executable)
    connection = site.connect()
    assert [ask(connection)[1] for _ in range(4)] == [b"%d\ndone" % number for number in range(4)]
    first_socket, big = connection.sock, os.urandom(20 << 20)
    assert ask(connection, method="HEAD") == (200, b"")
    for body in (big, iter([big[:7], big[7:]])):  # an iterator is sent in chunks
        assert hashlib.sha1(ask(connection, "/", "POST", body)[1]).digest() == hashlib.sha1(big).digest()
    assert connection.sock is first_socket
    assert ask(connection, "/old")[1].isdigit()

    waiting = site.raw(
        b"POST / HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 2\r\nConnection: close\r\n\r\n"
    )
    with waiting.makefile("rb") as reply:
        assert reply.readline().startswith(b"HTTP/1.1 100")
        waiting.sendall(b"hi")
        assert reply.read().endswith(b"\r\n\r\nhi")
    upgraded = site.raw(b"GET /socket HTTP/1.1\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\nhello\n")
    with upgraded.makefile("rb") as reply:
        assert reply.read().endswith(b"Connection: upgrade\r\n\r\nHELLO\n")


def test_a_busy_replica_is_spared_until_its_client_hangs_up(site):
    site.start()
    silent = site.raw(b"GET /silent HTTP/1.1\r\n\r\n")
    eventually(lambda: site.events == ["asked"])
    connection = site.connect()
    assert {ask(connection)[1][:1] for _ in range(9)} == {b"1", b"2", b"3"}
    silent.close()
    eventually(lambda: site.events == ["asked", "hung up"])
    eventually(lambda: ask(connection)[1][:1] == b"0")


def test_replicas_that_are_not_ready_or_refuse_are_passed_over(site):
    site.start(ready=[])
    connection = site.connect()
    assert ask(connection) == (503, b"launcher: balancer: no replica is ready\n")
    site.make_ready(1, 2)
    assert {ask(connection)[1][:1] for _ in range(8)} == {b"1", b"2"}
    site.stop(1)
    assert {ask(connection) for _ in range(4)} == {(200, b"2\ndone")}


def test_a_broken_request_or_reply_is_never_a_success(site):
    site.start()
    status, reason = ask(site.connect(), "/crash")
    assert status == 502 and reason.endswith(b"gave no HTTP reply: it closed the connection\n")
    with pytest.raises((http.client.IncompleteRead, ConnectionResetError)):
        ask(site.connect(), "/cut")
    for request in (b"hello\r\n\r\n", b"POST / HTTP/1.1\r\nContent-Length: -1\r\n\r\n", b"x" * 100_000):
        assert site.raw(request).recv(12) == b"HTTP/1.1 400"
    assert ask(site.connect())[0] == 200


def test_clients_beyond_the_limit_of_open_files_wait_their_turn(site):
    site.start(limit="-n 64")
    connections = [site.connect() for _ in range(100)]
    for connection in connections:
        connection.request("GET", "/stream")
    site.finish.set()
    for connection in connections:
        assert connection.getresponse().read().endswith(b"done")
        connection.close()
