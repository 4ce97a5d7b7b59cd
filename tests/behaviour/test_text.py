"""Text arrives byte for byte and runs nowhere, and the task's values win."""

import json
import os

import pytest

HOSTILE = [
    "two words",
    'it\'s "quoted"',
    "$(touch pwned) `touch pwned` $HOME ${HOME}",
    '{"a": [1, 2], "b": "x,y"}',
    "a,b:c;d|e&f>g *.py ~ {a,b} !x #y %j \\n \\",
    "line one\nline two\r\n\n",
    "ünï 日本語 🚀 \x01\x7f\t",
    "-n",
    "",
]
DUMP = """
    import json, os, sys
    with open(os.environ["SANDBOX_OUTPUT"] + "/" + os.environ["SANDBOX_RANK"], "w") as file:
        json.dump({"args": sys.argv[1:], "env": dict(os.environ), "cwd": os.getcwd()}, file)
"""


def dumped(status, task="a", rank=0):
    return json.loads(status.read(f"{task}/{rank}"))


@pytest.mark.essential
def test_arguments_values_and_names_survive(project):
    project.write("odd $(name)'s.py", DUMP)
    environment = {f"V{index}": f"lit:{text}" for index, text in enumerate(HOSTILE)}
    task = {
        "script": "odd $(name)'s.py",
        "args": [HOSTILE, "--split <<global_vars.spaced>> '$V0' $V0 ${UNSET:-a*b} x$V2 $(id) *"],
        "environment": environment | {"SECRET": "host:ODD_SECRET", "name": "n", "IFS": "x", "line": "l"},
        "slurm_config": {"additional_parameters": {"comment": HOSTILE[1] + HOSTILE[4]}},
    }
    name, secret = "\n#SBATCH --nodes=99\n".join(HOSTILE), "".join(HOSTILE)
    status = project.run(
        {"a": task}, job_name=name, global_vars={"spaced": "a 'b'"}, env={"ODD_SECRET": secret}
    )
    got = dumped(status)
    split = ["--split", "a 'b'", "$V0", "two words", "a*b", f"x{HOSTILE[2]}", "$(id)", "*"]
    assert got["args"] == HOSTILE + split
    assert [got["env"][name] for name in environment] == HOSTILE
    assert (got["env"]["SECRET"], got["env"]["SANDBOX_VAR_spaced"]) == (secret, "a 'b'")
    assert (got["env"]["name"], got["env"]["line"]) == ("n", "l")
    assert status["job_name"] == got["env"]["SANDBOX_JOB_NAME"] == name
    assert list(project.folder.rglob("pwned")) == []


@pytest.mark.parametrize("odd", ["a b,c:d $(touch pwned) 'q\" %j é*", "back\\slash"])
def test_folders_may_have_any_name(project, odd):
    if "\\" in odd and project.target.name not in ("slurm", "ssh"):
        pytest.skip("a backslash is special only to Slurm and rsync")
    project.environment["LAUNCHER_HOME"] = str(project.folder / odd / "home")
    project.profile(job_dir=str(project.folder / odd / "jobs"))
    task = {"inline": 'echo done > "$SANDBOX_OUTPUT/said"; echo logged'}
    if project.target.image_kind:
        source = project.write(f"../{odd.replace(':', '')}/data/file", "mounted").parent
        task = {
            "inline": 'cat "/da ta/file"; ' + task["inline"],
            "slurm_config": {"container_mounts": [f"{source}:/da ta:ro"]},
        }
    status = project.run({"a": task})
    assert status.read("a/said") == "done"
    assert status.scratch.is_relative_to(project.folder / odd / "jobs")
    assert "logged\n" in project.logs(status.id)
    assert list(project.folder.rglob("pwned")) == []


