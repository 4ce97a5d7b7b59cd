"""Downloads into HF_HOME, and writes the commit of each model and data set to metrics.json."""

import argparse
import json
import os
import sys
from pathlib import Path
from typing import Any, NoReturn


def fail(name: str, reason: object) -> NoReturn:
    sys.exit(f"{name} could not be downloaded: {reason}")


def download_model(wanted: str, include: "list[str]", exclude: "list[str]") -> str:
    from huggingface_hub import model_info, snapshot_download
    from huggingface_hub.utils import filter_repo_objects

    name, _, revision = wanted.partition("@")
    patterns = {"allow_patterns": include or None, "ignore_patterns": exclude or None}
    # Asked first, because snapshot_download falls back on an old or partial copy if the Hub does not answer.
    info = model_info(name, revision=revision or None)
    files = list(filter_repo_objects([each.rfilename for each in info.siblings], **patterns))
    if not files:
        fail(wanted, "include and exclude leave none of its files")
    folder = Path(snapshot_download(name, revision=revision or None, **patterns))
    if folder.name != info.sha or not all((folder / each).exists() for each in files):
        fail(wanted, "the Hub stopped answering, or the model changed meanwhile; try again")
    return folder.name


def download_data_set(wanted: str) -> str:
    """Its files alone would not do: with no network, load_dataset finds only what it has prepared."""
    from datasets import load_dataset
    from huggingface_hub import dataset_info

    name, _, revision = wanted.partition("@")
    name, _, configuration = name.partition(":")
    commit: str = dataset_info(name, revision=revision or None).sha
    splits = load_dataset(name, configuration or None, revision=commit)
    for folder in {Path(each["filename"]).parent for split in splits.values() for each in split.cache_files}:
        if folder.name != commit:
            fail(wanted, "the Hub stopped answering, and the cache has another revision; try again")
        os.utime(folder)  # with no network, load_dataset takes the newest
    return commit


def main() -> None:
    parser = argparse.ArgumentParser()
    for option in ("--model", "--dataset", "--include", "--exclude"):
        parser.add_argument(option, action="append", default=[])
    options = parser.parse_args()
    # A pipeline's environment may set these for the tasks that follow.
    for variable in ("HF_HUB_OFFLINE", "HF_DATASETS_OFFLINE", "TRANSFORMERS_OFFLINE"):
        os.environ.pop(variable, None)
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    commits: dict[str, Any] = {"models": {}, "datasets": {}}
    for kind, name in [("models", each) for each in options.model] + [
        ("datasets", each) for each in options.dataset
    ]:
        try:
            if kind == "models":
                commits[kind][name] = download_model(name, options.include, options.exclude)
            else:
                commits[kind][name] = download_data_set(name)
        except Exception as error:  # the libraries raise many kinds, and their messages say what to do
            fail(name, error)
        print(f"{name} is in the cache, at {commits[kind][name]}")
    Path(os.environ["SANDBOX_OUTPUT"], "metrics.json").write_text(json.dumps(commits))


if __name__ == "__main__":
    main()
