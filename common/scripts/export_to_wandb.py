"""Makes one W&B run of each task or shard, or one of all. Run again, it updates those runs."""

from __future__ import annotations

import argparse
import hashlib
import json
import os
import re
import sys
from pathlib import Path
from typing import Any

from exported_results import RESULTS_ARE_INTACT, Result, make_parser, provenance_tags, read_results


def merged_metrics(results: list[Result]) -> dict[str, float]:
    """If two results share a name, every name starts with its result's, so that no score replaces another."""
    metrics = {name: value for result in results for name, value in result.metrics.items()}
    if len(metrics) == sum(len(result.metrics) for result in results):
        return metrics
    return {f"{result.name}/{name}": value for result in results for name, value in result.metrics.items()}


def merged_config(
    results: list[Result], options: argparse.Namespace, provenance: dict[str, Any]
) -> dict[str, Any]:
    """What differs between the results starts with the result's name."""
    configs = {
        each.name: {
            **each.parameters,
            **options.labels.get(each.task, {}),
            **provenance_tags(provenance, each),
        }
        for each in results
    }
    first, *others = configs.values()
    shared = {key for key in first if all(key in other and other[key] == first[key] for other in others)}
    return {
        key if key in shared else f"{name}/{key}": value
        for name, config in configs.items()
        for key, value in config.items()
    }


def export(results: list[Result], options: argparse.Namespace, provenance: dict[str, Any]) -> None:
    import wandb

    suffix = "" if options.single_run else f"/{results[0].name}"
    # The same id in every attempt, so that a second export adds no run.
    identity = f"{provenance['run_id']}-{hashlib.sha256(suffix.encode()).hexdigest()[:12]}"
    with wandb.init(
        id=options.run_id or identity,
        resume=None if os.environ.get("WANDB_MODE") == "offline" else "allow",
        project=options.project,
        entity=options.entity,
        name=options.run_name or provenance["job_name"][:100] + suffix,
        group=options.group or provenance["run_id"],
        job_type=options.job_type,
        tags=options.tag or None,
        notes=options.description,
        config=merged_config(results, options, provenance),
        dir=os.environ.get("WANDB_DIR") or os.environ["SANDBOX_OUTPUT"],
        # These would describe the export, and not the work that it reports.
        settings=wandb.Settings(
            console="off",
            disable_git=True,
            save_code=False,
            x_disable_meta=True,
            x_disable_stats=True,
            x_save_requirements=False,
        ),
    ) as run:
        metrics = merged_metrics(results)
        for name in set(run.summary.keys()) - metrics.keys() if run.resumed and not options.run_id else ():
            if not name.startswith("_"):  # an earlier attempt had it
                del run.summary[name]
        run.log(metrics)
        if any(result.files for result in results):
            name = re.sub(r"[^\w.-]", "-", provenance["run_id"] + suffix, flags=re.ASCII)[:128]
            artifact = wandb.Artifact(name, type="evaluation_result")
            for result in results:
                for file in result.files:
                    artifact.add_file(str(result.folder / file), name=f"{result.name}/{file}")
            logged = run.log_artifact(artifact)
            if not run.offline:
                logged.wait()  # a failed upload raises only here
        where = f"saved for `wandb sync` in {Path(run.dir).parent}" if run.offline else run.url
        if any(result.state != "succeeded" for result in results):
            run.finish(exit_code=1)
    print(f"{', '.join(result.name for result in results)}: W&B run {run.id}; {where}")


def parse_options() -> argparse.Namespace:
    parser: argparse.ArgumentParser = make_parser(__doc__)
    parser.add_argument("--project", required=True)
    for name in ("--entity", "--group", "--job-type", "--single-run", "--run-id"):
        parser.add_argument(name)
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    provenance = json.loads(Path(os.environ["SANDBOX_PROVENANCE"]).read_bytes())
    results = read_results(options, provenance)
    if os.environ.get("WANDB_MODE") == "disabled":
        sys.exit("WANDB_MODE is disabled, so nothing would be exported; unset it, or skip this task")
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    # An offline run's files wait there for `wandb sync`, so the folder has to outlast the sandbox.
    os.environ.setdefault("WANDB_DATA_DIR", os.path.join(os.environ["SANDBOX_OUTPUT"], "staged"))
    try:
        for group in [results] if options.single_run else [[result] for result in results]:
            export(group, options, provenance)
    except Exception as error:  # the client has errors of many kinds
        sys.exit(f"the export to W&B failed: {error}\n{RESULTS_ARE_INTACT}")


if __name__ == "__main__":
    main()
