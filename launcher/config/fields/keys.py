"""Every key of a pipeline file.

Reading, merging, `resume`, `plan --json`, the schema and the manual all come from these tables.
To add a key, see "Adding a key" in docs/architecture.md.
"""

from launcher.config.fields import kinds, mounts, values
from launcher.config.fields.kinds import (
    BOOLEAN,
    COUNT,
    LINE,
    NUMBER,
    PORT,
    POSITIVE,
    SECONDS,
    SHARD_TEXT,
    TEXT,
    TEXT_MAP,
    TIME,
    Key,
    Kind,
    Table,
    choice,
    group,
    list_of,
    record,
)
from launcher.config.fields.lock import LOCK
from launcher.config.fields.reader import Reader
from launcher.config.fields.reuse import REUSE
from launcher.config.fields.stall import STALL
from launcher.model.pipeline import Code, Isolation

# Under slurm_config, for a task or a service.
STEP_KEYS: Table = {
    "container": Key(
        LINE, "The image. Without one, the task runs on the host", "python:3.12", inherited=True
    ),
    "container_mounts": Key(
        mounts.MOUNTS,
        "`src:dst` or `src:dst:ro`; `{source, target, read_only}` for a path with a colon",
        '["/data:/data:ro"]',
        inherited=True,
    ),
    "mount_home": Key(BOOLEAN, "Mount your home folder in the container", "true", inherited=True),
    "docker_user": Key(
        LINE, "Under Docker: `root`, a name or `uid:gid`. Default: you", "root", inherited=True
    ),
    "nodes": Key(POSITIVE, "The number of nodes. Default: 1", "2"),
    "ntasks_per_node": Key(POSITIVE, "The number of ranks on each node. Default: 1", "8"),
    "gpus_per_node": Key(
        values.GPUS,
        "A count, or on Slurm `TYPE:COUNT`. `0` and empty ask for none; only `0` uses `cpu_partition`",
        "h100:2",
        "gpus",
    ),
    "cpus_per_task": Key(POSITIVE, "CPUs for each rank", "4"),
    "mem": Key(
        values.MEMORY, "Memory on each node. A bare number is MiB; `0` is all of it", "16G", "mem_mib"
    ),
    "mpi": Key(LINE, "The value of srun's `--mpi`", "pmix"),
    "srun_args": Key(values.WORDS, "More srun options, split by shell quoting", "[--cpu-bind=none]"),
    "_factory_": Key(choice("slurm_factory"), "Use Model-Optimizer's defaults", "slurm_factory", None),
    "modelopt_install_path": Key(
        LINE,
        "Where the image has modelopt. Your copy is mounted there",
        "/opt/modelopt",
        None,
        inherited=True,
    ),
    "local": Key(BOOLEAN, "With `hf_local=`: keep `container_mounts`", "true", None, inherited=True),
}
# Under slurm_config, for a task only: its services share its allocation.
JOB_KEYS: Table = {
    "time": Key(
        TIME,
        "`90` (minutes), `45s`, `1:30:00`, `1-00:00:00` or `unlimited`. As in Slurm, `1:30` is 90 seconds",
        "1h30m",
        "time_seconds",
    ),
    "partition": Key(LINE, "The Slurm partition", "batch"),
    "account": Key(LINE, "The Slurm account", "my-team"),
    "qos": Key(LINE, "The Slurm quality of service", "debug"),
    "constraint": Key(LINE, "Features that the nodes must have", "nvlink"),
    "reservation": Key(LINE, "The Slurm reservation", "weekend"),
    "exclusive": Key(BOOLEAN, "Share the nodes with no other job", "true"),
    "segment": Key(POSITIVE, "Nodes in each block of the network's topology", "2"),
    "array": Key(values.ARRAY, "Shard numbers: `0-99`, `0-15:4` or `1,4,7`. `%8` runs 8 at once", "0-99%8"),
    "requeue": Key(BOOLEAN, "Start again after a preemption", "true"),
    "signal": Key(
        values.SIGNAL, "Warn the ranks this many seconds before the limit. Needs `time`", "USR1@300"
    ),
    "additional_parameters": Key(
        values.SBATCH_OPTIONS,
        "Other long sbatch options. `true` is a flag, and `false` leaves the option out",
        "{mail-type: END, no-kill: true}",
    ),
    "host": Key(LINE, "With `--yaml`: the login node, instead of `$SLURM_HOST`", "login.example.org", None),
    "port": Key(PORT, "With `--yaml`: the login node's ssh port", "2222", None),
    "user": Key(LINE, "With `--yaml`: the user on the login node", "me", None),
}
SLURM_KEYS = STEP_KEYS | JOB_KEYS

