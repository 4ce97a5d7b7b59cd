"""Compares the items that shards recorded with those expected, and scores a complete set."""

import argparse
import glob
import io
import itertools
import json
import math
import os
import shutil
import sqlite3
import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

SQLITE_HEADER = b"SQLite format 3\0"
SHOWN = 10


class Record(NamedTuple):
    place: str
    fields: "dict[str, Any]"


def as_text(value: object) -> str:
    """The pipeline file holds text, so 7 and "7" are one identity, and true is "true"."""
    return value if isinstance(value, str) else json.dumps(value, default=repr)


def read_jsonl(path: Path, name: str, unreadable: "list[str]") -> "Iterator[Record]":
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            if not line.strip():
                continue
            try:
                fields = json.loads(line)
            except (ValueError, RecursionError):
                fields = None
            if isinstance(fields, dict):
                yield Record(f"{name}:{number}", fields)
            else:
                unreadable.append(f"{name}:{number}: not a whole JSON object")


def read_sqlite(path: Path, name: str, table: "str | None") -> "Iterator[Record]":
    # A killed writer leaves a journal, and replaying it writes. That is done to a copy.
    with tempfile.TemporaryDirectory() as folder:
        for suffix in ("", "-journal", "-wal"):
            if os.path.exists(f"{path}{suffix}"):
                shutil.copyfile(f"{path}{suffix}", f"{folder}/shard{suffix}")
        with closing(sqlite3.connect(f"{folder}/shard")) as database:
            listing = "SELECT name FROM sqlite_master WHERE type IN ('table', 'view')"
            tables = [row[0] for row in database.execute(listing) if not row[0].startswith("sqlite_")]
            chosen = table or (tables[0] if len(tables) == 1 else None)
            if chosen is None or chosen not in tables:
                raise sqlite3.Error(f"set config.table to one of its tables: {', '.join(tables) or 'none'}")
            rows = database.execute('SELECT * FROM "{}"'.format(chosen.replace('"', '""')))
            columns = [column[0] for column in rows.description]
            for number, row in enumerate(rows, 1):
                yield Record(f"{name}:{number}", dict(zip(columns, row)))


def read_records(options: argparse.Namespace, unreadable: "list[str]") -> "Iterator[Record]":
    scratch, output = os.environ["SANDBOX_SCRATCH"], Path(os.environ["SANDBOX_OUTPUT"]).resolve()
    paths: set[Path] = set()
    for pattern in options.files:
        inside = pattern[len(scratch) + 1 :] if pattern.startswith(f"{scratch}/") else pattern
        matches = map(Path, glob.glob(os.path.join(glob.escape(scratch), inside), recursive=True))
        found = {path.resolve() for path in matches if path.is_file()}
        found = {path for path in found if output not in path.parents}
        if not found:
            unreadable.append(f"no file matches {pattern} in {scratch}")
        paths |= found
    for path in sorted(paths):
        name = os.path.relpath(path, os.path.realpath(scratch))
        try:
            with path.open("rb") as file:
                is_sqlite = file.read(len(SQLITE_HEADER)) == SQLITE_HEADER
            if is_sqlite:
                yield from read_sqlite(path, name, options.table)
            else:
                yield from read_jsonl(path, name, unreadable)
        except (OSError, sqlite3.Error) as error:
            unreadable.append(f"{name}: {error}")


def expected_identities(options: argparse.Namespace) -> "list[tuple[str, ...]]":
    if options.expected:
        axes = [range(each) if isinstance(each, int) else each for each in options.expected.values()]
        return list(itertools.product(*([as_text(value) for value in axis] for axis in axes)))
    name = options.expected_file
    faults: list[str] = []
    identities: dict[tuple[str, ...], None] = {}
    try:
        for place, fields in read_jsonl(Path(name), name, faults):
            identity = tuple(as_text(fields.get(each)) for each in options.identity)
            absent = [each for each in options.identity if each not in fields]
            if absent:
                faults.append(f"{place}: no field {absent[0]}")
            elif identity in identities:
                faults.append(f"{place}: this identity is there twice; add a field to config.identity")
            identities[identity] = None
    except OSError as error:
        faults.append(f"{name}: {error.strerror}")
    if faults or not identities:
        sys.exit(f"expected_file cannot be used: {faults[0] if faults else f'{name} is empty'}")
    return list(identities)