def test_every_rank_knows_its_place(project):
    project.write("dump.py", DUMP)
    environment = {
        "MINE": "runtime:SLURM_PROCID",
        "NODE_HOME": "runtime:HOME",
        "ABSENT": "runtime:NO_SUCH_VARIABLE",
    }
    wide = {
        "script": "dump.py",
        "environment": environment,
        "slurm_config": {"nodes": 2, "ntasks_per_node": 2},
    }
    inherited = {"SLURM_PROCID": "77", "SLURM_JOB_ID": "999999", "SBATCH_PARTITION": "nonesuch", "RANK": "77"}
    status = project.run({"a": wide, "one": {"script": "dump.py", "needs": []}}, env=inherited)
    ranks = [dumped(status, rank=rank)["env"] for rank in range(4)]
    for rank, env in enumerate(ranks):
        assert {env[name] for name in ("SANDBOX_RANK", "RANK", "SLURM_PROCID", "MINE")} == {str(rank)}
        assert {env[name] for name in ("SANDBOX_LOCAL_RANK", "LOCAL_RANK", "SLURM_LOCALID")} == {
            str(rank % 2)
        }
        assert {env["SANDBOX_NODE"], env["SLURM_NODEID"]} == {str(rank // 2)}
        assert [
            env[name] for name in ("SANDBOX_NODES", "SLURM_NNODES", "SANDBOX_WORLD_SIZE", "WORLD_SIZE")
        ] == list("2244")
        assert env["NODE_HOME"] == os.environ["HOME"]
        assert "ABSENT" not in env
    assert len({(env["MASTER_ADDR"], env["MASTER_PORT"]) for env in ranks}) == 1
    with open("/proc/sys/net/ipv4/ip_local_port_range") as ephemeral:
        assert 1024 < int(ranks[0]["MASTER_PORT"]) < int(ephemeral.read().split()[0])

    alone = dumped(status, "one")
    env = alone["env"]
    assert not {"RANK", "MASTER_ADDR", "SBATCH_PARTITION"} & set(env)
    assert not [name for name in env if name.startswith("sb_")]
    assert [env[f"SANDBOX_{name}"] for name in ("RUN_ID", "TASK", "ATTEMPT", "SHARD", "SHARDS")] == [
        status.id,
        "one",
        "1",
        "0",
        "1",
    ]
    assert (alone["cwd"], env["SANDBOX_OUTPUT"]) == (env["SANDBOX_CODE"], f"{env['SANDBOX_SCRATCH']}/one")
    assert env["HF_HOME"].startswith(env["SANDBOX_CACHE"])
    if project.target.image_kind:
        assert [env[f"SANDBOX_{name}"] for name in ("CODE", "SCRATCH", "CACHE")] == [
            "/nemo_run/code",
            "/scratchspace",
            "/cache",
        ]


def test_the_tasks_value_beats_the_launchers_and_the_shells(project):
    project.write("show.sh", 'echo "$HOME $PATH $HF_HOME $MASTER_PORT $SHELLS" > "$SANDBOX_OUTPUT/$RANK"')
    environment = {
        "HOME": "/no/home",
        "PATH": "/no/bin",
        "HF_HOME": "/hf",
        "MASTER_PORT": "1",
        "SHELLS": "task",
    }
    task = {"script": "show.sh", "environment": environment, "slurm_config": {"ntasks_per_node": 2}}
    status = project.run({"a": task}, env={"SHELLS": "shell"})
    assert status.read("a/0") == status.read("a/1") == "/no/home /no/bin /hf 1 task"


@pytest.mark.on("container")
@pytest.mark.essential
def test_a_container_has_the_images_values_under_the_tasks_and_none_of_the_shells(project):
    project.write("dump.py", DUMP)
    task = {"script": "dump.py", "slurm_config": {"container": project.target.image("VENV_")}}
    shell = {
        "STRAY": "x",
        "FROM_IMAGE": "shell",
        "https_proxy": "http://127.0.0.1:9",
        "LD_LIBRARY_PATH": "/stray",
    }
    status = project.run(
        {"a": task | {"environment": {"SHADOWED": "task"}}, "b": task | {"needs": []}}, env=shell
    )
    env = dumped(status)["env"]
    assert (env["SHADOWED"], env["FROM_IMAGE"], dumped(status, "b")["env"]["SHADOWED"]) == (
        "task",
        "image",
        "image",
    )
    assert env["PATH"].startswith("/opt/venv/bin:")
    assert not {"STRAY", "https_proxy", "LAUNCHER_HOME"} & set(env)
    assert "/stray" not in env.get("LD_LIBRARY_PATH", "")


def test_an_error_in_inline_names_the_task_and_the_line(project):
    inline = 'test -f "$0"; test "$PWD" = "$SANDBOX_CODE"\ntry() {\n  ecoh hi\n}\ntry'
    status = project.run({"greet": {"inline": inline}}, expect=1)
    assert project.logs(status.id, "greet", "--rank=0") == "greet (inline): line 3: ecoh: command not found\n"


@pytest.mark.on("host", "docker", "enroot", "slurm", "pyxis")
def test_a_start_up_file_that_prints_breaks_nothing(project):
    chatter = project.write("../chatter.sh", "echo 'Loading modules: 3 2:00'; echo welcome >&2")
    gated = {
        "inline": 'echo \'{"n": 1}\' > "$SANDBOX_OUTPUT/metrics.json"',
        "gates": [{"metric": "n", "min": 1}],
    }
    tasks = {"a": gated | {"slurm_config": {"array": "0-1"}}, "b": {"inline": "exit 5"}}
    status = project.run(tasks, expect=1, env={"BASH_ENV": str(chatter)})
    assert [(task["state"], task["exit_code"]) for task in status["tasks"]] == [
        ("succeeded", 0),
        ("failed", 5),
    ]
