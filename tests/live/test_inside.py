"""top, stacks, exec and forward, on a running job."""

import os
import pty
import signal
import socket
import subprocess
import urllib.request

import pytest

from tests.support.project import REPOSITORY, eventually, processes_of

HOLD = "until [[ -e $SANDBOX_SCRATCH/go ]]; do sleep 0.3; done"
RANKS = """
    import os, pathlib, time

    def load_batch():
        time.sleep(600)

    def wait_for_others():
        time.sleep(600)

    pathlib.Path(os.environ["SANDBOX_OUTPUT"], "metrics.json").write_text('{"loss": 2}')
    load_batch() if os.environ["RANK"] == "2" else wait_for_others()
"""
SERVER = """
    import http.server, os

    class Echo(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(body[::-1])

    http.server.ThreadingHTTPServer(("127.0.0.1", int(os.environ["SANDBOX_PORT"])), Echo).serve_forever()
"""


def execute(project, status, *words, text="", **options):
    process = project.start("exec", status.id, "a", *words, stdin=subprocess.PIPE, **options)
    stdout, stderr = process.communicate(text, timeout=120)
    return process.returncode, stdout, stderr


def post(url, data):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, data, timeout=120) as reply:
        return reply.read()


def test_every_live_command_works_on_one_job(project, running, index):
    project.write("ranks.py", RANKS)
    project.write("server.py", SERVER)
    task = {
        "script": "ranks.py",
        "reqs": "greeter",
        "environment": index.environment | {"TOKEN": "host:MY_TOKEN"},
        "slurm_config": {"nodes": 2, "ntasks_per_node": 2},
        "services": {"web": {"script": "server.py"}},
    }
    status = running({"a": task}, ranks=5, env={"MY_TOKEN": "t0ken"})

    rows = project.json("top", status.id)
    assert [(row["rank"], row["service"]) for row in rows] == [
        *((rank, None) for rank in range(4)),
        (0, "web"),
    ]
    assert all(row["task"] == "a" and row["gpus"] == [] and row["quiet_seconds"] >= 0 for row in rows)
    live = eventually(lambda: (task := project.json("status", status.id).task("a"))["metrics"] and task)
    assert (live["metrics"], live["usage"], live["quiet_seconds"] >= 0) == ({"loss": 2}, None, True)
    assert [(each["name"], each["replica"], each["url"][:7]) for each in live["services"]] == [
        ("web", 0, "http://")
    ]

    odd, rest = eventually(lambda: len(groups := project.json("stacks", status.id)) == 2 and groups)
    assert (odd["ranks"], rest["ranks"]) == ([2], [0, 1, 3])
    assert "ranks.py:4 in load_batch" in odd["stack"]
    assert "ranks.py:7 in wait_for_others" in rest["stack"]

    script = (
        'read -r line; echo "$line $RANK $TOKEN $(greeter) $(ls *.py | xargs)"; (setsid sleep 601 &); exit 7'
    )
    code, stdout, stderr = execute(project, status, "--rank=3", "--", "bash", "-c", script, text="it's $in\n")
    assert (code, stdout) == (7, "it's $in 3 t0ken greeter 1.0 ranks.py server.py\n"), stderr
    assert "sleep 601 " not in processes_of(status.id).values()
    assert execute(project, status, "--service=web", text="echo $SANDBOX_SERVICE\n")[:2] == (0, "web\n")

    forward = project.start("forward", status.id, "a", "web")
    url = forward.stdout.readline().strip()
    assert url.startswith("http://127.0.0.1:")
    data = os.urandom(3_000_000)
    assert (post(url, b"ab"), post(url, data) == data[::-1]) == (b"ba", True)
    idle = socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2])))
    lingering = project.start("exec", status.id, "a", "--", "sleep", "602")
    eventually(lambda: "sleep 602 " in processes_of(status.id).values())
    assert project.json("status", status.id)["state"] == "running"
    project.launcher("cancel", status.id)
    assert (forward.wait(60), lingering.wait(60) != 0) == (0, True)
    idle.close()
    project.assert_nothing_left(status.id)


@pytest.mark.on("hold")
def test_every_live_command_works_in_a_hold(project, running, index):
    test_every_live_command_works_on_one_job(project, running, index)


@pytest.mark.on("host", "docker", "podman", "pyxis", "ssh")
def test_an_interrupted_exec_or_forward_leaves_nothing_and_the_task_succeeds(project, running):
    project.write("server.py", SERVER)
    status = running({"a": {"inline": HOLD, "services": {"web": {"script": "server.py"}}}}, ranks=2)
    port = project.json("status", status.id).task("a")["services"][0]["url"].rpartition(":")[2]

    def visitors():
        return [
            each for each in processes_of(status.id).values() if "enter.sh" in each or each == "sleep 603 "
        ]

    forward = project.start("forward", status.id, "a", port)
    with socket.create_connection(("127.0.0.1", int(forward.stdout.readline().rpartition(":")[2]))):
        eventually(visitors, "the relay")
        command = project.start("exec", status.id, "a", "--", "sleep", "603")
        eventually(lambda: "sleep 603 " in visitors(), "the command")
        for process in (forward, command):
            process.send_signal(signal.SIGTERM)
            assert process.wait(60) == 130
        eventually(lambda: not visitors(), "both to be gone", 60)
    (status.scratch / "go").touch()
    project.json("wait", status.id)


