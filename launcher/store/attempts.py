"""Reading what an attempt left in its folder. The agent and the ranks write it."""

import json
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec import Struct

from launcher.agent import files
from launcher.agent.specs import COMMAND, MAX_METRICS_BYTES, PRUNED, REWROTE
from launcher.model.states import Cause
from launcher.store.files import read_fields
from launcher.store.given_secrets import Known, without_credentials

IMPORT = "import "
_LONG_TEXT = rb'[:,[]\s*"[^"]{12,}+(?!"\s*:)|\\"'  # in JSON, and not a key
DEEPEST_METRIC = 100  # levels of nesting; JSON encoders fail on much deeper ones


class Failure(Struct, frozen=True, kw_only=True):
    cause: Cause
    reason: str
    phase: str = "command"
    exit_code: int | None = None
    step: str | None = None
    rank: int | None = None
    node: int | None = None
    host: str | None = None
    time: float | None = None
    server: str | None = None  # if `step` is a shared service's: the path to its attempt, from this one


class Attempt(Struct, frozen=True, kw_only=True):
    """`next` says what was to follow a failure: retry, continue, requeue, restart, or nothing.

    `submission` is 0 if the disk was too full to record it.
    """

    path: Path
    number: int
    submission: int
    restart: int
    host: str
    started: float
    job: str = ""  # on Slurm, its id
    gpus: int | None = None  # on all its nodes
    ended: float | None = None
    succeeded: bool = False
    is_pruned: bool = False
    next: str = ""
    failure: Failure | None = None
    disk_was_full: bool = False
    site_fault: str = ""  # the log line that shows why a node or runtime could not start the attempt
    site_host: str = ""
    requeue_refusal: str | None = None
    code_files: int = 0  # that it left in its working folder, which is in `code_folder`
    code_folder: str = ""
    is_waiting: bool = False  # for room in a shared allocation


def latest_attempt(shard_folder: Path) -> Attempt | None:
    for number in reversed(files.numbers(shard_folder)):
        if attempt := read_attempt(shard_folder / str(number)):
            return attempt
    return None


def pruned_shards(task_records: Path) -> set[int]:
    """Those that have a marker. One may have ended before it saw that."""
    pairs = (name.partition("-") for name in files.names(task_records))
    return {int(number) for word, _, number in pairs if word == PRUNED and number.isdecimal()}


def all_attempts(shard_folder: Path) -> list[Attempt]:
    found = (read_attempt(shard_folder / str(number)) for number in files.numbers(shard_folder))
    return [attempt for attempt in found if attempt]


def read_attempt(path: Path) -> Attempt | None:
    names = files.names(path)

    def read(name: str) -> dict[str, str]:
        return (name in names and read_fields(f"{path}/{name}")) or {}

    started = read("started")
    disk_was_full = "disk-full" in names
    if not started:
        if not disk_was_full:
            return None
        started = {"time": str(os.path.getmtime(f"{path}/disk-full"))}
    result = read("result")
    started |= read("placed")  # waiting for room in an allocation does not count as running
    succeeded = result.get("state") == "succeeded"
    failure = _parse_failure(fields, result) if not succeeded and (fields := read("failure")) else None
    if not succeeded and failure is None and not disk_was_full:
        result = {}  # the failure record is not visible yet
    return Attempt(
        path=path,
        number=int(path.name),
        submission=_integer(started.get("submission")) or 0,
        restart=_integer(started.get("restart")) or 0,
        host=started.get("host", ""),
        job=started.get("job", ""),
        gpus=_integer(started.get("gpus")),
        started=_seconds(started.get("time")) or 0.0,
        ended=_seconds(result.get("time")),
        succeeded=succeeded,
        is_pruned=result.get("state") == PRUNED,
        next=result.get("next", ""),
        failure=failure,
        disk_was_full=disk_was_full,
        is_waiting="waiting" in names and "placed" not in names,
        code_files=_integer(result.get("code_files")) or 0,
        code_folder=result.get("code_folder", ""),
        site_fault=result.get("site_fault", ""),
        site_host=result.get("site_host", ""),
        requeue_refusal=read("not-requeued").get("reason"),
    )


def _parse_failure(fields: dict[str, str], result: dict[str, str]) -> Failure:
    if result.get("state") == "cancelled":  # whatever a rank recorded is only an effect of the cancel
        fields = {"cause": Cause.CANCEL, "reason": "cancelled", "time": fields.get("time", "")}
    exit_code = _integer(fields.get("exit_code"))
    if exit_code is None and result:  # it was stopped, which is never a success
        exit_code = _integer(result.get("exit_code")) or 143
    return Failure(
        cause=Cause(fields.get("cause", Cause.LAUNCH)),
        reason=fields.get("reason", ""),
        phase=fields.get("phase", "command"),
        exit_code=exit_code,
        step=fields.get("step"),
        rank=_integer(fields.get("rank")),
        node=_integer(fields.get("node")),
        host=fields.get("host"),
        time=_seconds(fields.get("time")),
        server=fields.get("server"),
    )


def step_folder(attempt: Path, step: str | None) -> Path:
    return attempt if step in (None, COMMAND) else attempt / "services" / str(step)


def read_launch_log(attempt: Attempt) -> str:
    """The end of what srun or the runtime printed for the step that failed. Empty until there is a result."""
    if attempt.failure is None or attempt.ended is None:
        return ""
    return files.text(failed_step_folder(attempt, attempt.failure) / "launch.log", 65536)


