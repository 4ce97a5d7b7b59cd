"""Copies a rank's output, with *** in place of each secret. Descriptor 3 brings them, each ended by NUL."""

import os
import re
import sys
from typing import List


def safe_length(data: bytes, secrets: List[bytes]) -> int:
    """What follows may be the start of a secret, so it has to wait for the next write."""
    cut = len(data)
    for secret in secrets:
        start = data.find(secret[:1], max(0, len(data) - len(secret) + 1))
        while start >= 0 and not secret.startswith(data[start:]):
            start = data.find(secret[:1], start + 1)
        if start >= 0:
            cut = min(cut, start)
    return cut


def main() -> None:
    with open(3, "rb") as file:
        secrets = sorted(filter(None, file.read().split(b"\0")), key=len, reverse=True)
    pattern, waiting = re.compile(b"|".join(map(re.escape, secrets))), b""
    for block in iter(lambda: os.read(0, 1 << 16), b""):
        data = waiting + block
        cut = safe_length(data, secrets)
        for match in pattern.finditer(data):  # never cut through a whole secret
            if match.start() < cut < match.end():
                cut = match.start()
        sys.stdout.buffer.write(pattern.sub(b"***", data[:cut]))
        sys.stdout.buffer.flush()
        waiting = data[cut:]
    sys.stdout.buffer.write(pattern.sub(b"***", waiting))


if __name__ == "__main__":
    main()
