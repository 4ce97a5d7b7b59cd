"""Runs lm-eval against an endpoint, and writes each task's scores to metrics.json."""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

ADAPTER = str(Path(__file__).with_name("adapt_lm_eval.py"))


def program(options: argparse.Namespace) -> "list[str]":
    chat = ["--model=local-chat-completions", "--apply_chat_template"]
    if options.api == "reasoning":
        return [ADAPTER, "reasoning", *chat]
    if options.api == "chat":
        return ["-m", "lm_eval", *chat]
    if "max_length" not in options.model_args:
        return [ADAPTER, "whole-prompts", "--model=local-completions"]
    sys.stderr.write("model_args sets max_length, so lm-eval cuts the start off any longer prompt\n")
    return ["-m", "lm_eval", "--model=local-completions"]


def command(options: argparse.Namespace, folder: Path) -> "list[str]":
    model_args = {**options.model_args, "model": options.model, "base_url": options.url}
    return [
        sys.executable,
        *program(options),
        f"--model_args={json.dumps(model_args)}",
        f"--tasks={','.join(options.task)}",
        f"--output_path={folder}",
        "--log_samples",
        *options.extra,
    ]


def scores(results: "dict[str, Any]") -> "dict[str, dict[str, float]]":
    """lm-eval's keys are `metric,filter`. The filter `none` is dropped, so `acc` is exactly `acc`."""
    found = {}
    for task, values in results["results"].items():
        numbers = {
            re.sub(r",none$", "", key): value
            for key, value in values.items()
            if "," in key and isinstance(value, (int, float))
        }
        samples = results.get("n-samples", {}).get(task)
        if samples:
            numbers["samples"] = samples["effective"]
        if numbers:
            found[task] = numbers
    return found


def count_replies(samples: Path) -> "tuple[int, int]":
    """The empty ones, and all. A document has a line for each filter, and counts once."""
    empty, counted = {}, {}
    with samples.open("rb") as lines:
        for sample in map(json.loads, lines):
            if isinstance(sample["arguments"]["gen_args_0"].get("arg_1"), dict):  # settings for generation
                texts = [reply for request in sample["resps"] for reply in request]
                counted[sample["doc_id"]] = len(texts)
                empty[sample["doc_id"]] = sum(not text.strip() for text in texts)
    return sum(empty.values()), sum(counted.values())


def check_replies(folder: Path, metrics: "dict[str, dict[str, float]]", most: float) -> "list[str]":
    """Adds each task's count of empty replies to `metrics`, and names the tasks that have too many."""
    complaints = []
    for samples in sorted(folder.rglob("samples_*.jsonl")):
        task = samples.name[len("samples_") :].rpartition("_")[0]
        empty, replies = count_replies(samples)
        if replies:
            metrics.setdefault(task, {})["empty_replies"] = empty
            if empty / replies > most:
                complaints.append(f"{task}: {empty} of {replies} replies are empty")
    return complaints


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("--url", "--model", "--api"):
        parser.add_argument(name, required=True)
    for name in ("--task", "--extra"):
        parser.add_argument(name, action="append", default=[])
    parser.add_argument("--model-args", type=json.loads, required=True)
    parser.add_argument("--max-empty-share", type=float, default=0.05)
    return parser.parse_args()


def main() -> None:
    options, output = parse_options(), Path(os.environ["SANDBOX_OUTPUT"])
    if (output / "metrics.json").exists():  # an earlier attempt's
        (output / "metrics.json").unlink()
    if not re.match(r"https?://", options.url):
        sys.exit(f"url is {options.url}; does this task have the service that its variable names?")
    folder = output / f"attempt-{os.environ['SANDBOX_ATTEMPT']}"
    if folder.exists():  # the earlier run's, which --continue has copied
        shutil.rmtree(folder)
    # With a placeholder, a null reply could not be told from an answer.
    code = subprocess.call(
        command(options, folder), env=dict(os.environ, LMEVAL_MODEL_NONE_ANSWER_PLACEHOLDER="")
    )
    if code:
        sys.exit(code if code > 0 else 128 - code)
    files = sorted(folder.rglob("results_*.json"))
    metrics = scores(json.loads(files[-1].read_bytes())) if files else {}
    if not metrics:
        sys.exit(f"lm-eval exited with 0, but left no score in {folder}; see its output above")
    complaints = check_replies(folder, metrics, options.max_empty_share)
    (output / "metrics.json").write_text(json.dumps(metrics))
    if complaints:
        sys.exit(
            f"{'; '.join(complaints)}, and max_empty_share is {options.max_empty_share:g}. lm-eval scores "
            "an empty reply as wrong. A model that thinks first may have run out of tokens: allow more with "
            "`extra_args: [--gen_kwargs=max_gen_toks=16384]`. To accept the score, raise max_empty_share"
        )


if __name__ == "__main__":
    main()