def failed_step_folder(attempt: Attempt, failure: Failure) -> Path:
    return step_folder(Path(os.path.normpath(attempt.path / (failure.server or ""))), failure.step)


def read_metrics(attempt: Attempt, known: Known) -> dict[str, Any]:
    data = b"" if _is_too_large(attempt) else files.read(f"{attempt.path}/metrics.json")
    return shown_metrics(data, known)


def shown_metrics(data: bytes, known: Known) -> dict[str, Any]:
    has_text = re.search(_LONG_TEXT, data)  # most have only numbers, and some a great many
    return without_credentials(parse_metrics(data), known) if has_text else parse_metrics(data)


def read_params(attempt: Attempt) -> dict[str, Any]:
    path = f"{attempt.path}/params.json"
    return parse_metrics(files.read(path)) if os.access(path, os.R_OK) else {}


def read_named_files(attempt: Attempt) -> dict[str, str]:
    """A hash for each file outside the run that its task names."""
    return parse_metrics(files.read(attempt.path / "named.json"))


def read_written_files(attempt: Attempt) -> set[str]:
    return set(parse_metrics(files.read(attempt.path / "wrote.json")))


def read_rewritten_files(attempt: Attempt) -> dict[str, list[int]]:
    return parse_metrics(files.read(attempt.path / REWROTE))


def _is_too_large(attempt: Attempt) -> bool:
    """Read, a file can take thirty times its size in memory."""
    with suppress(OSError):
        return os.path.getsize(f"{attempt.path}/metrics.json") > MAX_METRICS_BYTES
    return False


def unread_metrics(attempt: Attempt) -> str | None:
    """Why it has no metrics to show."""
    if _is_too_large(attempt):
        limit = f"the limit of {MAX_METRICS_BYTES >> 20} MiB"
        return f"metrics.json is over {limit}, so it is not shown; keep bulk data in another file"
    data = files.read(f"{attempt.path}/metrics.json")
    return "metrics.json is not one JSON object" if data and not isinstance(_parse_json(data), dict) else None


def parse_metrics(data: bytes) -> dict[str, Any]:
    metrics = _parse_json(data)
    return metrics if isinstance(metrics, dict) else {}


def read_gates(attempt: Attempt) -> list[dict[str, Any]]:
    gates = _parse_json(files.read(f"{attempt.path}/gates.json"))
    return gates if isinstance(gates, list) else []


def read_packages(attempt: Attempt, step: str | None = None) -> list[str]:
    return files.text(step_folder(attempt.path, step) / "packages.txt", 1 << 20).split()


def read_imports(attempt: Attempt) -> dict[str, str]:
    """With no container: the version or hash of each module from outside the run, as `import NAME`."""
    found: dict[str, list[str]] = {}  # a task may run several Pythons
    for line in sorted(set(files.text(attempt.path / "imports", 1 << 20).splitlines())):
        name, _, version = line.partition("\t")
        found.setdefault(IMPORT + name, []).append(version)
    return {name: ", ".join(versions) for name, versions in found.items()}


def read_commits(step: Path) -> dict[str, str] | None:
    """Of the packages that came from git. An earlier release did not record them."""
    commits = _parse_json(files.read(step / "commits.json"))
    return commits if isinstance(commits, dict) else None


def read_hosts(attempt: Attempt) -> list[str]:
    """The hosts that reached the barrier. A one-node attempt may have none, and uses its start host."""
    barrier = attempt.path / "barrier"
    names = files.names(barrier)
    markers = [barrier / name for name in sorted(names) if ".node-" in name and not name.startswith(".")]
    hosts = [fields["host"] for fields in map(read_fields, markers) if fields and "host" in fields]
    return list(dict.fromkeys(hosts)) or ([attempt.host] if attempt.host else [])


def service_steps(attempt: Attempt) -> list[str]:
    """NAME.REPLICA for each replica of each service."""
    names = files.names(attempt.path / "services")
    return sorted(name for name in names if name.partition(".")[2].isdecimal())


def read_services(attempt: Attempt) -> list[dict[str, Any]]:
    """A `url` is None until that replica is ready."""
    folder = attempt.path / "services"
    steps = (step.partition(".") for step in service_steps(attempt))
    return [
        {
            "name": name,
            "replica": replica,
            "url": (read_fields(folder / f"{name}.{replica}.ready") or {}).get("url"),
        }
        for name, replica in sorted((name, int(replica)) for name, _, replica in steps)
    ]


def _parse_json(data: bytes) -> Any:
    """Turns NaN and infinities into None, and lone surrogates into `?`, so the result is valid JSON."""

    def finite(text: str) -> float | None:
        return number if abs(number := float(text)) != float("inf") else None

    try:
        value = json.loads(data, parse_constant=lambda _: None, parse_float=finite)
        return _printable(value, DEEPEST_METRIC)
    except (ValueError, RecursionError):
        return None


def _printable(value: Any, depth: int) -> Any:
    if isinstance(value, str):
        return value.encode(errors="replace").decode()
    if isinstance(value, dict):
        inner = ((_printable(key, 0), _printable(each, depth - 1)) for key, each in value.items())
        return dict(inner) if depth else None
    if isinstance(value, list):
        return [_printable(each, depth - 1) for each in value] if depth else None
    return value


def _integer(text: str | None) -> int | None:
    return int(text) if text and text.isdecimal() else None


def _seconds(text: str | None) -> float | None:
    try:
        return float(text) if text else None
    except ValueError:
        return None
