"""`launcher shell` as a place to run the task's own command."""

import subprocess

import pytest


@pytest.mark.on("host", "docker", "pyxis", "slurm")
def test_a_live_shell_is_one_rank_in_the_project_with_the_command_in_its_history(project):
    project.write("t.sh", 'echo "$RANK/$WORLD_SIZE at $MASTER_ADDR:${MASTER_PORT:+port} got $1 $2" > said')
    task = {
        "script": "t.sh",
        "args": ["<<sweep.n>>"],
        "sweep": {"n": [7, 8]},
        "slurm_config": {"ntasks_per_node": 2},
    }
    project.pipeline({"t": task})
    shell = project.start("shell", "p.yaml", "t", "--live", "--", "a b", stdin=subprocess.PIPE)
    said = shell.communicate('eval "$(history 1 | cut -c8-)"\n', timeout=200)
    assert shell.returncode == 0, said
    assert (project.root / "said").read_text() == "0/1 at 127.0.0.1:port got 7 a b\n"
    assert sorted(path.name for path in project.root.iterdir()) == ["p.yaml", "said", "t.sh"]
