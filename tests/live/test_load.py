"""What a run asks of the file system: it grows with nodes, and not with ranks."""

from pathlib import Path

import pytest

from launcher.agent.samples import last_outputs, newest_samples
from launcher.store.samples import LogClock, read_samples
from tests.support.project import eventually


@pytest.mark.on("host", "docker", "slurm")
def test_a_tiny_run_has_under_40_inodes(project):
    status = project.json("run", "-c", "true")
    assert len([status["run_dir"], *Path(status["run_dir"]).rglob("*")]) < 40


@pytest.mark.on("host", "docker", "slurm")
def test_the_ranks_of_a_node_share_their_samples_and_time_marks(project, running):
    inline = "until [[ -e $SANDBOX_SCRATCH/go ]]; do echo tick; sleep 0.5; done"
    status = running({"a": {"inline": inline, "slurm_config": {"nodes": 2, "ntasks_per_node": 2}}}, ranks=4)
    folder = Path(status["run_dir"], "records/tasks/a/0/1")
    eventually(lambda: len(last_outputs(str(folder))) == 4, "a time mark of each rank")
    assert [
        group["ranks"] for group in project.json("stacks", status.id) if "did not answer" in group["stack"]
    ] == []
    (status.scratch / "go").touch()
    project.json("wait", status.id)
    names = [path.name for path in folder.iterdir()]
    watched = {name for name in names if name.endswith((".now", ".samples", ".times"))}
    assert watched == {
        each.format(n) for n in (0, 1) for each in (".node-{}.now", "node-{}.samples", "node-{}.times")
    }
    assert sorted(read_samples(folder, names)) == [0, 1, 2, 3]
    assert all(LogClock(folder / f"rank-{rank}.log", fallback=0).when(1) for rank in range(4))


@pytest.mark.parametrize(
    "written",
    [
        {
            "node-1.samples": "3 200 9 9 0 9\n2 100 1 1 0 1\n3 100 5 5 0 5\n3 100 5 5 0 5\n",
            "node-1.times": "3 200 80\n2 150 999\n3 100 40\n",
            ".node-1.now": "2 100 1 1 0 1|100 1 1 0 1;3 200 9 8 0 9|200 9 9 0 9;\nleft over;\n",
        },
        {
            "rank-3.samples": "100 5 5 0 5\n200 9 9 0 9\n",
            "rank-3.times": "100 40\n200 80\n",
            ".rank-3.now": "200 9 8 0 9|200 9 9 0 9\n",
        },
    ],
    ids=["late and repeated lines", "an older release"],
)
def test_a_ranks_samples_and_marks_are_read_in_order(tmp_path, written):
    for name, text in written.items():
        (tmp_path / name).write_text(text)
    assert [sample.time for sample in read_samples(tmp_path, written)[3]] == [100, 200]
    assert [LogClock(tmp_path / "rank-3.log", 300).when(offset) for offset in (40, 41, 81)] == [100, 200, 300]
    assert (newest_samples(str(tmp_path))[3], last_outputs(str(tmp_path))[3]) == ("200 9 8 0 9", 200)
