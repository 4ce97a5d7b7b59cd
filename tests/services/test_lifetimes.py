"""When a shared service starts and stops, and what its users and the commands see of it."""

import signal
import urllib.request

import pytest

from tests.support.project import AWAIT_GO, eventually
from tests.support.serving import ASK, KILL, LLM, SERVER, services, user


@pytest.fixture(autouse=True)
def server(project):
    project.write("server.py", SERVER)


@pytest.mark.on("host", "ssh")
def test_the_commands_take_its_name_and_a_cancelled_or_stalled_user_disturbs_nobody(project):
    tasks = {
        "stays": user(ASK, AWAIT_GO, ASK),
        "cancelled": user(ASK, "sleep 600"),
        "stalls": user("sleep 600", stall="2s"),
    }
    llm = LLM | {"environment": {"COLOUR": "red", "MY_TOKEN": "host:MY_TOKEN"}}
    status = project.detach(tasks, services={"llm": llm}, env={"MY_TOKEN": "hunter2hunter2"})
    project.await_output(status, "cancelled/answer")
    now = project.json("cancel", status.id, "cancelled")
    assert services(now) == {"llm": ("running", 1)}
    assert now["services"][0]["url"].startswith("http://127.0.0.1:")
    assert "cancel those" in project.launcher("cancel", status.id, "llm", expect=2).stderr
    for words in (["llm"], ["stays", "--service=llm"]):
        assert project.launcher("exec", status.id, *words, "--", "printenv", "COLOUR").stdout == "red\n"
    eventually(lambda: any(row["task"] == "llm" for row in project.json("top", status.id)))
    assert "serve_forever" in project.json("stacks", status.id, "llm")[0]["stack"]
    forward = project.start("forward", status.id, "llm")
    assert urllib.request.urlopen(forward.stdout.readline().strip()).read().split()[:2] == [b"llm", b"1"]
    forward.send_signal(signal.SIGINT)
    eventually(lambda: project.json("status", status.id).states["stalls"] == "failed")
    (status.scratch / "go").touch()
    done = project.json("wait", status.id, expect=1)
    assert done.states == {"stays": "succeeded", "cancelled": "cancelled", "stalls": "failed"}
    assert done.task("stalls")["reason"].startswith("stalled")
    assert [line.split()[1] for line in done.read("stays/answer").splitlines()] == ["1", "1"]
    assert done["services"] == [{"name": "llm", "state": "succeeded", "starts": 1, "url": None}]
    used = project.json("usage", status.id)[0]["tasks"][0]
    assert used["task"] == "llm"
    assert used["usage"]["peak_memory_mib"] > 1
    assert used["usage"]["startup_seconds"] > 0
    assert not list(done.scratch.parent.glob("secrets/*"))


@pytest.mark.on("host")
def test_a_service_that_cannot_start_is_not_tried_for_each_shard(project):
    tasks = {"a": user(slurm_config={"array": "0-3%1"})}
    status = project.run(tasks, services={"llm": {"inline": "exit 4"}}, expect=1)
    assert status.task("a")["reason"] == "4 of 4 shards failed; shard 0: service llm died: exit code 4"
    assert services(status) == {"llm": ("failed", 1)}


@pytest.mark.on("host")
def test_shards_that_had_not_begun_when_it_died_get_a_new_one(project):
    tasks = {
        "a": user(f"((SANDBOX_SHARD)) || {{ {KILL} || sleep 600; }}", ASK, slurm_config={"array": "0-2%1"})
    }
    status = project.run(tasks, services={"llm": LLM}, expect=1)
    assert status.task("a")["shards"] == {"total": 3, "succeeded": 2, "failed": 1}
    assert services(status) == {"llm": ("succeeded", 2)}


@pytest.mark.on("host")
@pytest.mark.parametrize(
    ("then", "reason"),
    [
        ("sleep 1; exit 7", "died: exit code 7"),
        ("sleep 600", "no longer passes its ready check: Connection refused"),
    ],
)
def test_a_user_that_hides_the_death_of_its_service_does_not_succeed(project, then, reason):
    llm = {"inline": f"python3 server.py || {{ {then}; }}", "ready": LLM["ready"]}
    status = project.run({"a": user(f"{KILL} || true")}, services={"llm": llm}, expect=1)
    assert status.task("a")["reason"] == f"service llm {reason}"


@pytest.mark.on("host")
def test_it_has_no_shard_and_keeps_nothing_of_a_model_that_was_made_again(project):
    script = """
        [[ ! ${SANDBOX_SHARD+set} ]]
        cp -n "$SANDBOX_SCRATCH/quantize/model" "$SANDBOX_OUTPUT/engine"
        exec python3 server.py
    """
    project.write("serve.sh", f"set -e\n{script}")
    tasks = {
        "quantize": {"inline": 'echo $SANDBOX_ATTEMPT > "$SANDBOX_OUTPUT/model"'},
        "a": user(f"((SANDBOX_ATTEMPT > 1)) || {KILL}"),
    }
    status = project.run(tasks, services={"llm": {"script": "serve.sh", "needs": ["quantize"]}}, expect=1)
    assert project.json("resume", status.id, "--rerun", "quantize").read("llm/engine") == "2"


@pytest.mark.on("host")
def test_an_optional_service_is_not_awaited_and_may_die(project):
    shared = {
        "llm": {"inline": "exit 1", "optional": True},
        "slow": {"inline": "sleep 600", "optional": True},
    }
    task = user('echo "${SANDBOX_SERVICE_LLM_URL-none}" > "$SANDBOX_OUTPUT/url"', uses=[*shared])
    assert project.run({"a": task}, services=shared).read("a/url") == "none"


