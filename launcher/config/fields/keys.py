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
from launcher.config.fields.reader import Reader
from launcher.config.syntax.nodes import Node
from launcher.model.pipeline import Code, Isolation, Lock, Reuse

# Under slurm_config, for a task or a service.
STEP_KEYS: Table = {
    "container": Key(
        LINE,
        "The container image. Without one, the task runs directly on the host",
        "python:3.12",
        inherited=True,
    ),
    "container_mounts": Key(
        mounts.MOUNTS,
        "Paths to mount, as `src:dst` or `src:dst:ro`. "
        "If a path has a colon, write `{source, target, read_only}`",
        '["/data:/data:ro"]',
        inherited=True,
    ),
    "mount_home": Key(BOOLEAN, "Mount your home folder in the container", "true", inherited=True),
    "docker_user": Key(
        LINE,
        "The user in a Docker container: `root`, a name or `uid:gid`. Default: your own",
        "root",
        inherited=True,
    ),
    "nodes": Key(POSITIVE, "The number of nodes. Default: 1", "2"),
    "ntasks_per_node": Key(POSITIVE, "The number of ranks on each node. Default: 1", "8"),
    "gpus_per_node": Key(
        values.GPUS,
        "GPUs on each node: a count, or on Slurm `TYPE:COUNT`. With `0` the task goes to the profile's "
        "`cpu_partition`. An empty value also requests no GPUs, but keeps the usual partition",
        "h100:2",
        "gpus",
    ),
    "cpus_per_task": Key(POSITIVE, "CPUs for each rank", "4"),
    "mem": Key(
        values.MEMORY, "Memory on each node. A bare number is MiB; `0` is all of it", "16G", "mem_mib"
    ),
    "mpi": Key(LINE, "The value of srun's `--mpi`", "pmix"),
    "srun_args": Key(
        values.WORDS,
        "Extra options for srun. Each item is split into words as in a shell",
        "[--cpu-bind=none]",
    ),
    "_factory_": Key(choice("slurm_factory"), "Use Model-Optimizer's defaults", "slurm_factory", None),
    "modelopt_install_path": Key(
        LINE,
        "The path of the modelopt package in the image. Your own copy is mounted over it",
        "/opt/modelopt",
        None,
        inherited=True,
    ),
    "local": Key(
        BOOLEAN,
        "Keep `container_mounts` in a local run with `hf_local=`, which otherwise drops them",
        "true",
        None,
        inherited=True,
    ),
}
# Under slurm_config, for a task only: its services share its allocation.
JOB_KEYS: Table = {
    "time": Key(
        TIME,
        "The time limit: `90` (minutes), `45s`, `1:30:00`, `1-00:00:00` or `unlimited`. "
        "As in Slurm, `1:30` is 90 seconds",
        "1h30m",
        "time_seconds",
    ),
    "partition": Key(LINE, "The Slurm partition", "batch"),
    "account": Key(LINE, "The Slurm account", "my-team"),
    "qos": Key(LINE, "The Slurm quality of service", "debug"),
    "constraint": Key(LINE, "Features that the nodes must have", "nvlink"),
    "reservation": Key(LINE, "The Slurm reservation", "weekend"),
    "exclusive": Key(BOOLEAN, "Share the nodes with no other job", "true"),
    "segment": Key(
        POSITIVE,
        "The value of sbatch's `--segment`: how many nodes are placed together in one network block",
        "2",
    ),
    "array": Key(
        values.ARRAY,
        "Run one shard for each number: `0-99`, `0-15:4` or `1,4,7`. Add `%8` to run at most 8 at once",
        "0-99%8",
    ),
    "requeue": Key(BOOLEAN, "Run the task again if Slurm preempts it or its node fails", "true"),
    "signal": Key(
        values.SIGNAL,
        "`SIGNAL@SECONDS`: send this signal to the ranks that long before the time limit. Needs `time`",
        "USR1@300",
    ),
    "additional_parameters": Key(
        values.SBATCH_OPTIONS,
        "Other sbatch options, by long name. Use `true` for an option with no value, "
        "and `false` to leave one out",
        "{mail-type: END, no-kill: true}",
    ),
    "host": Key(LINE, "With `--yaml`: the login node, instead of `$SLURM_HOST`", "login.example.org", None),
    "port": Key(PORT, "With `--yaml`: the login node's ssh port", "2222", None),
    "user": Key(LINE, "With `--yaml`: the user on the login node", "me", None),
}
SLURM_KEYS = STEP_KEYS | JOB_KEYS

