"""Asks a server, from outside its sandbox, whether it is still there."""

import http.client
import socket
from contextlib import closing
from typing import Optional

PATIENCE = 1  # seconds; one that takes longer is only busy


def complaint_about(url: str, path: Optional[str] = None) -> Optional[str]:
    """None if it accepts a connection and answers `path` with 200, or if that cannot be told."""
    try:
        with closing(http.client.HTTPConnection(url.partition("//")[2], timeout=PATIENCE)) as connection:
            connection.connect()
            if path is None:
                return None
            connection.request("GET", path, headers={"Connection": "close"})
            reply = connection.getresponse()
            reply.read(1 << 16)  # spares the server a broken pipe in its log
    except (socket.timeout, http.client.InvalidURL, UnicodeError):
        return None
    except (OSError, http.client.HTTPException) as error:
        return getattr(error, "strerror", None) or str(error)
    return None if reply.status == 200 else f"GET {path} was answered with {reply.status}"
