"""Runs nemo-evaluator, and writes the scores of its results.yml to metrics.json."""

import argparse
import contextlib
import hashlib
import itertools
import json
import math
import os
import random
import re
import shutil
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
CREDENTIAL = re.compile(r"(?i)key|token|secret|passw|auth|credential")
MOST_BELOW = 5000  # files in the subfolders of a path that a service names
REPORTS = (".yml", ".yaml", ".json", ".html")
WEIGHTS = (".safetensors", ".bin", ".pt", ".pth", ".ckpt", ".gguf", ".nemo", ".onnx", ".engine", ".distcp")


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


def run_evaluator(program: str, config: Path, log: Path) -> int:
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


def values_named(value: Any, name: str) -> "Iterator[Any]":
    for key, child in value.items() if isinstance(value, dict) else enumerate(value):
        if key == name and child:
            yield child
        elif isinstance(child, (dict, list)):
            yield from values_named(child, name)


def weights_named_in(text: str) -> "Iterator[tuple[str, int, int]]":
    """The name, size and time of the weights at each path that this sandbox can see."""
    for path in map(Path, sorted(set(re.findall(r"/[\w./@+=-]+", text)))):
        with contextlib.suppress(OSError):
            below = itertools.chain(path.glob("*"), itertools.islice(path.glob("*/*"), MOST_BELOW))
            for file in sorted(below) if path.is_dir() else [path]:
                if file.suffix in WEIGHTS:
                    yield str(file), file.stat().st_size, file.stat().st_mtime_ns


def word_text(word: "list[Any]") -> str:
    return "".join(part if isinstance(part, str) else f"${{{part['name']}}}" for part in word)


def read_submission() -> "tuple[Any, Any]":
    """The run's provenance, and this task as it is stored."""
    path = Path(os.environ["SANDBOX_PROVENANCE"])
    run, pipeline = (json.loads(each.read_bytes()) for each in (path, path.with_name("pipeline.json")))
    return run, next(each for each in pipeline["tasks"] if each["name"] == os.environ["SANDBOX_TASK"])


def find_secrets(config: Any) -> "list[str]":
    """The credentials in the task's variables and in `config`, found by their stored placeholders."""

    def filled(stored: Any, value: Any) -> "Iterator[str]":
        if isinstance(stored, (dict, list)):
            for key in stored if isinstance(stored, dict) else range(len(stored)):
                yield from filled(stored[key], value[key])
        elif "<<secret." in str(stored):
            pattern = "(.+?)".join(map(re.escape, re.split(r"<<secret\.[^<>]*>>", stored)))
            match = re.fullmatch(pattern, value, re.DOTALL)
            yield from match.groups() if match else [value]

    task, option = read_submission()[1], "--run-config="
    words = (word for word in map(word_text, task["args"]) if word.startswith(option))
    found = [each for word in list(words)[-1:] for each in filled(json.loads(word[len(option) :]), config)]
    for name, each in task["environment"].items():
        if each["kind"] != "host":
            found += filled(each["text"], os.environ.get(name, ""))
        elif CREDENTIAL.search(name + each["text"]):
            found.append(os.environ.get(name, ""))
    return sorted((each for each in found if len(each) >= 6), key=len, reverse=True)


def mask(files: "list[Path]", secrets: "list[str]") -> None:
    """The evaluator repeats its configuration in its reports, which an export uploads."""
    for file in files if secrets else ():
        data = masked = file.read_bytes()
        for secret in secrets:
            masked = masked.replace(os.fsencode(secret), b"hidden")  # YAML would read *** as an alias
        if masked != data:
            file.write_bytes(masked)


def outside_values(service: Any, task: Any) -> "Iterator[str]":
    """Its `host:` and `runtime:` values. One that the task lacks may be new in any submission."""
    for name, each in service["environment"].items():
        if each["kind"] != "lit" and not CREDENTIAL.search(name + each["text"]):
            is_shared = task["environment"].get(name) == each
            yield os.environ.get(name, "") if is_shared else os.environ["SANDBOX_PROVENANCE"]


