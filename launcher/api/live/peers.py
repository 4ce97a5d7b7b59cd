"""Whose process is at the other end of a connection on this machine's loopback."""

import os
import socket
import subprocess
import sys
from pathlib import Path

_TABLES = (Path("/proc/net/tcp"), Path("/proc/net/tcp6"))


def is_from_this_user(connection: socket.socket) -> bool:
    """Root counts too: it could enter the job anyway, and relays Windows' connections to WSL."""
    peer, own = connection.getpeername(), connection.getsockname()
    return (_ask_kernel if _TABLES[0].exists() else _ask_lsof)(peer, own)


def _ask_kernel(peer: tuple[str, int], own: tuple[str, int]) -> bool:
    ends = [
        f"{int.from_bytes(socket.inet_aton(host), sys.byteorder):08X}:{port:04X}"
        for host, port in (peer, own)
    ]
    mapped = "0" * 16 + f"{int.from_bytes(bytes([0, 0, 255, 255]), sys.byteorder):08X}"  # ::ffff:127.0.0.1
    for table in filter(Path.exists, _TABLES):
        for fields in map(str.split, table.read_text().splitlines()):
            # A socket that its process has closed has no inode, and shows as root's.
            if [each.removeprefix(mapped) for each in fields[1:3]] == ends and fields[9] != "0":
                return int(fields[7]) in (os.getuid(), 0)
    return False


def _ask_lsof(peer: tuple[str, int], own: tuple[str, int]) -> bool:
    command = ["lsof", "-nPw", "-a", f"-u{os.getuid()}", f"-iTCP:{peer[1]}", "-Fn"]
    listed = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
    return f"n{peer[0]}:{peer[1]}->{own[0]}:{own[1]}" in listed.stdout.splitlines()
