"""What one machine cannot show. Each host trusts its NFS cache for an hour, and no node's host name resolves."""

import json
import shutil
from pathlib import Path

import pytest

from tests.support.project import eventually

pytestmark = [pytest.mark.on("hosts"), pytest.mark.essential]

TWO_NODES = {"slurm_config": {"nodes": 2}}
ADDRESSES = {"n1": "10.78.0.11", "n2": "10.78.0.12"}
AWAIT = """
    tell() { touch "$SANDBOX_SCRATCH/$1"; }
    await() { until ls "$SANDBOX_SCRATCH" | grep -qx "$1"; do sleep 1; done; }
"""


def test_results_gates_and_outputs_are_seen_by_hosts_that_looked_too_early(project):
    train = """
        cd "$SANDBOX_OUTPUT"
        if ((RANK == 0)); then
          [[ ! -e metrics.json ]]; tell no-metrics; await no-model; echo weights > model
        else
          await no-metrics; echo '{"accuracy": 0.9}' > metrics.json; [[ ! -e model ]]; tell no-model
        fi
    """
    score = """
        echo "$(cat "$SANDBOX_SCRATCH/train/model") $RANK"
        ((RANK)) || echo '{"score": 7}' > "$SANDBOX_OUTPUT/metrics.json"
    """
    checks = {
        "stall": {"file": "metrics.json", "after": "10m"},
        "gates": [{"metric": "accuracy", "min": 0.5}],
    }
    tasks = {"train": {"inline": AWAIT + train, **checks}, "score": {"inline": score}}
    project.pipeline(tasks, defaults=TWO_NODES)
    done = project.launcher("run", "p.yaml", timeout=600)
    assert "weights 1" in done.stdout + done.stderr
    saved = json.loads(next(project.home.glob("runs/*/submissions/1/status.json")).read_text())
    assert [task["metrics"] for task in saved["tasks"]] == [{"accuracy": 0.9}, {"score": 7}]
    assert [task["hosts"] for task in saved["tasks"]] == [["n1", "n2"]] * 2


def test_a_live_task_reaches_its_service_shows_its_log_and_stacks_and_is_cancelled(project):
    project.write(
        "ask.py",
        """
        import os, time, urllib.request

        def rest():
            time.sleep(3600)

        url = os.environ["SANDBOX_SERVICE_WEB_URL"]
        print("rank", os.environ["RANK"], os.environ["MASTER_ADDR"], urllib.request.urlopen(url).status)
        rest()
        """,
    )
    web = {"inline": 'exec python -m http.server "$SANDBOX_PORT"', "ready": {"http": "/"}}
    status = project.detach({"a": {"script": "ask.py", "services": {"web": web}, **TWO_NODES}})
    log = Path(status["run_dir"], "records/tasks/a/0/1/rank-1.log")
    # The hosts never write an open file back unasked, so `stall` would see nothing either.
    eventually(lambda: log.exists() and log.read_text(), "rank 1's open log to reach the server", 600)
    assert log.read_text() == f"rank 1 {ADDRESSES['n1']} 200\n"

    def sampled_hosts():
        rows = project.json("top", status.id)
        return {row["host"] for row in rows if row["memory_mib"] and not row["service"]} == {"n1", "n2"}

    eventually(sampled_hosts, "a sample of each rank", 300)
    groups = project.json("stacks", status.id)
    assert [(group["ranks"], "in rest" in group["stack"]) for group in groups] == [([0, 1], True)], groups
    assert project.json("cancel", status.id, expect=None)["state"] == "cancelled"


def test_a_hold_resumes_reruns_and_cancels_a_run_whose_files_it_has_seen(project):
    hold, env = project.start_hold("--nodes=2", "--cpus=2")["name"], {"MY_TOKEN": "s3cret-value"}
    inline = """
        [[ $TOKEN == s3cret-* ]]
        ((SANDBOX_ATTEMPT > 1))
        echo "$MASTER_ADDR" > "$SANDBOX_OUTPUT/$SANDBOX_ATTEMPT.$RANK"
        ((SANDBOX_ATTEMPT == 2)) || sleep 3600
    """
    task = {"inline": inline, "environment": {"TOKEN": "host:MY_TOKEN"}, **TWO_NODES}
    status = project.run({"a": task}, "--in", hold, env=env, expect=1)
    assert project.json("resume", status.id, "--in", hold, env=env)["state"] == "succeeded"
    assert status.read("a/2.1") == ADDRESSES["n1"]
    project.json("resume", status.id, "--rerun=a", "--detach", "--in", hold, env=env)
    job_folder = status.scratch.parent
    eventually(lambda: len(list(job_folder.glob("**/a/3.?"))) == 2, "both ranks of the third attempt", 300)
    assert sorted(path.name for path in (status.scratch / "a").iterdir()) == ["3.0", "3.1"]
    assert project.json("cancel", status.id, expect=None)["state"] == "cancelled"


def test_a_faulty_node_is_left_by_slurms_name_and_gc_deletes_the_run(project):
    project.stand_in(
        "srun",
        f"""
        [[ $* == *entry.sh* && $SLURMD_NODENAME == n1 ]] && echo 'No space left on device' >&2 && exit 1
        exec {shutil.which("srun")} "$@"
        """,
    )
    status = project.run({"a": {"inline": "true"}})
    assert (status.task("a")["attempts"], status.task("a")["hosts"]) == (3, ["n2"])
    project.launcher("gc", status.id)
    assert list(project.home.glob("runs/*")) == list(project.home.glob("runs/.*")) == []


def test_a_login_node_behind_ssh_sends_what_another_host_has_appended(project):
    options = ["StrictHostKeyChecking=no", "UserKnownHostsFile=/dev/null", "ControlPersist=30"]
    project.profile(host=ADDRESSES["n1"], ssh_options=options, job_dir=str(project.folder / "jobs"))
    inline = """
        for word in one two; do echo $word | tee -a "$SANDBOX_OUTPUT/words"; await $word; done
    """
    status = project.detach({"a": {"inline": AWAIT + inline, "slurm_config": {"partition": "cpu"}}})
    log = status.scratch.parent / "records/tasks/a/0/1/rank-0.log"
    for word, text in (("one", "one\n"), ("two", "one\ntwo\n")):
        eventually(lambda text=text: log.exists() and log.read_text() == text, "the line", 300)
        assert project.logs(status.id, "a", "--rank=0") == text
        project.launcher("results", status.id, "--fetch", "fetched")
        assert next(project.root.glob("fetched/**/words")).read_text() == text
        (status.scratch / word).touch()
    project.json("wait", status.id)