SANDBOX_KEYS: Table = {
    "network": Key(choice("host", "none"), "`host`, or `none` for one node and no services", "none"),
    "read_only": Key(BOOLEAN, "Make the container's root read-only", "true"),
    "entrypoint": Key(BOOLEAN, "Run the command through the image's entrypoint", "true"),
}
GATE_KEYS: Table = {
    "metric": Key(
        values.METRIC,
        "A key of the JSON file, a dotted name such as `eval.accuracy`, or a list of nested keys",
        "[results, accuracy]",
    ),
    "file": Key(SHARD_TEXT, "A glob under `$SANDBOX_OUTPUT`. Default: `metrics.json`", '"**/results_*.json"'),
    "min": Key(NUMBER, "The lowest value that passes", "0.5"),
    "max": Key(NUMBER, "The highest value that passes", "0.9"),
    "baseline": Key(TEXT, "A task whose value of the same metric is compared. It is then needed", "prepare"),
    "max_drop": Key(values.MARGIN, "How far below the baseline's value passes: a number or a share", "1%"),
    "max_rise": Key(values.MARGIN, "How far above the baseline's value passes: a number or a share", "0.05"),
}
READY_KEYS: Table = {
    "http": Key(Kind(Reader.text), "Ready when this path answers", "/health"),
    "tcp": Key(BOOLEAN, "Ready when the port accepts a connection. This is the default", "true"),
    "command": Key(values.PROBE, "Ready when this bash command succeeds", "test -e ready.txt"),
    "timeout": Key(SECONDS, "How long to wait. A bare number is seconds. Default: 30 minutes", "10m"),
}


def _resources(keys: Table) -> Kind:
    return group(keys, values.make_resources)._replace(schema={"$ref": "#/definitions/slurm_config"})


# For a task or a service.
PROGRAM_KEYS: Table = {
    "script": Key(
        SHARD_TEXT,
        "A project file, or an absolute path in the image. `.py` runs under `python`, others under `bash`",
        "train.py",
    ),
    "args": Key(values.ARGS, "The script's arguments. Each item is split by shell quoting", "[--lr 1e-4]"),
    "inline": Key(
        Kind(Reader.bash), "Lines of bash, run with `-e -o pipefail`. It takes no `args`", "echo hi"
    ),
    "_target_": Key(TEXT, "The dotted name of a typed task's class", "jobs.Train", None),
    "config": Key(values.CONFIG, "The fields of the `_target_`", "{model: small}", None),
    "reqs": Key(
        values.WORDS._replace(read=values.read_reqs),
        "pip requirements. One string is split into words. An item of a list stays whole",
        "[fire, torch >= 2]",
    ),
    "reqs_file": Key(
        TEXT, "A requirements file, `uv.lock` or `pylock.toml` in the project", "requirements.txt"
    ),
    "lock": Key(LOCK, "Which part of the lock file in `reqs_file` is installed", "{extras: [gpu]}"),
    "environment": Key(
        values.ENVIRONMENT,
        "Variables: a mapping, or a list of them",
        '{HF_TOKEN: "host:HF_TOKEN"}',
        inherited=True,
    ),
    "slurm_config": Key(_resources(SLURM_KEYS), "Resources and container", "{nodes: 2}", "resources"),
    "sandbox": Key(
        group(SANDBOX_KEYS, Isolation), "Isolation", "{read_only: true}", "isolation", inherited=True
    ),
}
SERVICE_KEYS: Table = PROGRAM_KEYS | {
    "slurm_config": PROGRAM_KEYS["slurm_config"]._replace(kind=_resources(STEP_KEYS)),
    "ready": Key(
        record("ready", READY_KEYS, values.make_readiness)._replace(write=values.write_readiness),
        "How to tell that the service is ready: one of `http`, `tcp` and `command`",
        "{http: /health}",
    ),
    "inherit": Key(BOOLEAN, "`false`: take no container, mounts or environment from the task", "false"),
    "own_nodes": Key(BOOLEAN, "Each replica gets nodes that no other such service is on", "true"),
    "replicas": Key(POSITIVE, "How many copies of the service run. Default: 1", "2"),
    "optional": Key(BOOLEAN, "The task does not wait for this service, and goes on if it dies", "true"),
    "balance": Key(BOOLEAN, "The service's `_URL` spreads HTTP requests over all its replicas", "true"),
}
TASK_KEYS: Table = PROGRAM_KEYS | {
    "needs": Key(
        values.TASK_NAMES, "Tasks that must succeed first. Default: the task before. `[]`: none", "[prepare]"
    ),
    "needs_each": Key(
        values.TWIN_NAMES,
        "Tasks whose shards and sweep values this task takes. Each shard waits only for its twin there",
        "[prepare]",
    ),
    "when": Key(
        choice("success", "failure", "always"),
        "How what it needs must have ended: `success` (the default), `failure` or `always`",
        "always",
    ),
    "max_parallel": Key(POSITIVE, "The most shards that run at once", "4"),
    "retries": Key(COUNT, "Further attempts after a failure. Default: 0", "2"),
    "continuations": Key(
        COUNT,
        "How often the task may be requeued at its `signal`, or else at its time limit. Needs `time`",
        "3",
    ),
    "allow_to_fail": Key(
        BOOLEAN, "A failure is shown, but stops no other task and does not fail the run", "true"
    ),
    "skip": Key(BOOLEAN, "The task does not run, and blocks nothing", "true"),
    "services": Key(
        Kind(None, kinds.mapping(kinds.table_schema(SERVICE_KEYS), values.NAME.pattern), "data"),
        "Servers that run beside the task, in its allocation",
        "{llm: {script: serve.py}}",
    ),
    "gates": Key(
        list_of("gates", record("gate", GATE_KEYS, values.make_gate)),
        "Bounds that the task's metrics must meet",
        "[{metric: accuracy, min: 0.5}]",
    ),
    "stall": Key(STALL, "End an attempt that makes no progress for this long: a time, or a mapping", "20m"),
    "sweep": Key(
        values.SWEEP,
        "One shard for each combination of values, or for each point of a list. Not with `array`",
        "{seed: [1, 2]}",
    ),
    "reuse": Key(
        REUSE,
        "Do not run if an earlier run did the same work: `true`, or a mapping of what the task reads",
        "{code: [train.py], inputs: [/data/raw]}",
    ),
}

