"""Records: small files of KEY=VALUE lines, which count once their last line is `end`. See docs/records.md."""

import os
import time
from typing import Dict, Optional

from . import files

Fields = Dict[str, str]
HOST = os.environ.get("SLURMD_NODENAME") or os.uname().nodename  # Slurm knows a node only by its own name


def read_record(path: str) -> Optional[Fields]:
    """None if the record cannot be read, or has not reached its last line yet."""
    return parse_record(files.read(path))


def parse_record(data: bytes) -> Optional[Fields]:
    lines = data.decode(errors="replace").split("\n")
    if lines[-2:] != ["end", ""]:
        return None
    return {key: value for key, _, value in (line.partition("=") for line in lines[:-2])}


def field(path: str, key: str) -> str:
    return (read_record(path) or {}).get(key, "")


def record_bytes(**fields: object) -> bytes:
    lines = [f"{key}={'' if value is None else value}".replace("\n", " ") for key, value in fields.items()]
    return files.encode("\n".join([*lines, f"time={time.time():.6f}", "end", ""]))


def write_record(path: str, **fields: object) -> None:
    files.write(path, record_bytes(**fields))


def describe_exit(code: int) -> str:
    import signal

    try:
        return f"signal {signal.Signals(code - 128).name[3:]} (exit code {code})"
    except ValueError:
        return f"exit code {code}"
