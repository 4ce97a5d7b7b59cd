"""The job that a shared service has in common with its users."""

import subprocess

import pytest

from tests.support.project import AWAIT_GO, eventually, output_of, processes_of, queued_jobs
from tests.support.serving import ASK, LLM, SERVER, after, services, user

GPU = {"slurm_config": {"gpus_per_node": 1}}


@pytest.fixture(autouse=True)
def server(project):
    project.write("server.py", SERVER)


@pytest.mark.on("slurm", "strict")
def test_only_its_users_share_its_job_and_each_has_its_own_gpus_and_memory(project):
    own = 'echo "${CUDA_VISIBLE_DEVICES:--}" > "$SANDBOX_OUTPUT/gpus"'
    tasks = {
        "before": {"inline": "true"},
        "renders": user(ASK, own, after("scores/answer"), **GPU),
        "scores": user(ASK, own, after("renders/answer")),
        "report": {"inline": "true"},
    }
    llm = LLM | {"needs": ["before"], "slurm_config": {"gpus_per_node": 1, "mem": "1G"}}
    status = project.run(tasks, services={"llm": llm})
    jobs = [task["job_id"] for task in status["tasks"]]
    assert jobs[1] == jobs[2]
    assert len(set(map(int, jobs))) == 3
    assert status.read("scores/gpus") == "-"
    served, rendered = status.read("scores/answer").split()[3], status.read("renders/gpus")
    assert served.isdecimal() and rendered.isdecimal()
    assert served != rendered or "strict" in project.target.needs  # there, each sees only its own, as 0


@pytest.mark.on("slurm")
def test_services_that_fill_their_own_nodes_have_their_users_on_another(project):
    full = LLM | {"own_nodes": True, "slurm_config": {"gpus_per_node": 2}}
    judged = ASK.replace("LLM", "JUDGE")
    task = user(ASK, judged, 'hostname >> "$SANDBOX_OUTPUT/answer"', uses=["llm", "judge"], **GPU)
    status = project.run({"a": task}, services={"llm": full, "judge": full})
    assert len({line.split()[-1] for line in status.read("a/answer").splitlines()}) == 3


@pytest.mark.on("slurm")
def test_a_pack_has_room_for_the_service_beside_its_tasks(project):
    tasks = {"before": {"inline": "true"}, "a": user(slurm_config={"array": "0-2"}, needs=["before"])}
    status = project.run(tasks, "--pack=2", services={"llm": LLM | GPU})
    assert services(status) == {"llm": ("succeeded", 1)}
    assert len({task["job_id"] for task in status["tasks"]}) == 1


@pytest.mark.on("slurm")
def test_what_can_never_fit_beside_it_is_refused_before_the_queue(project):
    hold = project.start_hold("--cpus=2")["name"]
    project.pipeline({"a": user(slurm_config={"cpus_per_task": 2})}, services={"llm": LLM})
    said = project.launcher("run", "p.yaml", "--in", hold, expect=3).stderr
    assert f"task a can never fit in hold {hold} beside llm" in said
    said = project.launcher("run", "p.yaml", "llm.slurm_config.gpus_per_node=3", expect=3).stderr
    assert "Slurm would refuse task a" in said
    assert "One job holds llm and its users" in said
    assert not project.run_ids()


@pytest.mark.on("slurm")
def test_in_a_hold_it_does_not_start_while_another_run_has_the_room_of_a_user(project):
    hold = project.start_hold("--cpus=3")["name"]
    other = project.detach({"a": {"inline": f'echo up > "$SANDBOX_OUTPUT/up"; {AWAIT_GO}'}}, "--in", hold)
    project.await_output(other, "a/up")
    tasks = {"small": user(), "large": user(needs=["small"], slurm_config={"cpus_per_task": 2})}
    status = project.detach(tasks, "--in", hold, services={"llm": LLM})
    attempt = status.scratch.parent / "records/tasks/llm/0/1"
    eventually((attempt / "waiting").exists)
    assert not list(attempt.glob("services/*/rank-0.log"))
    (other.scratch / "go").touch()
    assert services(project.json("wait", status.id)) == {"llm": ("succeeded", 1)}


@pytest.mark.on("slurm")
def test_its_job_leaves_the_queue_when_its_last_user_is_cancelled(project):
    late = {"additional_parameters": {"begin": "now+1day"}}
    tasks = {"a": user(slurm_config=late), "b": user(), "tell": {"inline": "true", "when": "always"}}
    status = project.detach(tasks, services={"llm": LLM})
    assert project.json("cancel", status.id, "a").states["b"] == "pending"
    project.json("cancel", status.id, "b")
    assert project.json("wait", status.id, expect=1).states["tell"] == "succeeded"


@pytest.mark.on("slurm")
def test_after_a_requeue_only_the_users_that_ask_for_it_run_again(project):
    waits = f"[[ $SANDBOX_ATTEMPT != 1 ]] || {AWAIT_GO}"
    tasks = {
        "done": user(),
        "again": user(ASK, waits, needs=["done"], slurm_config={"requeue": True}),
        "once": user(ASK, waits),
        "later": user(needs=["again"]),
        "report": {"inline": "true"},
    }
    status = project.detach(tasks, services={"llm": LLM})
    for name in ("again", "once"):
        project.await_output(status, f"{name}/answer")
    output_of("scontrol", "requeue", project.json("status", status.id).task("done")["job_id"])
    done = project.json("wait", status.id, expect=1)
    assert [name for name, state in done.states.items() if state != "succeeded"] == ["once"]
    assert [task["attempts"] for task in done["tasks"]] == [1, 2, 1, 1, 1]
    assert services(done) == {"llm": ("succeeded", 2)}


@pytest.mark.heavy
@pytest.mark.on("slurm")
def test_a_user_continues_beyond_the_time_limit_of_the_job(project):
    task = user(ASK, "((SANDBOX_ATTEMPT > 1)) || sleep 600", continuations=1, slurm_config={"time": "10m"})
    status = project.run(
        {"a": task, "b": user(needs=["a"], slurm_config={"time": 1})}, "--time=1", services={"llm": LLM}
    )
    assert [task["attempts"] for task in status["tasks"]] == [2, 1]
    assert services(status) == {"llm": ("succeeded", 2)}


@pytest.mark.on("slurm")
@pytest.mark.parametrize("fault", ["scancel", "runner"])
def test_no_server_outlives_its_job_or_its_runner(project, fault):
    status = project.detach({"a": user(ASK, AWAIT_GO), "b": {"inline": "true"}}, services={"llm": LLM})
    project.await_output(status, "a/answer")
    if fault == "scancel":
        output_of("scancel", project.json("status", status.id).task("a")["job_id"])
    else:
        runner = next(pid for pid, line in processes_of(status.id).items() if " runner /" in line)
        subprocess.run(["kill", "-KILL", str(runner)], check=True)
    done = project.json("wait", status.id, expect=None)
    assert done.states == {"a": "cancelled" if fault == "scancel" else "failed", "b": "skipped"}
    eventually(lambda: not queued_jobs(status.id))
    project.assert_nothing_left(status.id)
    (status.scratch / "go").touch()
    assert services(project.json("resume", status.id)) == {"llm": ("succeeded", 2)}
