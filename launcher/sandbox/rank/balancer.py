"""The HTTP balancer of a service with `balance: true`. It runs beside the first replica.

    balancer.py ADDRESS PORT READY_RECORD...

ADDRESS may be a name, and it then listens on each of its addresses. An empty one stands for all.
Each request goes to the replica with the fewest open requests, on a connection of its own. So no
request meets a connection that the server has just closed, and none is ever sent twice.
"""

import asyncio
import contextlib
import errno
import os
import resource
import socket
import struct
import sys
from asyncio import StreamReader, StreamWriter
from typing import Callable, List, Optional, Tuple

BLOCK = 1 << 16  # also the longest head of a request or reply
CHUNKED, UNTIL_CLOSED = -1, -2  # in place of a body's length
BROKEN = (OSError, EOFError, ValueError, asyncio.LimitOverrunError)


class Head:
    """The first line and the headers of a request or reply."""

    def __init__(self, data: bytes) -> None:
        first, *self.lines = data.strip(b"\r\n").split(b"\r\n")
        self.words = first.split(b" ", 2)
        if not all(b":" in line for line in self.lines):
            raise ValueError("a header line has no colon")
        fields = (line.lower().split(b":", 1) for line in self.lines)
        self.fields = [(name, value.strip()) for name, value in fields]

    def values(self, wanted: bytes) -> List[bytes]:
        return [each.strip() for name, value in self.fields if name == wanted for each in value.split(b",")]

    def body_length(self, default: int) -> int:
        codings, lengths = self.values(b"transfer-encoding"), set(self.values(b"content-length"))
        if codings[-1:] == [b"chunked"] and not lengths:
            return CHUNKED
        if codings or len(lengths) > 1 or not all(length.isdigit() for length in lengths):
            raise ValueError("the length of the body is unclear")
        return int(lengths.pop()) if lengths else default

    def passed_on(self, connection: bytes) -> bytes:
        names = (name for name, _ in self.fields)
        lines = [line for line, name in zip(self.lines, names) if name not in (b"connection", b"keep-alive")]
        return b"\r\n".join([b" ".join(self.words), *lines, b"Connection: " + connection, b"", b""])


async def read_head(reader: StreamReader) -> Head:
    return Head(await reader.readuntil(b"\r\n\r\n"))


async def copy_body(reader: StreamReader, writer: StreamWriter, length: int) -> None:
    """Forwards data as it arrives, and reads no faster than the receiver accepts it."""
    if length == CHUNKED:
        await copy_chunks(reader, writer)
        return
    while length:
        data = await reader.read(BLOCK if length == UNTIL_CLOSED else min(length, BLOCK))
        if not data and length == UNTIL_CLOSED:
            return
        if not data:
            raise EOFError("the body was cut short")
        writer.write(data)
        await writer.drain()
        if length != UNTIL_CLOSED:
            length -= len(data)


async def copy_chunks(reader: StreamReader, writer: StreamWriter) -> None:
    while True:
        line = await reader.readuntil(b"\n")
        size = int(line.partition(b";")[0], 16)
        if size <= 0:
            break
        start = min(size + 2, BLOCK)  # a small chunk takes one write
        writer.write(line + await reader.readexactly(start))
        await writer.drain()
        await copy_body(reader, writer, size + 2 - start)
    while line.strip():  # the last chunk, and trailers
        writer.write(line)
        await writer.drain()
        line = await reader.readuntil(b"\n")
    writer.write(line)


class Replica:
    def __init__(self, record: str) -> None:
        self.record, self.name = record, os.path.basename(record)[: -len(".ready")]
        self.addresses: List[Tuple[str, int]] = []
        self.open = self.total = 0

    def is_ready(self) -> bool:
        if not self.addresses:
            folder, name = os.path.split(self.record)
            # List the folder, because NFS caches "no such file" for a direct lookup for many seconds.
            if name in os.listdir(folder):
                with open(self.record) as file:
                    host, port = file.readline().strip()[len("url=http://") :].rsplit(":", 1)
                found = socket.getaddrinfo(host.strip("[]"), int(port), type=socket.SOCK_STREAM)
                self.addresses = [(str(each[4][0]), int(port)) for each in found]
        return bool(self.addresses)

    async def connect(self) -> Tuple[StreamReader, StreamWriter]:
        """A server may listen on only IPv4 or IPv6. The address that answers comes first next time."""
        *others, last = self.addresses
        for address in others:
            with contextlib.suppress(OSError):
                return await self._connect_to(address)
        return await self._connect_to(last)

    async def _connect_to(self, address: Tuple[str, int]) -> Tuple[StreamReader, StreamWriter]:
        streams = await asyncio.open_connection(*address, limit=BLOCK)
        self.addresses.sort(key=lambda each: each != address)
        return streams


