"""Telling whose process made a connection, from Linux's tables and, as on macOS, with lsof."""

import shutil
import socket
from pathlib import Path

import pytest

from launcher.api.live import peers


@pytest.mark.parametrize("way", ["tables", "lsof"])
def test_a_connection_counts_only_while_this_user_holds_it(way, monkeypatch):
    if way == "lsof":
        if not shutil.which("lsof"):
            pytest.skip("needs lsof")
        monkeypatch.setattr(peers, "_TABLES", (Path("/nonexistent"),))
    with socket.create_server(("127.0.0.1", 0)) as server:
        client = socket.create_connection(server.getsockname())
        with server.accept()[0] as connection:
            assert peers.is_from_this_user(connection)
            client.close()  # it now shows as root's, whoever made it
            assert not peers.is_from_this_user(connection)