def fault_of(fields: "dict[str, Any]", options: argparse.Namespace) -> "str | None":
    for name in [*options.identity, options.status_field]:
        if name not in fields:
            return f"no field {name}; it has {', '.join(fields)}"
    status = as_text(fields[options.status_field])
    if status in options.error:
        return None
    if status not in options.success + options.failure:
        return f"{options.status_field} is {status!r}; list that under success, failure or error"
    for name in options.mean:
        if not isinstance(fields.get(name), (int, float)) or not math.isfinite(fields[name]):
            return f"{name} is not a number, so it has no mean"
    return None


def compare(options: argparse.Namespace) -> "tuple[int, list[Record], dict[str, list[str]]]":
    """How many items were expected, those with exactly one verdict, and every kind of problem."""
    expected = expected_identities(options)
    verdicts: dict[tuple[str, ...], list[Record]] = {identity: [] for identity in expected}
    errors: dict[tuple[str, ...], Record] = {}
    problems: dict[str, list[str]] = {
        kind: [] for kind in ("missing", "duplicate", "errored", "unexpected", "unreadable")
    }

    def named(identity: "tuple[str, ...]") -> str:
        return " ".join(f"{name}={value}" for name, value in zip(options.identity, identity))

    for record in read_records(options, problems["unreadable"]):
        identity = tuple(as_text(record.fields.get(name)) for name in options.identity)
        fault = fault_of(record.fields, options)
        if fault:
            problems["unreadable"].append(f"{record.place}: {fault}")
        elif identity not in verdicts:
            problems["unexpected"].append(f"{named(identity)} ({record.place})")
        elif as_text(record.fields[options.status_field]) in options.error:
            errors[identity] = record
        else:
            verdicts[identity].append(record)
    # An error that was tried again until it had a verdict is no problem.
    for identity, records in verdicts.items():
        if len(records) > 1:
            problems["duplicate"].append(f"{named(identity)} ({', '.join(each.place for each in records)})")
        elif not records and identity in errors:
            place, fields = errors[identity]
            reason = as_text(fields.get(options.reason_field) or "no reason given")
            problems["errored"].append(f"{named(identity)} ({place}): {reason}")
        elif not records:
            problems["missing"].append(named(identity))
    return len(expected), [records[0] for records in verdicts.values() if len(records) == 1], problems


def print_problems(problems: "dict[str, list[str]]") -> None:
    for kind, items in problems.items():
        for item in items[:SHOWN]:
            print(f"{kind}: {' '.join(item.split())[:300]}")
        if len(items) > SHOWN:
            print(f"{kind}: and {len(items) - SHOWN} more, in report.json")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("--files", "--identity", "--success", "--failure", "--error", "--mean"):
        parser.add_argument(name, action="append", default=[])
    for name in ("--expected-file", "--table", "--status-field", "--reason-field"):
        parser.add_argument(name)
    parser.add_argument("--expected", type=json.loads)
    return parser.parse_args([os.fsencode(word).decode(errors="replace") for word in sys.argv[1:]])


def main() -> None:
    # Python 3.6 takes the C locale for ASCII, here and in the arguments.
    sys.stdout = io.TextIOWrapper(sys.stdout.buffer, "utf-8", "replace", line_buffering=True)
    options, output = parse_options(), Path(os.environ["SANDBOX_OUTPUT"])
    for name in ("merged.jsonl", "partial.jsonl", "metrics.json", "report.json"):
        if (output / name).exists():  # an earlier attempt's
            (output / name).unlink()
    due, scored, problems = compare(options)
    is_complete = not any(problems.values())
    succeeded = sum(as_text(each.fields[options.status_field]) in options.success for each in scored)
    metrics: dict[str, float] = {"expected": due, "succeeded": succeeded, "failed": len(scored) - succeeded}
    metrics.update({kind: len(items) for kind, items in problems.items()})
    if is_complete:
        metrics["success_rate"] = succeeded / due
        for name in options.mean:
            metrics[f"mean_{name}"] = math.fsum(each.fields[name] for each in scored) / due
    with (output / ("merged.jsonl" if is_complete else "partial.jsonl")).open("w") as file:
        file.writelines(json.dumps(each.fields, default=bytes.hex) + "\n" for each in scored)
    (output / "report.json").write_text(json.dumps({"complete": is_complete, **problems}, indent=2))
    (output / "metrics.json").write_text(json.dumps(metrics))
    print_problems(problems)
    counts = f"{succeeded} succeeded and {metrics['failed']} failed, of {due} expected"
    if not is_complete:
        kinds = ", ".join(f"{len(items)} {kind}" for kind, items in problems.items() if items)
        sys.exit(f"incomplete, so not scored: {kinds}; {counts}")
    print(f"complete: {counts}; success rate {succeeded}/{due} = {succeeded / due:.4g}")


if __name__ == "__main__":
    main()