class Client(asyncio.StreamReaderProtocol):
    """Reports a client that hangs up, so that its replica stops generating a reply that nobody reads."""

    on_hang_up: Callable[[], object]

    def eof_received(self) -> bool:
        self.on_hang_up()
        return True

    def connection_lost(self, error: Optional[Exception]) -> None:
        self.on_hang_up()
        super().connection_lost(error)


class Balancer:
    def __init__(self, records: List[str], most_clients: int) -> None:
        self.replicas = [Replica(record) for record in records]
        self.room = asyncio.Semaphore(most_clients)
        self.tasks: set[asyncio.Future[None]] = set()  # the event loop holds only weak references

    async def accept(self, listener: socket.socket) -> None:
        while True:
            try:
                connection, _ = await asyncio.get_event_loop().sock_accept(listener)
            except OSError:  # the client has gone, or the node is short of memory or files
                await asyncio.sleep(0.01)
                continue
            await self.room.acquire()  # further clients wait in the kernel's queue
            task = asyncio.ensure_future(self.serve(connection))
            self.tasks.add(task)
            task.add_done_callback(self.tasks.discard)

    async def serve(self, connection: socket.socket) -> None:
        loop, reader, ended = asyncio.get_event_loop(), StreamReader(BLOCK), asyncio.Event()
        client = Client(reader)
        client.on_hang_up = ended.set
        try:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            transport, _ = await loop.connect_accepted_socket(lambda: client, connection)
            transport.set_write_buffer_limits(0)  # drain() then returns only when all is sent
            talk = asyncio.ensure_future(self.talk(reader, StreamWriter(transport, client, reader, loop)))
            talk.add_done_callback(lambda _: ended.set())
            await ended.wait()
            talk.cancel()
            await asyncio.wait([talk])
            transport.abort()
        except OSError:
            connection.close()
        finally:
            self.room.release()

    async def talk(self, reader: StreamReader, writer: StreamWriter) -> None:
        try:
            while await self.answer(reader, writer):
                await writer.drain()
            # Closing with unread input would reset the connection, and the client could lose the reply.
            await writer.drain()
            writer.write_eof()
            await asyncio.wait_for(discard(reader), 30)
        except (*BROKEN, asyncio.TimeoutError):
            # Close with a TCP reset, so that the client cannot mistake a truncated reply for a complete one.
            with contextlib.suppress(OSError):
                no_linger = struct.pack("ii", 1, 0)
                writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, no_linger)

    async def answer(self, reader: StreamReader, writer: StreamWriter) -> bool:
        """Serves one request, and returns whether the connection stays open."""
        try:
            request = await read_head(reader)
            length = request.body_length(0)
            if len(request.words) != 3 or not request.words[2].startswith(b"HTTP/1."):
                raise ValueError("it is not HTTP/1")
        except (ValueError, asyncio.LimitOverrunError) as error:
            return refuse(writer, "400 Bad Request", f"cannot read the request: {error}")
        problem = "no replica is ready"
        for replica in sorted(self.replicas, key=lambda each: (each.open, each.total)):
            replica.open += 1
            replica.total += 1
            try:
                try:
                    if not replica.is_ready():
                        continue
                    server = await replica.connect()
                except OSError as error:  # nothing was sent, so another replica can take the request
                    problem = f"no replica accepts a connection; {replica.name}: {error}"
                    continue
                return await self.relay(request, length, (reader, writer), server, replica.name)
            finally:
                replica.open -= 1
        return refuse(writer, "503 Service Unavailable", problem)

    async def relay(
        self,
        request: Head,
        length: int,
        client: Tuple[StreamReader, StreamWriter],
        server: Tuple[StreamReader, StreamWriter],
        name: str,
    ) -> bool:
        (from_client, to_client), (from_server, to_server) = client, server
        wishes = request.values(b"connection")
        to_server.write(request.passed_on(b"upgrade" if b"upgrade" in wishes else b"close"))
        # Upload while reading the reply: a server may answer early, with 100 Continue or an error.
        upload = asyncio.ensure_future(send_body(from_client, to_server, length))
        try:
            try:
                reply = await read_head(from_server)
                while reply.words[1].startswith(b"1") and reply.words[1] != b"101":
                    to_client.write(reply.passed_on(b"keep-alive"))
                    reply = await read_head(from_server)
                is_empty = request.words[0] == b"HEAD" or reply.words[1] in (b"204", b"304")
                size = 0 if is_empty else reply.body_length(UNTIL_CLOSED)
            except EOFError:
                return refuse(
                    to_client, "502 Bad Gateway", f"{name} gave no HTTP reply: it closed the connection"
                )
            except (*BROKEN, IndexError) as error:
                return refuse(to_client, "502 Bad Gateway", f"{name} gave no HTTP reply: {error}")
            stays = request.words[2] == b"HTTP/1.1" and b"close" not in wishes and size != UNTIL_CLOSED
            # At the client limit, close after the reply, or an idle connection would block a waiting client.
            stays = stays and upload.done() and upload.result() and not self.room.locked()
            connection = b"keep-alive" if stays else b"close"
            if reply.words[1] == b"101":  # a WebSocket
                await upload
                upload = asyncio.ensure_future(send_body(from_client, to_server, UNTIL_CLOSED))
                connection = b"upgrade"
            reply.words[0] = b"HTTP/1.1"
            to_client.write(reply.passed_on(connection))
            await copy_body(from_server, to_client, size)
            return stays
        finally:
            to_server.transport.abort()
            if upload.cancel():
                await asyncio.wait([upload])


