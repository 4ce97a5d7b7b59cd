"""Ctrl-C at the moments when Python would lose or garble a KeyboardInterrupt."""

import json
import shutil
import subprocess
import sys

import pytest

# The launcher's own `main`, in a process that sends itself SIGINT at the chosen moment.
PRELUDE = """
import signal, sys, time
from launcher.cli import main

def press(*_):
    signal.raise_signal(signal.SIGINT)

class Attribute:
    __set_name__ = press

class Garbage:
    __del__ = press

def during_import_of(ending, action):
    class Finder:
        def find_spec(self, name, *_):
            if name.endswith(ending):
                sys.meta_path.remove(self)
                action()
    sys.meta_path.insert(0, Finder())

def create_class():
    type("Owner", (), {"attribute": Attribute()})

def once_followed(action):
    from launcher.cli.render import follow
    tell_changes = follow._tell_changes
    def act(*arguments):
        follow._tell_changes = tell_changes
        action()
    follow._tell_changes = act

def once_submitted(action):
    from launcher.api.submit import submission
    launch = submission.launch
    def launch_and_act(*arguments):
        launched = launch(*arguments)
        action()
        return launched
    submission.launch = launch_and_act
"""


def interrupted_run(project, moment):
    project.pipeline({"a": {"inline": "sleep 600"}})
    return subprocess.run(
        [sys.executable, "-P", "-c", f"{PRELUDE}\n{moment}\nmain()", "run", "p.yaml"],
        cwd=project.root,
        env=project.environment,
        capture_output=True,
        text=True,
        timeout=120,
        check=False,
    )


@pytest.mark.on("host", "slurm")
@pytest.mark.parametrize(
    "moment",
    [
        "once_followed(lambda: during_import_of('colorsys', create_class) or __import__('colorsys'))",
        "once_followed(Garbage)",
        "once_submitted(press)",
    ],
    ids=["import", "finalizer", "submitted"],
)
def test_ctrl_c_cancels_the_run_at_any_moment(project, moment):
    done = interrupted_run(project, moment)
    assert (done.returncode, "Traceback" in done.stderr) == (130, False), done.stderr
    status = project.json("status", "last")
    assert status["state"] == "cancelled"
    project.assert_nothing_left(status.id)


@pytest.mark.on("host")
@pytest.mark.parametrize("action", ["create_class", "lambda: press() or time.sleep(600)"])
def test_ctrl_c_in_an_import_before_the_submission_leaves_no_run_going(project, action):
    done = interrupted_run(project, f"during_import_of('.commands.run', {action})")
    assert (done.returncode, "Traceback" in done.stderr) == (130, False), done.stderr
    assert [run for run in project.json("ls") if run["state"] != "cancelled"] == []


# Interrupts the first poll of a newly opened run once at each of its lines, and then uses each run again.
AT_EVERY_LINE = """
    import json, sys, time, launcher

    lines, runs = set(), []

    def interrupt_at_a_new_line(frame, event, _):
        place = (frame.f_code.co_filename, frame.f_lineno)
        if not any(f"/launcher/{part}/" in place[0] for part in ("api", "state", "backends")):
            return None
        if event == "line" and place not in lines:
            lines.add(place)
            raise KeyboardInterrupt
        return interrupt_at_a_new_line

    launcher.open_run("last").tasks()  # so that nothing is left to import
    while True:
        runs.append(run := launcher.open_run("last"))
        sys.settrace(interrupt_at_a_new_line)
        try:
            run.tasks()
            break
        except KeyboardInterrupt:
            pass
        finally:
            sys.settrace(None)
    time.sleep(3)  # until each of them is due to ask Slurm again
    print(json.dumps([[f"{each.verdict.state}" for each in run.tasks()] for run in runs]))
"""


@pytest.mark.on("host", "slurm", "hold")
def test_a_run_is_still_read_correctly_after_ctrl_c_at_any_line_of_a_poll(project):
    sleeps = {"inline": 'echo up > "$SANDBOX_OUTPUT/up"; sleep 600'}
    status = project.detach({"a": {"inline": "true"}, "b": sleeps, "c": {"inline": "true"}})
    project.await_output(status, "b/up")
    command = [sys.executable, project.write("program.py", AT_EVERY_LINE)]
    said = subprocess.check_output(command, cwd=project.root, env=project.environment, text=True, timeout=240)
    states = json.loads(said)
    assert len(states) > 100
    assert states == [["succeeded", "running", "pending"]] * len(states)


@pytest.mark.on("slurm")
def test_a_programs_own_handler_gets_ctrl_c_once_the_submission_is_complete(project):
    project.pipeline({"a": {"inline": "true"}})
    project.stand_in(
        "sbatch",
        f'[[ $1 == --parsable ]] && kill -INT "$(<{project.root}/pid)"; exec {shutil.which("sbatch")} "$@"',
    )
    program = """
        import os, pathlib, signal, launcher

        pathlib.Path("pid").write_text(str(os.getpid()))
        signal.signal(signal.SIGINT, lambda number, frame: print("handled", frame is not None))
        print(launcher.submit(launcher.load("p.yaml")).wait()["state"])
    """
    command = [sys.executable, project.write("program.py", program)]
    said = subprocess.check_output(command, cwd=project.root, env=project.environment, text=True, timeout=120)
    assert said == "handled True\nsucceeded\n"