def who_answers(written_config: Any) -> str:
    """A digest of what decides the replies, apart from the requests. No port is part of it."""
    run, task = read_submission()
    servers: list[Any] = [
        [service[key] for key in ("script", "inline", "environment", "reqs", "reqs_file")]
        + [service["resources"][key] for key in ("container", "container_mounts")]
        + [word_text(word) for word in service["args"]]
        for service in task["services"]
    ]
    servers += [word for word in map(word_text, task["args"]) if re.match(r"--pre-cmd=\s*\S", word)]
    point = {name: value for name, value in os.environ.items() if name.startswith("SANDBOX_SWEEP_")}
    text = re.sub(r"<<sweep\.(\w+)>>", r"${SANDBOX_SWEEP_\1}", json.dumps(servers, ensure_ascii=False))
    scripts = [Path(each["script"]) for each in task["services"] if each["script"]]
    text += "".join(each.read_text(errors="replace") for each in scripts if each.is_file())
    given = [each for service in task["services"] for each in outside_values(service, task)]
    weights = [*weights_named_in(" ".join([os.path.expandvars(text), *given])), *given]
    served = [servers, weights, run["global_vars"], run["code_hash"]] if servers else []
    # After --continue the model has been trained further, even where no path shows it.
    facts = [list(values_named(written_config, "url")), point, served, os.environ["SANDBOX_RUN_ID"]]
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()


def set_other_replies_aside(config: Any, digest: str) -> None:
    """The caches of the evaluator and of its harnesses know only the request, not the model that answered."""
    record, artifacts = OUTPUT / ".answered-by", OUTPUT / "artifacts"
    if record.exists() and record.read_text() != digest:
        aside = OUTPUT / f"cached-before-attempt-{os.environ['SANDBOX_ATTEMPT']}"
        if aside.exists():  # the earlier run's, which --continue has copied
            shutil.rmtree(aside)
        folders = [config["config"]["output_dir"], *values_named(config, "cache_dir")]
        for number, folder in enumerate(map(Path, folders)):
            if not folder.is_dir() or not any(folder.iterdir()):
                continue
            mounted = (each for each in (folder, *folder.parents) if artifacts.exists())
            if OUTPUT.resolve() not in folder.resolve().parents and not any(map(artifacts.samefile, mounted)):
                sys.exit(f"{folder} may hold the replies of another model; empty it, or name another folder")
            (aside / str(number)).mkdir(parents=True)
            for entry in list(folder.iterdir()):  # the folder itself may be a mount point
                shutil.move(str(entry), str(aside / str(number)))
        print(f"the endpoint or its server has changed, so the cached replies were moved to {aside}")
    record.write_text(digest)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", required=True)
    parser.add_argument("--run-config", type=json.loads, required=True)
    parser.add_argument("--service", action="append", help="only for the launcher's check of its name")
    options = parser.parse_args()

    config = expanded(options.run_config)
    # The same folder in every attempt, so that a later one finds the cached replies.
    config["config"]["output_dir"] = config["config"].get("output_dir") or str(OUTPUT / "artifacts")
    set_other_replies_aside(config, who_answers(options.run_config))
    results = Path(config["config"]["output_dir"], "results.yml")
    if results.exists():  # an earlier attempt's
        results.unlink()
    file, log = OUTPUT / "run_config.yml", OUTPUT / "logs" / f"attempt-{os.environ['SANDBOX_ATTEMPT']}.log"
    log.parent.mkdir(exist_ok=True)
    secrets = find_secrets(options.run_config)
    for each in (file, log):
        each.touch(0o600 if secrets else 0o666)
    file.write_text(yaml.safe_dump(config, sort_keys=False))
    try:
        code = run_evaluator(options.program, file, log)
        if code:
            sys.exit(code)
        (OUTPUT / "metrics.json").write_text(json.dumps(read_metrics(results)))
    finally:
        reports = (each for each in results.parent.glob("*") if each.suffix in REPORTS and each.is_file())
        mask([file, log, *reports], secrets)
        for each in (file, log) if secrets else ():
            each.chmod(OUTPUT.stat().st_mode & 0o644)  # a teammate may build on the run


if __name__ == "__main__":
    main()
