"""Runs lm-eval against an endpoint, and writes each task's scores to metrics.json."""

from __future__ import annotations

import argparse
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import Any


def command(options: argparse.Namespace, folder: Path) -> list[str]:
    chat = ["--model=local-chat-completions", "--apply_chat_template"]
    model_args = {**options.model_args, "model": options.model, "base_url": options.url}
    return [
        *(sys.executable, "-m", "lm_eval"),
        *(chat if options.api == "chat" else ["--model=local-completions"]),
        f"--model_args={json.dumps(model_args)}",
        f"--tasks={','.join(options.task)}",
        f"--output_path={folder}",
        "--log_samples",
        *options.extra,
    ]


def scores(results: dict[str, Any]) -> dict[str, dict[str, float]]:
    """lm-eval's keys are `metric,filter`. The filter `none` is dropped, so `acc` is exactly `acc`."""
    found = {}
    for task, values in results["results"].items():
        numbers = {
            re.sub(r",none$", "", key): value
            for key, value in values.items()
            if "," in key and isinstance(value, (int, float))
        }
        if samples := results.get("n-samples", {}).get(task):
            numbers["samples"] = samples["effective"]
        if numbers:
            found[task] = numbers
    return found


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("--url", "--model", "--api"):
        parser.add_argument(name, required=True)
    for name in ("--task", "--extra"):
        parser.add_argument(name, action="append", default=[])
    parser.add_argument("--model-args", type=json.loads, required=True)
    return parser.parse_args()


def main() -> None:
    options, output = parse_options(), Path(os.environ["SANDBOX_OUTPUT"])
    (output / "metrics.json").unlink(missing_ok=True)  # an earlier attempt's
    if not re.match(r"https?://", options.url):
        sys.exit(f"url is {options.url}; does this task have the service that its variable names?")
    folder = output / f"attempt-{os.environ['SANDBOX_ATTEMPT']}"
    if code := subprocess.call(command(options, folder)):
        sys.exit(code if code > 0 else 128 - code)
    files = sorted(folder.rglob("results_*.json"))
    metrics = scores(json.loads(files[-1].read_bytes())) if files else {}
    if not metrics:
        sys.exit(f"lm-eval exited with 0, but left no score in {folder}; its own words are above")
    (output / "metrics.json").write_text(json.dumps(metrics))


if __name__ == "__main__":
    main()