SANDBOX_KEYS: Table = {
    "network": Key(
        choice("host", "none"),
        "`host` (the default), or `none` for no network. `none` needs a single node and no services",
        "none",
    ),
    "read_only": Key(BOOLEAN, "Make the container's root file system read-only", "true"),
    "entrypoint": Key(BOOLEAN, "Run the command through the image's entrypoint", "true"),
    "unpack": Key(BOOLEAN, "Unpack the image on each node, also where it could be mounted", "true"),
}
GATE_KEYS: Table = {
    "metric": Key(
        values.METRIC,
        "A key of the JSON file, a dotted name such as `eval.accuracy`, or a list of nested keys",
        "[results, accuracy]",
    ),
    "file": Key(
        SHARD_TEXT,
        "The JSON file to read, as a glob under `$SANDBOX_OUTPUT`. Default: `metrics.json`",
        '"**/results_*.json"',
    ),
    "min": Key(NUMBER, "The lowest value that passes", "0.5"),
    "max": Key(NUMBER, "The highest value that passes", "0.9"),
    "baseline": Key(
        TEXT, "Compare with this task's value of the same metric. That task is added to `needs`", "prepare"
    ),
    "max_drop": Key(
        values.MARGIN, "How far the value may be below the baseline's: a number or a percentage", "1%"
    ),
    "max_rise": Key(
        values.MARGIN, "How far the value may be above the baseline's: a number or a percentage", "0.05"
    ),
}
READY_KEYS: Table = {
    "http": Key(Kind(Reader.text), "Ready when an HTTP request for this path succeeds", "/health"),
    "tcp": Key(BOOLEAN, "Ready when the port accepts a connection. This is the default", "true"),
    "command": Key(values.PROBE, "Ready when this bash command succeeds", "test -e ready.txt"),
    "timeout": Key(SECONDS, "How long to wait. A bare number is seconds. Default: 30 minutes", "10m"),
}
LOCK_KEYS: Table = {
    "extras": Key(list_of("extras", values.LOCK_NAME), "Extras of the project to install too", "[gpu]"),
    "groups": Key(
        list_of("groups", values.LOCK_NAME), "Dependency groups to install beside the default ones", "[eval]"
    ),
    "default_groups": Key(BOOLEAN, "Whether to install the project's default dependency groups", "false"),
    "from_image": Key(
        list_of("from_image", values.LOCK_NAME),
        "Packages to take from the image instead of installing, along with dependencies that only they use",
        "[torch]",
    ),
}
STALL_KEYS: Table = {
    "after": Key(TIME, "The longest time without progress. A bare number is minutes", "20m"),
    "first": Key(TIME, "The time allowed for warm-up. Default: `after`", "1h"),
    "log": Key(
        LINE, "Count a line of output as progress only if it matches this regular expression", "'step \\d+'"
    ),
    "file": Key(
        LINE, "Count a change to these files as progress: a glob under `$SANDBOX_OUTPUT`", '"ckpt/*"'
    ),
    "gpu_above": Key(COUNT, "Count GPU utilization above this percentage as progress", "10"),
}
REUSE_KEYS: Table = {
    "code": Key(
        list_of("code", LINE),
        "gitignore patterns of the project files that the task uses. "
        "Default: all files except the pipeline file",
        '[train.py, "lib/**"]',
    ),
    "inputs": Key(
        list_of("inputs", Kind(values.read_input)),
        "Paths that the task reads but does not name, or the part of a mount that it reads",
        "[/data/raw]",
    ),
    "ignore": Key(
        list_of("ignore", Kind(values.read_ignored)),
        "Paths and names of variables that do not change the result",
        "[/lustre/tmp, WANDB_RUN_GROUP]",
    ),
}
FOR_EACH_KEYS: Table = {
    "task": Key(TEXT, "The task that writes the items", "prepare"),
    "files": Key(LINE, "The items: a glob of files or folders under that task's output folder", '"ckpt-*"'),
    "settle": Key(
        SECONDS,
        "An item is complete once it has not changed for this long. A bare number is seconds. Default: 10",
        "1m",
    ),
    "done": Key(LINE, "Instead, a folder is complete once this file is in it", "trainer_state.json"),
}
_STALL = record("stall", STALL_KEYS, values.make_stall, values.read_short_stall)
_REUSE = record("reuse", REUSE_KEYS, Reuse, values.read_short_reuse)
_GATES = list_of("gates", record("gate", GATE_KEYS, values.make_gate))


