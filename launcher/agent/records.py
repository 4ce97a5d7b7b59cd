"""Records: small files of KEY=VALUE lines, which count once their last line is `end`. See docs/records.md."""

import os
import stat
import time
from typing import Dict, Optional

from . import files

Fields = Dict[str, str]
SILENCE = 120  # seconds without a supervisor's heartbeat; NFS may show a new mtime a minute late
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


def newest_number(shard_records: str) -> int:
    """Of the shard's attempts. 0 if it has had none."""
    return max(files.numbers(shard_records), default=0)


def newest_attempt(shard_records: str) -> str:
    """Its folder, which does not exist if there was none."""
    return f"{shard_records}/{newest_number(shard_records)}"


def written_by(attempt: str, path: str, most_bytes: int) -> Optional[os.stat_result]:
    """None unless `path` is a readable file of at most that size, and no earlier attempt wrote it."""
    found, began = files.status(path), files.status(f"{attempt}/started")
    if not (found and began and found.st_mtime_ns >= began.st_mtime_ns):
        return None
    is_fit = stat.S_ISREG(found.st_mode) and found.st_size <= most_bytes and os.access(path, os.R_OK)
    return found if is_fit else None


def describe_exit(code: int) -> str:
    import signal

    try:
        return f"signal {signal.Signals(code - 128).name[3:]} (exit code {code})"
    except ValueError:
        return f"exit code {code}"
