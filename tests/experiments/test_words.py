"""The words after `--`, and `-m`."""

import json
import re
from pathlib import Path

import pytest

import launcher
from launcher.config.multirun import combinations

pytestmark = pytest.mark.on("host")

ECHO = """
    import json, os, sys
    json.dump({"got": sys.argv[1:]}, open(os.environ["SANDBOX_OUTPUT"] + "/metrics.json", "w"))
    sys.exit("lr=bad" in sys.argv)
"""


def got(status):
    return {task["name"]: task["metrics"].get("got") for task in status["tasks"]}


@pytest.fixture
def project(project):
    project.write("echo.py", ECHO)
    return project


def test_the_words_arrive_as_they_are_and_their_secrets_are_stored_nowhere(project):
    words = ["a b", "", "$HOME", "???", "${oc.env:HOME}", "<<global_vars.x>>", "--", "--json", "it's"]
    hidden = ["db.password=hunter-two", "--api-key", "dummy key 123"]
    project.pipeline(
        {"before": {"inline": "true"}, "train": {"script": "echo.py"}},
        defaults={"script": "echo.py", "args": ["first"]},
    )
    run = json.loads(project.launcher("run", "p.yaml", "--json", "--", *words, *hidden).stdout)
    written = Path(run["scratch_dir"], "train/metrics.json")
    assert json.loads(written.read_text()) == {"got": ["first", *words, *hidden]}
    assert got(run) == {"before": None, "train": ["first", *words, "db.password=***", "--api-key", "***"]}
    for path in Path(run["run_dir"]).rglob("*"):
        if path.is_file() and path.stat().st_mode & 0o044 and path != written:
            assert not re.search(b"hunter-two|dummy key", path.read_bytes()), path
    listed = project.launcher("ls").stdout
    assert "-- 'a b'" in listed and not re.search("hunter-two|dummy key", listed)


def test_with_several_scripts_the_words_go_to_the_marker(project):
    tasks = {name: {"script": "echo.py", "args": ["x"]} for name in "ab"}
    project.pipeline(tasks)
    assert "<<args>>" in project.launcher("run", "p.yaml", "--", "lr=1", expect=2).stderr
    tasks["b"]["args"] = ["x", "<<args>>", "y"]
    assert got(project.run(tasks)) == {"a": ["x"], "b": ["x", "y"]}
    project.launcher("run", "p.yaml", "--", "lr=1")
    assert got(project.json("status", "last")) == {"a": ["x"], "b": ["x", "lr=1", "y"]}
    assert "does not run" in project.launcher("run", "p.yaml", "--only", "a", "--", "lr=1", expect=2).stderr


@pytest.mark.parametrize(
    ("task", "message"),
    [
        ({"args": ["lr=<<sweep.x>>"], "sweep": {"x": [1, 2]}}, "write t.sweep.x="),
        ({"args": ["--lr <<global_vars.rate>>"]}, "write rate=VALUE before --"),
        ({"args": ["--lr $SANDBOX_VAR_rate"]}, "write rate=VALUE before --"),
        ({"args": ["<<args>>", "lr=2"]}, "sets lr again"),
        ({"args": ["--x <<args>>"]}, "an item of its own"),
        ({"script": None, "inline": "true"}, "no task has a `script`"),
        ({"args": ["lr=$LR"], "environment": {"LR": "<<sweep.x>>"}, "sweep": {"x": [1]}}, "t.sweep.x=[...]"),
        ({"sweep": {"lr": [1, 2]}}, "t.sweep.lr=[...]"),  # its script may pass on both
    ],
)
def test_a_word_that_would_be_lost_or_make_a_label_wrong_is_refused(task, message):
    pipeline = launcher.SandboxPipeline(
        global_vars={"rate": 1}, tasks={"t": launcher.SandboxTask(**{"script": "t.py"} | task)}
    )
    with pytest.raises(launcher.InputError, match=re.escape(message)):
        launcher.plan_pipeline(pipeline, "local", args=["lr=5"])


@pytest.mark.parametrize(
    ("words", "wanted"),
    [
        (["a=1,2", "+b=x,y"], ["a=1 +b=x", "a=1 +b=y", "a=2 +b=x", "a=2 +b=y"]),
        (["a=[1,2],[3]"], ["a=[1,2]", "a=[3]"]),
        (["a='x,y',z", r"b=x\,y", "c=${f:1,2}"], [r"a='x,y' b=x\,y c=${f:1,2}", r"a=z b=x\,y c=${f:1,2}"]),
        (["a=range(2)"], ["a=0", "a=1"]),
        (["a=range(0.1,0.4,0.1)"], ["a=0.1", "a=0.2", "a=0.3"]),
        (["a=choice(it's,b's)"], ["a=it's", "a=b's"]),
        (["x,y", "--lr", "1,2", "--to='a,b'"], ["x,y --lr 1 --to=a,b", "x,y --lr 2 --to=a,b"]),
    ],
)
def test_lists_are_read_as_hydra_reads_them(words, wanted):
    assert [" ".join(each) for _, each in combinations([], words)] == wanted


@pytest.mark.parametrize("text", ["a=1,", "a=glob(*)", "a=range(0)", "a=range(x)", "a=range(5000)"])
def test_a_list_that_cannot_be_honoured_is_refused(text):
    with pytest.raises(launcher.InputError, match="-m"):
        combinations([text], [])


def test_multirun_checks_all_runs_first_and_fails_if_one_does(project):
    project.pipeline({"t": {"script": "echo.py", "args": ["<<global_vars.n>>"]}}, global_vars={"n": 0})
    project.launcher("run", "p.yaml", "-m", "t.script=echo.py,absent.py", expect=2)
    assert not project.run_ids()
    done = project.launcher("run", "p.yaml", "-m", "n=1,2", "--json", "--", "lr=ok,bad", expect=1)
    assert [(run["state"], run["overrides"], got(run)["t"]) for run in json.loads(done.stdout)] == [
        (state, [f"n={n}", f"-- lr={lr}"], [n, f"lr={lr}"])
        for n in "12"
        for lr, state in (("ok", "succeeded"), ("bad", "failed"))
    ]
    assert "n=3" in project.launcher("run", "p.yaml", "-m", "n=3").stdout


def test_values_that_would_be_hidden_cannot_be_varied():
    for overrides, words in (
        ([], ["--token", "none,cls,meanpool"]),
        (["a.environment.HF_TOKEN=abc1,abc2"], []),
    ):
        with pytest.raises(launcher.InputError, match="is a credential's name") as refusal:
            combinations(overrides, words)
        assert "meanpool" not in str(refusal.value) and "abc" not in str(refusal.value)
    assert len(combinations([], ["--pool-token", "cls,mean", "--max-tokens=1,2", "--api-key", "'a,b'"])) == 4