@pytest.mark.on("host", "slurm")
def test_it_does_not_start_on_what_a_failed_task_left(project):
    tasks = {"quantize": {"inline": "exit 1"}, "a": user(when="always"), "b": user()}
    status = project.run(tasks, services={"llm": LLM | {"needs": ["quantize"]}}, expect=1)
    assert status.task("a")["reason"] == "service llm could not start: it needs quantize to succeed"
    assert status.states["b"] == "skipped"
    assert services(status) == {"llm": ("skipped", 0)}


@pytest.mark.on("host")
def test_on_one_gpu_each_service_is_loaded_once_and_never_waits_for_another_task(project):
    project.stand_in("nvidia-smi", "[[ $1 == --query-gpu=index,uuid ]] && echo '0, GPU-a'")
    gpu = {"slurm_config": {"gpus_per_node": 1}}
    tasks = {
        "a": user(slurm_config={"array": "0-2%1"}),
        "b": user("true", uses=["other"], slurm_config={"array": "0-2%1"}),
        "train": {"inline": "true", "needs": [], **gpu},
    }
    status = project.run(tasks, services={"llm": LLM | gpu, "other": LLM | gpu})
    assert services(status) == {"llm": ("succeeded", 1), "other": ("succeeded", 1)}
    assert status.read("a/2/answer").split()[3] == "0"
    project.pipeline({"a": user(**gpu)}, services={"llm": LLM | gpu})
    assert "task a needs 2 GPUs" in project.launcher("run", "p.yaml", expect=3).stderr


@pytest.mark.on("host", "slurm")
def test_models_take_turns_beside_one_judge_if_there_are_too_few_gpus(project):
    project.stand_in("nvidia-smi", "[[ $1 == --query-gpu=index,uuid ]] && printf '0, GPU-a\\n1, GPU-b\\n'")
    shared = dict.fromkeys(("llm", "other", "judge"), LLM | {"slurm_config": {"gpus_per_node": 1}})
    tasks = {name: user(ASK.replace("LLM", name.upper()), uses=[name, "judge"]) for name in ("llm", "other")}
    status = project.run({f"of-{name}": task for name, task in tasks.items()}, services=shared)
    assert [status.read(f"of-{name}/answer").split()[0] for name in tasks] == [*tasks]
    assert services(status) == dict.fromkeys(shared, ("succeeded", 1))


@pytest.mark.on("host", "pyxis")
def test_it_counts_for_reuse_and_does_not_start_if_all_users_are_reused(project):
    tasks = {"a": user(reuse={"code": []}), "b": user(reuse=True)}
    first = project.run(tasks, services={"llm": LLM})
    again = project.run(tasks, services={"llm": LLM})
    assert [task["reused_from"] for task in again["tasks"]] == [first.id] * 2
    assert services(again) == {"llm": ("skipped", 0)}
    project.write("server.py", SERVER + "    # better\n")
    changed = project.run(tasks, services={"llm": LLM})
    assert all("server.py" in task["rerun_because"] for task in changed["tasks"])
    assert services(changed) == {"llm": ("succeeded", 1)}


@pytest.mark.on("host")
def test_it_cannot_read_a_file_that_does_not_count_for_a_user(project):
    project.write("weights.txt", "1")
    llm = {"inline": "cat weigh*; exec python3 server.py"}
    status = project.run({"a": user(reuse={"code": ["server.py"]})}, services={"llm": llm}, expect=1)
    assert "Permission denied" in project.logs(status.id, "llm")


@pytest.mark.on("host")
def test_a_result_is_not_stored_if_the_model_changed_after_it_was_loaded(project):
    model = project.write("../models/weights", "old")
    project.write("swap.sh", f"{ASK}; echo $RANDOM > {model}")
    llm = {"inline": f"cat {model}; exec python3 server.py"}
    tasks = {
        "swap": {"script": "swap.sh", "uses": ["llm"]},
        "a": user(needs=["swap"], reuse={"code": ["server.py"]}),
    }
    status = project.run(tasks, services={"llm": llm})
    stored = next(status.scratch.parent.glob("records/tasks/a/0/1/reusable")).read_text()
    assert f"obstacle=ran while {model} changed" in stored


@pytest.mark.on("host")
def test_resume_changes_what_it_serves_only_if_no_user_has_succeeded(project):
    tasks = {"a": user(), "b": user("exit 1")}
    status = project.run(tasks, services={"llm": LLM}, expect=1)
    said = project.launcher("resume", status.id, "llm.args=[x]", expect=2).stderr
    assert "'a' has succeeded with llm as it was" in said
    project.json("resume", status.id, "llm.args=[x]", "b.inline=true", "--rerun", "a")
    rows = project.json("results", status.id)
    assert "services.llm.args" in str(rows)


@pytest.mark.on("host")
def test_resume_keeps_its_files_only_while_the_files_that_it_names_are_the_same(project):
    model, data = project.write("../model", "old"), project.write("../data", "old")
    build = (
        f'[[ -e $SANDBOX_OUTPUT/engine ]] || echo $(cat {model}) $SANDBOX_ATTEMPT > "$SANDBOX_OUTPUT/engine"'
    )
    llm = {"inline": f"{build}; exec python3 server.py"}
    run = project.run({"a": user(f"grep new {data}")}, services={"llm": llm}, expect=1)
    assert "keeps its files" not in project.launcher("resume", run.id, expect=1).stderr
    assert run.read("llm/engine") == "old 1"
    model.write_text("new")
    data.write_text("new")
    assert f"a keeps its files from before {data} changed" in project.launcher("resume", run.id).stderr
    assert run.read("llm/engine") == "new 3"