def test_a_rank_that_is_about_to_be_ready_is_not_taken_for_gone():
    with subprocess.Popen(
        ["bash", "-c", "sleep 1; RANK=3 SANDBOX_PROCESS_MARK=$$understudy exec cat"], stdin=subprocess.PIPE
    ) as rank:
        lib = REPOSITORY / "launcher/sandbox"
        enter = ["bash", lib / "watch/enter.sh", str(rank.pid), f"{rank.pid}understudy", "bash", lib, "id"]
        enter += ["run", "printenv", "RANK"]
        assert subprocess.run(enter, capture_output=True, text=True).stdout == "3\n"
    assert "no longer running" in subprocess.run(enter, capture_output=True, text=True).stderr


@pytest.mark.on("host")
def test_forward_under_nohup_outlives_the_terminal(project, running):
    status = running({"a": {"inline": HOLD}})
    forward = project.start(
        "forward", status.id, "a", "1", preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN)
    )
    assert forward.stdout.readline().startswith("http://127.0.0.1:")
    forward.send_signal(signal.SIGHUP)
    (status.scratch / "go").touch()
    assert forward.wait(60) == 0


@pytest.mark.on("host", "docker", "podman", "pyxis", "ssh")
def test_exec_on_a_terminal_is_bash(project, running):
    status = running({"a": {"inline": HOLD}})
    ours, theirs = pty.openpty()
    terminal = {"TERM": "xterm"}  # on a dumb one, bash shows only the end of a long prompt
    shell = project.start("exec", status.id, "a", env=terminal, stdin=theirs, stdout=theirs, stderr=theirs)
    os.close(theirs)
    seen = b""
    while b"(a) " not in seen:
        seen += os.read(ours, 1000)
    os.write(ours, b"test -t 0 && exit 5\n")
    assert shell.wait(60) == 5
    os.close(ours)


@pytest.mark.on("host", "pyxis")
def test_without_py_spy_faulthandler_gives_the_stack_and_other_programs_their_tree(project, running):
    project.write("ranks.py", RANKS)
    project.write("site/sitecustomize.py", "import os; os.environ['CUSTOMIZED'] = 'yes'")
    inline = """
        python -c 'import os, sys; assert os.environ["CUSTOMIZED"] and "hook" not in str(sys.path)'
        ((RANK)) || sleep 600
        RANK=2 python ranks.py
    """
    environment = {"SANDBOX_STACKS": "faulthandler", "PYTHONPATH": "site"}
    status = running(
        {"a": {"inline": inline, "environment": environment, "slurm_config": {"ntasks_per_node": 2}}}, ranks=2
    )
    project.await_output(status, "a/metrics.json")
    (status.scratch.parent / "submissions/1/py-spy").write_text("as if for another architecture")
    shell, python = project.json("stacks", status.id, "a")
    assert shell["stack"].split() == ["bash", "sleep"]
    assert "ranks.py:4 in load_batch" in python["stack"]


@pytest.mark.on("host")
def test_wrong_names_and_tasks_that_are_not_running_are_explained(project, running):
    status = running({"a": {"inline": HOLD}, "b": {"inline": "true"}})
    for words, code, message in [
        (["exec", "last", "c"], 2, "has no task 'c'"),
        (["exec", "last", "b"], 3, "task b is not running"),
        (["exec", "last", "a", "--rank=1"], 2, "has no rank 1"),
        (["forward", "last", "a", "web"], 2, "has no service 'web'"),
        (["forward", "last", "a", "70000"], 2, "is not a port"),
        (["cancel", "last", "c"], 2, "has no task 'c'"),
    ]:
        assert message in project.launcher(*words, expect=code).stderr
    (status.scratch / "go").touch()
    project.json("wait", status.id)
    assert project.json("top", status.id) == project.json("stacks", status.id) == []


@pytest.mark.on("host", "docker", "slurm", "ssh")
def test_cancelling_one_task_skips_what_needs_it_and_spares_the_rest(project, running):
    tasks = {
        "a": {"inline": HOLD, "allow_to_fail": True, "retries": 2, "slurm_config": {"array": "0-2%1"}},
        "b": {"inline": 'touch "$SANDBOX_OUTPUT/ran"'},
        "other": {"inline": HOLD, "needs": []},
    }
    status = running(tasks, ranks=2)
    assert project.json("cancel", status.id, "a").states == {
        "a": "cancelled",
        "b": "skipped",
        "other": "running",
    }
    (status.scratch / "go").touch()
    status = project.json("wait", status.id, expect=1)
    assert (status.states["other"], status.task("a")["attempts"]) == ("succeeded", 1)
    project.assert_nothing_left(status.id)
    assert sorted(path.name for path in status.scratch.glob("[ab]/*")) == ["0"]
    assert project.json("resume", status.id)["state"] == "succeeded"


@pytest.mark.on("host", "docker", "slurm", "pyxis")
def test_an_optional_service_is_not_waited_for_and_may_die(project):
    dying = 'touch "$SANDBOX_OUTPUT/dying"; exit 3'
    services = {
        "slow": {"inline": "sleep 600", "optional": True},
        "dead": {"inline": dying, "optional": True, "slurm_config": {"ntasks_per_node": 2}},
    }
    inline = 'until [[ -e $SANDBOX_OUTPUT/dying ]]; do sleep 0.1; done; sleep 4; test -z "$SANDBOX_SERVICE_SLOW_URL"'
    status = project.run({"a": {"inline": inline, "services": services}})
    assert (status["state"], status.task("a")["attempts"]) == ("succeeded", 1)
    project.assert_nothing_left(status.id)