def _read_gates(reader: Reader, node: Node) -> object:
    """A `null` in the list removes the gates before it. merge/settings.py does that for inherited ones."""
    items = node.items()
    start = max((number + 1 for number, item in enumerate(items) if item.is_empty), default=0)
    assert _GATES.read
    return tuple(dict.fromkeys(_GATES.read(reader, node.holding(items[start:]))))


def _resources(keys: Table) -> Kind:
    return group(keys, values.make_resources)._replace(schema={"$ref": "#/definitions/slurm_config"})


# For a task or a service.
PROGRAM_KEYS: Table = {
    "script": Key(
        SHARD_TEXT,
        "The file to run: a path in the project, or an absolute path in the image. "
        "A `.py` file runs with `python`, any other with `bash`",
        "train.py",
    ),
    "args": Key(
        values.ARGS,
        "The script's arguments. Each item is split as in a shell; `<<args>>` is the words after `--`",
        "[--lr 1e-4]",
    ),
    "inline": Key(
        Kind(Reader.bash), "Lines of bash, run with `-e -o pipefail`. It takes no `args`", "echo hi"
    ),
    "_target_": Key(TEXT, "The dotted name of a typed task's class", "jobs.Train", None),
    "config": Key(values.CONFIG, "Values for the fields of the `_target_` class", "{model: small}", None),
    "reqs": Key(
        values.WORDS._replace(read=values.read_reqs),
        "Packages to install: a list of requirements, or one string with spaces between them",
        "[fire, torch >= 2]",
    ),
    "reqs_file": Key(
        TEXT, "A requirements file, `uv.lock` or `pylock.toml` in the project", "requirements.txt"
    ),
    "lock": Key(
        record("lock", LOCK_KEYS, Lock),
        "Which part of the lock file in `reqs_file` is installed",
        "{extras: [gpu]}",
    ),
    "environment": Key(
        values.ENVIRONMENT,
        "Environment variables: a mapping, or a list of them. `host:NAME` passes a secret from your shell",
        '{HF_TOKEN: "host:HF_TOKEN"}',
        inherited=True,
    ),
    "slurm_config": Key(_resources(SLURM_KEYS), "Resources and container", "{nodes: 2}", "resources"),
    "sandbox": Key(
        group(SANDBOX_KEYS, Isolation),
        "Network, file system and entrypoint settings",
        "{read_only: true}",
        "isolation",
        inherited=True,
    ),
}
SERVICE_KEYS: Table = PROGRAM_KEYS | {
    "slurm_config": PROGRAM_KEYS["slurm_config"]._replace(kind=_resources(STEP_KEYS)),
    "ready": Key(
        record("ready", READY_KEYS, values.make_readiness)._replace(write=values.write_readiness),
        "How to tell that the service is ready: one of `http`, `tcp` and `command`",
        "{http: /health}",
    ),
    "inherit": Key(
        BOOLEAN,
        "Set `false` so that the service does not inherit the task's container, mounts and environment",
        "false",
    ),
    "own_nodes": Key(
        BOOLEAN, "Do not share nodes with other replicas or services that also set `own_nodes`", "true"
    ),
    "replicas": Key(POSITIVE, "How many copies of the service run, up to 1,000. Default: 1", "2"),
    "optional": Key(BOOLEAN, "The task does not wait for this service, and goes on if it dies", "true"),
    "balance": Key(
        BOOLEAN,
        "Put a load balancer behind `$SANDBOX_SERVICE_<NAME>_URL`, which spreads requests over all replicas",
        "true",
    ),
}
SHARED_SERVICE_KEYS: Table = SERVICE_KEYS | {
    "needs": Key(values.TASK_NAMES, "Tasks that must succeed before the service starts", "[prepare]"),
}
TASK_KEYS: Table = PROGRAM_KEYS | {
    "needs": Key(
        values.TASK_NAMES,
        "Tasks that must succeed first. Default: the last task before it that has no `when`. "
        "`[]` starts it at once",
        "[prepare]",
    ),
    "needs_each": Key(
        values.TWIN_NAMES,
        "Like `needs`, but shard N waits only for shard N. The task gets their shards and sweep values",
        "[prepare]",
    ),
    "for_each": Key(
        record("for_each", FOR_EACH_KEYS, values.make_for_each),
        "One shard for each file or folder that another task writes, as soon as it is complete. "
        "`$SANDBOX_ITEM` is its path",
        '{task: prepare, files: "ckpt-*"}',
    ),
    "when": Key(
        choice("success", "failure", "always"),
        "Run if the tasks in `needs` succeeded (`success`, the default), if one failed (`failure`), "
        "or in either case (`always`)",
        "always",
    ),
    "max_parallel": Key(POSITIVE, "The most shards that run at once", "4"),
    "retries": Key(COUNT, "How many times to retry after a failure. Default: 0", "2"),
    "continuations": Key(
        COUNT,
        "How many times the task may start again when it runs out of time: after its `signal`, "
        "or at the limit if it has none. Needs `time`",
        "3",
    ),
    "allow_to_fail": Key(
        BOOLEAN, "A failure is shown, but stops no other task and does not fail the run", "true"
    ),
    "skip": Key(BOOLEAN, "Do not run the task. Tasks that need it still run", "true"),
    "services": Key(
        Kind(None, kinds.mapping(kinds.table_schema(SERVICE_KEYS), values.NAME.pattern), "data"),
        "Servers that run beside the task, in its allocation",
        "{llm: {script: serve.py}}",
    ),
    "uses": Key(
        values.SERVICE_NAMES, "Services under `pipeline` that the task waits for and talks to", "[llm]"
    ),
    "gates": Key(
        _GATES._replace(read=_read_gates),
        "Bounds that the task's metrics must meet, beside those of `defaults`. `null` removes those",
        "[{metric: accuracy, min: 0.5}]",
    ),
    "stall": Key(
        _STALL._replace(schema=kinds.any_of(_STALL.schema, kinds.ANY_TEXT)),
        "End an attempt that makes no progress for this long: a time, or a mapping",
        "20m",
    ),
    "sweep": Key(
        values.SWEEP,
        "One shard for each combination of values, or for each point of a list. Not with `array`",
        "{seed: [1, 2]}",
    ),
    "reuse": Key(
        _REUSE._replace(
            schema=kinds.any_of(BOOLEAN.schema, _REUSE.schema),
            write=lambda reuse: reuse == Reuse() or _REUSE.write(reuse),
        ),
        "Take the outputs of an earlier run that did the same work, instead of running: "
        "`true`, or a mapping that lists what the task reads",
        "{code: [train.py], inputs: [/data/raw]}",
    ),
}

