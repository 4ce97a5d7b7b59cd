"""Arrays and sweeps."""

import pytest

DESCRIBE = 'echo "$SANDBOX_SHARD $SANDBOX_SHARDS $SLURM_ARRAY_TASK_ID $SLURM_ARRAY_TASK_COUNT" >> "$SANDBOX_OUTPUT/said"'


def test_one_failed_shard_fails_the_task_and_resume_runs_it_alone(project):
    """The test cluster's MaxArraySize is 101, so this array is split."""
    inline = f"{DESCRIBE}; cat note.txt; ((SANDBOX_SHARD != 250 || SANDBOX_ATTEMPT > 1)) || exit 6"
    project.write("note.txt", "original\n")
    status = project.run(
        {"a": {"inline": inline, "slurm_config": {"array": "1,4,250"}}, "b": {"inline": "true"}}, expect=1
    )
    assert status.states == {"a": "failed", "b": "skipped"}
    assert (status.task("a")["shards"], status.task("a")["exit_code"]) == (
        {"total": 3, "succeeded": 2, "failed": 1},
        6,
    )

    project.write("note.txt", "edited\n")
    resumed = project.json("resume", status.id)
    assert (resumed.id, resumed.states) == (status.id, {"a": "succeeded", "b": "succeeded"})
    assert [status.read(f"a/{shard}/said") for shard in (1, 4, 250)] == [
        "1 3 1 3",
        "4 3 4 3",
        "250 3 250 3\n250 3 250 3",
    ]
    assert project.logs(status.id, "a", "--shard=250", "--attempt=2", "--rank=0") == "original\n"


@pytest.mark.on("host", "slurm")
def test_a_throttle_holds_across_a_split_and_shards_retry_alone(project):
    inline = """
        ((SANDBOX_SHARD != 100 || SANDBOX_ATTEMPT > 1))
        mkdir "$SANDBOX_SCRATCH/turn"; sleep 0.5; rmdir "$SANDBOX_SCRATCH/turn"
        echo "$SANDBOX_ATTEMPT" >> "$SANDBOX_OUTPUT/attempts"
    """
    status = project.run(
        {
            "a": {"inline": inline, "retries": 1, "slurm_config": {"array": "99-101%1"}},
            "b": {"inline": "true"},
        }
    )
    assert [status.read(f"a/{shard}/attempts") for shard in (99, 100, 101)] == ["1", "2", "1"]


@pytest.mark.on("host", "docker", "slurm")
def test_a_sweep_runs_every_point_with_its_values(project):
    project.write(
        "say.sh",
        'echo "$1|$2|$PROMPT" > "$SANDBOX_OUTPUT/said"; echo "{\\"n\\": $1}" > "$SANDBOX_OUTPUT/metrics.json"',
    )
    task = {
        "script": "say.sh",
        "args": ["<<sweep.shots>> x<<sweep.prompt>>"],
        "environment": {"PROMPT": "<<sweep.prompt>>"},
        "sweep": {"shots": [0, 5], "prompt": ["a b", "$(c) & 'd'"]},
    }
    status = project.run({"a": task})
    expected = [f"{shots}|x{prompt}|{prompt}" for shots in (0, 5) for prompt in ("a b", "$(c) & 'd'")]
    assert [status.read(f"a/{shard}/said") for shard in range(4)] == expected
    assert status.task("a")["metrics"] == {"0": {"n": 0}, "1": {"n": 0}, "2": {"n": 5}, "3": {"n": 5}}
