"""Reads [[file, overrides], ...], and prints what the scripts of nemo-evaluator-launcher say for each task.

It is a program of its own, because importing that package takes over the process's logging.
"""

import base64
import contextlib
import functools
import io
import json
import logging
import re
import socket
import sys
from pathlib import Path

import yaml
from nemo_evaluator_launcher.api.types import RunConfig
from nemo_evaluator_launcher.common import helpers, mapping, override_sugar
from nemo_evaluator_launcher.executors.local import executor as local
from nemo_evaluator_launcher.executors.slurm import executor as slurm

TABLE = functools.cache(mapping.load_tasks_mapping)


def table(from_container=None):
    """For a task's own image it would ask the registry."""
    return {} if from_container else TABLE()


def written(script, name):
    found = re.search(rf'echo "([^"]*)" \| base64 -d > {name}', script)
    return found and base64.b64decode(found[1]).decode()


def variables(names, before, secrets):
    """A variable has the value of its last export before the step."""
    values = dict(re.findall(r'^export (\w+)="(.*)"$', secrets, re.MULTILINE))
    exported = dict(re.findall(r'export (\w+)="\$\{(\w+)\}"', before))
    return {
        name: values.get(exported[name], f"runtime:{exported[name]}") for name in names if name in exported
    }


def slurm_task(config, number, task):
    found = mapping.get_task_definition_for_job(
        task_query=task.name, base_mapping=table(), container=task.get("container")
    )
    made = slurm._create_slurm_sbatch_script(
        config, task, found["container"], Path("/run"), "id", "id.0", number
    )
    script = "\n".join(line for line in made.cmd.splitlines() if not re.match("# |#$", line))
    secrets = made.secrets_env_result.secrets_content
    steps = {}
    for step in re.finditer(r"srun --mpi pmix .*--output \S*/([\w-]*?)-?(server|client)-.*", script):
        options = dict(re.findall(r"--([a-z-]+) (?!-)(\S+)", step[0].partition("bash -c")[0][:2000])[::-1])
        plain = re.search(r"--container-env \S+ (.*) &$", step[0])
        steps[step[1] or step[2]] = {
            "image": options["container-image"],
            "mounts": options["container-mounts"].split(",") if "container-mounts" in options else [],
            "mount_home": "--no-container-mount-home" not in step[0],
            "nodes": int(options["nodes"]),
            "ranks": int(options["ntasks"]),
            "environment": variables(options["container-env"].split(","), script[: step.start()], secrets),
            "command": written(step[0], r"\w*deployment_cmd.sh") or (plain and plain[1]),
        }
    if dataset := re.search(r"export (NEMO_EVALUATOR_DATASET_DIR)=(.*)", script):
        steps["client"]["environment"][dataset[1]] = dataset[2]
    header = script.partition("TASK_DIR")[0]
    sbatch = {name: value.strip("'") for name, value in re.findall(r"#SBATCH --([a-z-]+)[ =]?(.*)", header)}
    return {"steps": steps, "sbatch": sbatch, "config": yaml.safe_load(written(script, "config_ef.yaml"))}


def local_task(folder):
    script, secrets = (folder / "run.sh").read_text(), (folder / ".secrets.env").read_text()
    steps = {}
    for step in re.finditer(
        r"docker run (--rm|--shm).*?(bash -c '\n| > \"\$logs_dir/server)", script, re.DOTALL
    ):
        lines = [line.strip() for line in re.split(r" \\\n", step[0])]
        names = re.findall(r"^\s*-e (\w+) ", step[0], re.MULTILINE)
        steps["server" if step[1] == "--rm" else "client"] = {
            "image": lines[-2],
            "mounts": [each.replace('"', "") for each in re.findall(r"(?:-v|--volume) (\S+)", step[0])],
            "environment": variables(names, script[: step.start()], secrets)
            | dict(re.findall(r"-e (\w+)=(\S+)", step[0])),
            "command": lines[-1].partition(' > "')[0],
        }
    return {"steps": steps, "sbatch": None, "config": yaml.safe_load(written(script, "config_ef.yaml"))}


def tasks_of(file, overrides):
    plain, by_name = override_sugar.partition_overrides(overrides)
    config = override_sugar.apply_task_name_overrides(RunConfig.from_hydra(file, plain), by_name)
    if config.execution.type == "slurm":
        return [slurm_task(config, *each) for each in enumerate(config.evaluation.tasks)]
    with contextlib.redirect_stdout(io.StringIO()):
        run = local.LocalExecutor.execute_eval(config, dry_run=True)
    folder = next(Path(config.execution.output_dir).glob(f"*-{run}"))
    return [local_task(folder / f"{task.name}.{n}") for n, task in enumerate(config.evaluation.tasks)]


if __name__ == "__main__":
    logging.disable()  # most of its time would go into its log files
    yaml.safe_load = functools.partial(yaml.load, Loader=yaml.CSafeLoader)
    yaml.safe_dump = functools.partial(yaml.dump, Dumper=yaml.CSafeDumper)
    helpers.get_versions = dict  # it reads every installed package, for each task
    socket.socket.connect = socket.getaddrinfo = None  # it must reach no host
    mapping.load_tasks_mapping = local.load_tasks_mapping = slurm.load_tasks_mapping = table
    json.dump({file: tasks_of(file, overrides) for file, overrides in json.load(sys.stdin)}, sys.stdout)
