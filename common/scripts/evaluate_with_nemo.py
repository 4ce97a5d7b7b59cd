"""Runs nemo-evaluator, and writes the scores of its results.yml to metrics.json."""

import argparse
import contextlib
import json
import math
import os
import random
import re
import signal
import socket
import subprocess
import sys
import threading
from pathlib import Path
from typing import Any, Iterator

import yaml

VARIABLE = re.compile(r"\$(\{)?(SANDBOX_\w+)(?(1)\})", re.ASCII)
OUTPUT = Path(os.environ["SANDBOX_OUTPUT"])
PORTS = range(20000, 32768)  # below those that Linux gives to outgoing connections


def expanded(value: Any, path: str = "run_config") -> Any:
    def look_up(match: "re.Match[str]") -> str:
        if match[2] not in os.environ:
            sys.exit(f"{path} uses ${match[2]}, which is not set in this task")
        return os.environ[match[2]]

    if isinstance(value, dict):
        return {key: expanded(child, f"{path}.{key}") for key, child in value.items()}
    if isinstance(value, list):
        return [expanded(child, f"{path}.{index}") for index, child in enumerate(value)]
    if not isinstance(value, str):
        return value
    text = VARIABLE.sub(look_up, value)
    is_swept_parameter = ".params." in path and re.fullmatch(r"\$\{SANDBOX_SWEEP_\w+\}", value)
    if is_swept_parameter and re.fullmatch(r"true|false|-?(0|[1-9][0-9]*)(\.[0-9]+)?(e-?[0-9]+)?", text):
        return json.loads(text)
    return text


def reserve_port() -> socket.socket:
    """A port for the evaluator's adapter, whose own search could give two evaluations the same one.

    A UDP socket holds the number until it is closed. No other evaluation can bind the same, and the
    launcher gives no service a port that a UDP socket is connected to.
    """
    for port in random.sample(PORTS, 200):
        holder = socket.socket(type=socket.SOCK_DGRAM)
        with contextlib.suppress(OSError), socket.socket() as trial:
            holder.bind(("127.0.0.1", port))
            holder.connect(("127.0.0.1", port))
            trial.bind(("127.0.0.1", port))
            table = Path("/proc/net/udp")
            rows = table.read_text().splitlines() if table.exists() else []
            if sum(row.split()[2] == f"0100007F:{port:04X}" for row in rows) <= 1:
                return holder
        holder.close()
    sys.exit("no free port was found for the evaluator's adapter")


def evaluator_environment(port: int) -> "dict[str, str]":
    """The harness reaches the model through the adapter on localhost, which a proxy cannot reach."""
    given = [os.environ.get(name, "") for name in ("no_proxy", "NO_PROXY")]
    hosts = dict.fromkeys(filter(None, ",".join([*given, "localhost,127.0.0.1"]).split(",")))
    direct = "*" if "*" in hosts else ",".join(hosts)
    return {"ADAPTER_PORT": str(port), **os.environ, "no_proxy": direct, "NO_PROXY": direct}


def copy_output(source: int, log: Path) -> None:
    with log.open("ab", buffering=0) as file:
        for data in iter(lambda: os.read(source, 65536), b""):
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()
            with contextlib.suppress(OSError):  # on a full disk, the evaluator must not block on its output
                file.write(data)


def run_evaluator(program: str, config: Path) -> int:
    log = OUTPUT / "logs" / f"attempt-{os.environ['SANDBOX_ATTEMPT']}.log"
    log.parent.mkdir(exist_ok=True)
    with reserve_port() as holder:
        process = subprocess.Popen(
            [program, "run_eval", "--run_config", str(config)],
            env=evaluator_environment(holder.getsockname()[1]),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # the evaluator gets it too, and saves its state
        assert process.stdout
        copier = threading.Thread(target=copy_output, args=(process.stdout.fileno(), log), daemon=True)
        copier.start()
        code = process.wait()
    copier.join(10)  # a process that the harness left behind may hold the pipe open
    return code if code >= 0 else 128 - code


def scores_in(entries: Any, prefix: str = "") -> "Iterator[tuple[str, str, float]]":
    """The task or group, the score's name, and its value."""
    for name, entry in (entries or {}).items():
        yield from scores_in(entry.get("groups"), f"{prefix}{name}_")
        for metric, found in (entry.get("metrics") or {}).items():
            for kind, score in (found.get("scores") or {}).items():
                label = metric if kind == metric else f"{metric}_{kind}"
                if (score.get("stats") or {}).get("count") == 0:
                    print(f"{prefix}{name}.{label} was computed from no samples, and is left out")
                elif not math.isfinite(score["value"]):
                    print(f"{prefix}{name}.{label} is {score['value']}, and is left out")
                else:
                    yield f"{prefix}{name}", label, score["value"]


def read_metrics(path: Path) -> "dict[str, dict[str, float]]":
    metrics: dict[str, dict[str, float]] = {}
    try:
        # Not safe_load: the config that is repeated there may hold Python tags.
        loader: Any = type("Loader", (yaml.SafeLoader,), {})
        loader.add_multi_constructor("tag:yaml.org,2002:python/", lambda *_: None)
        results = yaml.load(path.read_bytes(), loader)["results"]
        for section in ("groups", "tasks"):
            for name, label, value in scores_in(results.get(section)):
                metrics.setdefault(name, {})[label] = value
    except FileNotFoundError:
        sys.exit(f"nemo-evaluator exited with 0, but wrote no {path}. It does that when it is interrupted")
    except (yaml.YAMLError, LookupError, TypeError, AttributeError) as error:
        sys.exit(f"{path} is not a results file of nemo-evaluator: {error!r}")
    if not metrics:
        sys.exit(f"{path} holds no score. The evaluator's output above may say why no sample was scored")
    return metrics


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", required=True)
    parser.add_argument("--run-config", type=json.loads, required=True)
    parser.add_argument("--service", action="append", help="only for the launcher's check of its name")
    options = parser.parse_args()

    config = expanded(options.run_config)
    # The same folder in every attempt, so that a later one finds the cached replies.
    config["config"]["output_dir"] = config["config"].get("output_dir") or str(OUTPUT / "artifacts")
    results = Path(config["config"]["output_dir"], "results.yml")
    if results.exists():  # an earlier attempt's
        results.unlink()
    file = OUTPUT / "run_config.yml"
    file.write_text(yaml.safe_dump(config, sort_keys=False))
    code = run_evaluator(options.program, file)
    if code:
        sys.exit(code)
    (OUTPUT / "metrics.json").write_text(json.dumps(read_metrics(results)))


if __name__ == "__main__":
    main()
