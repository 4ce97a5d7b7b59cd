"""`gc` frees space, and never what a live run uses."""

import pytest

HOLD = 'greeter > "$SANDBOX_OUTPUT/begun"; until [[ -e $SANDBOX_SCRATCH/go ]]; do sleep 0.1; done; greeter'


@pytest.mark.on("host", "ssh")
def test_only_what_is_over_and_was_asked_for_goes(project, index):
    task = {"reqs": "greeter==1.0", "environment": index.environment}
    ended = project.run({"a": task | {"inline": 'mkdir -m 500 "$SANDBOX_OUTPUT/locked"'}})
    live = project.detach({"a": task | {"inline": HOLD}})
    project.await_output(live, "a/begun")
    kept = project.write("../jobs/cicd/hf-cache/model", "")

    assert project.json("gc") == []
    assert "still live" in project.launcher("gc", live.id, expect=2).stderr
    listed = project.json("gc", "--older-than=0", "--dry-run")
    assert ended["run_dir"] in [each["path"] for each in listed]
    assert ended.scratch.exists()

    assert project.json("gc", "--older-than=0") == listed
    assert (project.run_ids(), ended.scratch.exists()) == ([live.id], False)
    (live.scratch / "go").touch()
    project.json("wait", live.id)

    assert [each["kind"] for each in project.json("gc", "--older-than=1d")] == ["requirements"]
    assert (project.run_ids(), list(project.folder.glob("**/cache/reqs/*")), kept.exists()) == (
        [live.id],
        [],
        True,
    )