CODE_KEYS: Table = {
    "root": Key(Kind(values.read_path), "The project's folder. Default: the current one", "/home/me/project"),
    "include": Key(
        list_of("include", LINE), "gitignore patterns of files to ship although git ignores them", '["*.so"]'
    ),
    "exclude": Key(
        list_of("exclude", LINE),
        "gitignore patterns of files not to ship. They take precedence over `include`",
        "[data/]",
    ),
    "extra": Key(
        values.EXTRA,
        "Files or folders from elsewhere to ship too, as `{path in the project: source}`",
        "{lib: /opt/lib}",
    ),
    "max_size": Key(values.CODE_SIZE, "The size limit for the shipped files. Default: 1G", "2G", "max_bytes"),
}
PIPELINE_KEYS: Table = {
    "tasks": Key(
        values.TASKS,
        "A mapping of names to tasks, or a list of tasks with optional `name`s",
        "{hello: {inline: echo hi}}",
    ),
    "task_configs": Key(
        list_of("task_configs", TEXT),
        "Files that each define one more task, added after `tasks`. "
        "A path starts at the current folder, or else at the pipeline file's",
        "[score.yaml]",
        None,
    ),
    "services": Key(
        Kind(None, kinds.mapping(kinds.table_schema(SHARED_SERVICE_KEYS), values.NAME.pattern), "data"),
        "Servers that start once for all tasks that name them in `uses`. Each may also have `needs`",
        "{llm: {script: serve.py}}",
    ),
    "global_vars": Key(TEXT_MAP, "Values for `<<global_vars.name>>`. One may use another", "{model: small}"),
    "defaults": Key(
        values.TASK, "Default values for the keys of every task and service", "{retries: 1}", None
    ),
    "code": Key(
        record("code", CODE_KEYS, Code)._replace(read=None),
        "Which of the project's files are shipped with a run",
        "{exclude: [data/]}",
    ),
    "allow_to_fail": Key(
        BOOLEAN,
        "Set `allow_to_fail` for every task. Only a command-line override can exempt a task",
        "true",
        None,
    ),
    "skip": Key(BOOLEAN, "Skip every task. Only a command-line override can exempt a task", "true", None),
    "test_level": Key(COUNT, "Skip every task if this is greater than `--test-level` (default 0)", "1", None),
    "pack": Key(
        COUNT,
        "On Slurm, run all tasks in one job, sized to fit the largest task this many times. "
        "With `0` (the default), each task is its own job",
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