CODE_KEYS: Table = {
    "root": Key(Kind(values.read_path), "The project's folder. Default: the current one", "/home/me/project"),
    "include": Key(
        list_of("include", LINE), "gitignore patterns of files to ship although git ignores them", '["*.so"]'
    ),
    "exclude": Key(list_of("exclude", LINE), "Patterns of files not to ship. They beat `include`", "[data/]"),
    "extra": Key(
        values.EXTRA, "A path in the snapshot, and the file or folder to put there", "{lib: /opt/lib}"
    ),
    "max_size": Key(values.CODE_SIZE, "The most that may be shipped. Default: 1G", "2G", "max_bytes"),
}
PIPELINE_KEYS: Table = {
    "tasks": Key(
        values.TASKS,
        "A mapping of names to tasks, or a list of tasks with optional `name`s",
        "{hello: {inline: echo hi}}",
    ),
    "task_configs": Key(
        list_of("task_configs", TEXT),
        "Files of one task each, added last. Looked for in the current folder, then beside the pipeline",
        "[score.yaml]",
        None,
    ),
    "global_vars": Key(TEXT_MAP, "Values for `<<global_vars.name>>`. One may use another", "{model: small}"),
    "defaults": Key(values.TASK, "Task keys for every task and service", "{retries: 1}", None),
    "code": Key(record("code", CODE_KEYS, Code)._replace(read=None), "What is shipped", "{exclude: [data/]}"),
    "allow_to_fail": Key(
        BOOLEAN, "Set it for every task, unless an override of a task says otherwise", "true", None
    ),
    "skip": Key(BOOLEAN, "Skip every task, unless an override of a task says otherwise", "true", None),
    "test_level": Key(COUNT, "Skip every task if this is greater than `--test-level` (default 0)", "1", None),
    "pack": Key(
        COUNT,
        "On Slurm, run as one job with room for this many of the largest task. `0`: a job for each",
        "4",
    ),
    "note": Key(TEXT, "A remark that is kept with the run", "first try"),
    "assets": Key(
        list_of("assets", Kind(values.read_asset)),
        "Paths under `/hf-local` that must exist",
        "[Qwen/Qwen3-8B]",
    ),
}

INHERITED = tuple(path for path, key in kinds.walk(PROGRAM_KEYS) if key.inherited)