async def send_body(reader: StreamReader, writer: StreamWriter, length: int) -> bool:
    try:
        await copy_body(reader, writer, length)
    except BROKEN:
        with contextlib.suppress(OSError):
            writer.write_eof()  # or the server would wait for the rest
        return False
    return True


async def discard(reader: StreamReader) -> None:
    while await reader.read(BLOCK):
        pass


def refuse(writer: StreamWriter, status: str, reason: str) -> bool:
    text = f"launcher: balancer: {reason}\n".encode(errors="replace")
    os.write(2, text)
    head = (
        f"HTTP/1.1 {status}\r\nContent-Type: text/plain\r\nContent-Length: {len(text)}\r\nConnection: close"
    )
    writer.write(head.encode() + b"\r\n\r\n" + text)
    return False


def raise_file_limit() -> int:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in (hard, 10240):  # macOS refuses its own hard limit
        with contextlib.suppress(OSError, ValueError):
            if wanted > soft:
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
                return wanted
    return soft


def listen(address: str, port: int) -> List[socket.socket]:
    found = socket.getaddrinfo(address or None, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)
    listeners, problem = [], OSError()
    for family, place in {(each[0], each[4]) for each in found}:
        try:
            listener = socket.socket(family)
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            if family == socket.AF_INET6:
                listener.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 1)
            listener.bind(place)
        except OSError as error:  # the node may have only one of the two protocols
            if error.errno == errno.EADDRINUSE:
                raise
            problem = error
            continue
        listeners.append(listener)
    if not listeners:
        raise problem
    for listener in listeners:
        listener.listen(65535)
        listener.setblocking(False)
    return listeners


async def balance(address: str, port: str, *records: str) -> None:
    listeners = listen(address, int(port))
    # Each client has a socket, and another to its replica.
    balancer = Balancer(list(records), (raise_file_limit() - 30) // 2 - len(listeners))
    await asyncio.gather(*map(balancer.accept, listeners))


if __name__ == "__main__":
    asyncio.new_event_loop().run_until_complete(balance(*sys.argv[1:]))
