"""One server for many tasks. tests/services has what differs between backends."""

import pytest

from tests.support.project import AWAIT_GO, eventually, processes_of
from tests.support.serving import ASK, KILL, LLM, SERVER, after, services, user


@pytest.fixture(autouse=True)
def server(project):
    if project.target.name.startswith("nemo"):
        pytest.skip("nemo-run's executors refuse a shared service")
    project.write("server.py", SERVER)


@pytest.mark.essential
def test_a_service_starts_once_for_all_users_and_is_gone_when_the_run_ends(project):
    llm = {
        "inline": 'test -e "$SANDBOX_SCRATCH/quantize/model"; exec python3 server.py',
        "needs": ["quantize"],
    }
    tasks = {
        "quantize": {"inline": 'touch "$SANDBOX_OUTPUT/model"'},
        "gsm8k": user(slurm_config={"array": "0-1"}),
        "broken": user("exit 3", allow_to_fail=True),
        "mmlu": user(needs=["gsm8k", "broken"]),
        "report": {"inline": 'cat "$SANDBOX_SCRATCH"/{gsm8k/*,mmlu}/answer > "$SANDBOX_OUTPUT/all"'},
    }
    status = project.run(tasks, services={"llm": llm})
    assert not [line for line in processes_of(status.id).values() if "server.py" in line]
    assert [line.split()[:2] for line in status.read("report/all").splitlines()] == [["llm", "1"]] * 3
    assert services(status) == {"llm": ("succeeded", 1)}
    assert status.task("broken")["reason"] == "exit code 3"
    assert project.logs(status.id, "llm").count("loaded\n") == 1
    project.assert_nothing_left(status.id)


@pytest.mark.on("host", "pyxis", "hold", "hosts")
def test_when_it_dies_its_users_fail_by_its_name_and_retries_and_resume_start_it_again(project):
    first = "[[ $SANDBOX_ATTEMPT != 1 ]] ||"
    tasks = {
        "waits": user(ASK, f"{first} sleep 600"),
        "kills": user(f"{first} {{ {after('waits/answer')}; {KILL}; }}", ASK, retries=1),
        "behind": {"inline": "true", "needs": ["waits"]},
        "beside": {"inline": "true", "needs": ["kills"]},
    }
    status = project.run(tasks, services={"llm": LLM}, expect=1)
    assert status.states == {
        "waits": "failed",
        "kills": "succeeded",
        "behind": "skipped",
        "beside": "succeeded",
    }
    assert status.task("waits")["reason"] == "service llm died: exit code 7"
    assert status.read("kills/answer").split()[:2] == ["llm", "2"]
    why = project.json("why", status.id, expect=None)["failure"]
    assert (why["service"], why["lines"][-1]) == ("llm.0", "out of luck")
    assert f"`launcher logs {status.id} llm`" in project.launcher("why", status.id).stdout
    resumed = project.json("resume", status.id, "llm.ready.timeout=20m")
    assert services(resumed) == {"llm": ("succeeded", 3)}
    assert resumed.task("kills")["attempts"] == 2
    project.assert_nothing_left(status.id)


@pytest.mark.on("host", "slurm", "hosts")
def test_it_does_not_wait_for_other_work_and_does_not_start_in_vain(project):
    tasks = {
        "train": {"inline": AWAIT_GO},
        "bad": {"inline": "exit 1", "needs": []},
        "early": user(),
        "late": user(needs=["train"]),
        "never": user(needs=["bad"]),
        "unneeded": user(needs=["early"], when="failure"),
    }
    status = project.detach(tasks, services={"llm": LLM})

    def is_between_users():
        now = project.json("status", status.id, expect=None)
        return now.states["early"] == "succeeded" and services(now) == {"llm": ("pending", 1)}

    eventually(is_between_users)
    assert not [line for line in processes_of(status.id).values() if "server.py" in line]
    (status.scratch / "go").touch()
    done = project.json("wait", status.id, expect=1)
    assert [done.states[name] for name in ("late", "never", "unneeded")] == [
        "succeeded",
        "skipped",
        "skipped",
    ]
    assert services(done) == {"llm": ("succeeded", 2)}
    project.assert_nothing_left(status.id)


@pytest.mark.on("docker", "slurm", "hosts")
def test_replicas_over_two_nodes_serve_a_sweep_through_the_balancer(project):
    llm = {
        "inline": "((SANDBOX_RANK)) && exec sleep 600; exec python3 server.py",
        "replicas": 1 if "hosts" in project.target.needs else 2,  # those have two nodes
        "balance": True,
        "slurm_config": {"nodes": 2 if "hosts" in project.target.needs else 1},
    }
    wide = {"inline": llm["inline"], "slurm_config": {"nodes": 2}}
    judged = ASK.replace("LLM", "JUDGE").replace("answer", "verdict")
    score = 'echo "{\\"score\\": <<sweep.seed>>}" > "$SANDBOX_OUTPUT/metrics.json"'
    task = user(
        *[ASK] * 6,
        judged,
        score,
        uses=["llm", "judge"],
        sweep={"seed": [0, 1]},
        gates=[{"metric": "score", "min": 1}],
        slurm_config={"nodes": 2, "ntasks_per_node": 1},
    )
    task["inline"] = task["inline"].replace('/answer"', '/answer-$RANK"')
    status = project.run({"a": task}, services={"llm": llm, "judge": wide}, expect=1)
    assert status.task("a")["shards"] == {"total": 2, "succeeded": 1, "failed": 1}
    answers = [
        line.split() for path in status.scratch.glob("a/*/answer-*") for line in path.read_text().splitlines()
    ]
    assert len(answers) == 24
    assert {each[2] for each in answers} == set(map(str, range(llm["replicas"])))
    assert status.read("a/1/verdict").split()[0] == "judge"
    assert services(status) == {"llm": ("succeeded", 1), "judge": ("succeeded", 1)}
