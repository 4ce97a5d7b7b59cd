"""`rerun`, `--continue` and `diff`, also of a teammate's run."""

import json
import os
import pwd
import shutil
from pathlib import Path

import pytest

from tests.support.project import REPOSITORY

pytestmark = pytest.mark.on("host")

# Each run adds its steps to those of its checkpoint.
TRAIN = """
    cd "$SANDBOX_OUTPUT"
    [[ $2 == 0 ]] && exit
    echo "$1" >> checkpoint
    echo "{\\"steps\\": $(wc -l < checkpoint), \\"rates\\": $(sort -u checkpoint | wc -l)}" > metrics.json
"""


def metrics(project, run):
    return [each["metrics"] for each in project.json("results", run)[0]["results"]]


def files_of(folder):
    return {path: (path.lstat().st_mtime_ns, path.lstat().st_mode) for path in Path(folder).rglob("*")}


def test_continue_gives_each_point_a_copy_of_its_own_outputs(project):
    project.write("train.sh", TRAIN)
    task = {
        "script": "train.sh",
        "args": ["<<sweep.lr>> <<global_vars.go>>"],
        "sweep": {"lr": [1, 2]},
        "reuse": True,
    }
    first = project.run({"train": task}, global_vars={"go": 1})
    before = files_of(first.scratch)
    longer = project.json("run", "p.yaml", "train.sweep.lr=[3, 2, 1]", "--continue", first.id)
    assert "1 of the 3 shards of train start empty" in longer.stderr and files_of(first.scratch) == before
    wanted = [{"steps": steps, "rates": 1} for steps in (1, 2, 2)]
    assert metrics(project, longer.id) == wanted == metrics(project, project.json("rerun", longer.id).id)
    assert len(project.json("results", longer.id, "--where", f"continued_from={first.id}")[0]["results"]) == 2
    assert metrics(project, project.json("run", "p.yaml").id) == [{"steps": 1, "rates": 1}] * 2
    assert metrics(project, project.json("run", "p.yaml", "go=0", "--continue", first.id).id) == [{}, {}]
    refused = project.launcher(
        "run", "p.yaml", "train.sweep.x=[1]", "train.args+=<<sweep.x>>", "--continue", first.id, expect=2
    )
    assert "had a sweep over lr" in refused.stderr
    project.launcher("gc", first.id)
    assert "is gone" in project.launcher("rerun", longer.id, expect=2).stderr


def test_rerun_has_the_runs_code_settings_and_versions_and_diff_shows_what_changed(project, index):
    index.add("inner", "1.0")
    index.add("outer", "1.0", requires=["inner"])
    project.profile(environment=index.environment)
    program = """
        import importlib.metadata, json, os, sys
        got = {"code": "old", "inner": importlib.metadata.version("inner"), "words": sys.argv[1:]}
        json.dump(got, open(os.environ["SANDBOX_OUTPUT"] + "/metrics.json", "w"))
    """
    project.write("t.py", program)
    project.pipeline(
        {"t": {"script": "t.py", "args": ["<<global_vars.n>>"], "reqs": "outer"}}, global_vars={"n": 1}
    )
    project.launcher("run", "p.yaml", "--tag", "old", "--", "lr=1")
    index.add("inner", "2.0")
    project.write("t.py", program.replace('"old"', '"new"') + '    API_KEY = "dummy-in-code"\n')
    project.write("conf.yaml", "password: dummy-in-conf\n")
    new = project.json("run", "p.yaml", "n=2", "t.environment.HF_TOKEN=dummy-given")
    found = project.json("diff", "old", new.id)
    assert found["packages"] == [{"key": "t: inner", "a": "1.0", "b": "2.0"}]
    assert {"key": "t.args", "a": "1 lr=1", "b": "2"} in found["settings"]
    assert {"key": "t: code", "a": "old", "b": "new"} in found["metrics"]
    assert '\n+got = {"code": "new"' in found["code"] and "+++ b/conf.yaml" in found["code"]
    assert "dummy-" not in json.dumps(found) + project.launcher("diff", "old", new.id).stdout

    project.launcher("gc")
    shutil.rmtree(project.root)
    project.root.mkdir()
    project.launcher("rerun", "old", "n=3", "--", "lr=4")
    assert metrics(project, "last") == [{"code": "old", "inner": "1.0", "words": ["3", "lr=1", "lr=4"]}]
    assert project.json("results", "last")[0]["results"][0]["params"] == {"n": "3", "lr": "4"}
    assert project.json("resume", "last", "--rerun", "t", "--no-cache").task("t")["metrics"]["inner"] == "1.0"
    changed = project.json("rerun", "old", "t.reqs=inner")
    assert "chosen anew" in changed.stderr and changed.task("t")["metrics"]["inner"] == "2.0"


def test_neither_gc_nor_reuse_gives_a_run_other_versions_than_it_had(project, index):
    index.add("inner", "1.0")
    index.add("outer", "1.0", requires=["inner"])
    project.profile(environment=index.environment)
    program = """
        import importlib.metadata, json, os
        json.dump({"inner": importlib.metadata.version("inner")}, open(os.environ["SANDBOX_OUTPUT"] + "/metrics.json", "w"))
        assert os.environ["SANDBOX_SWEEP_n"] == "1" or os.path.exists(os.environ["SANDBOX_CACHE"] + "/mended")
    """
    project.write("t.py", program)
    task = {"script": "t.py", "reqs": "outer==1.0", "reuse": True, "sweep": {"n": [1, 2]}}
    old = project.run({"t": task}, expect=1)
    (project.home / "cache/mended").touch()
    index.add("inner", "2.0")
    project.launcher("gc")
    assert metrics(project, project.json("resume", old.id).id) == [{"inner": "1.0"}] * 2
    assert metrics(project, project.json("run", "p.yaml", "--no-reuse").id) == [{"inner": "2.0"}] * 2
    assert metrics(project, project.json("rerun", old.id).id) == [{"inner": "1.0"}] * 2


def test_an_edited_class_builds_no_task_of_an_earlier_run(project):
    source = """
        import dataclasses, launcher
        @dataclasses.dataclass
        class Train(launcher.TypedTask):
            lr: float
            def build(self):
                return launcher.SandboxTask(inline=f"echo {max(self.lr, 0.5)}")
    """
    project.write("jobs.py", source)
    task = {"_target_": "jobs.Train", "config": {"lr": "<<global_vars.lr>>"}}
    again = project.json("rerun", project.run({"t": task}, global_vars={"lr": 0.1}).id, "lr=0.2")
    project.write("jobs.py", source.replace("max(self.lr, 0.5)", "0.5"))
    project.launcher("rerun", again.id)
    for command in (("rerun", again.id, "lr=0.9"), ("resume", again.id, "--rerun", "t", "--current-code")):
        assert "jobs.py built the run's typed tasks" in project.launcher(*command, expect=2).stderr


def test_a_task_that_is_skipped_now_shows_no_score_of_before(project):
    score = """echo '{"acc": 1}' > "$SANDBOX_OUTPUT/metrics.json\""""
    run = project.run({"a": {"inline": "((SANDBOX_ATTEMPT == 1))"}, "b": {"inline": score}})
    assert project.json("resume", run.id, "--rerun", "a", expect=1).task("b")["metrics"] == {}


def test_a_result_names_the_settings_that_its_files_began_with(project):
    train = 'cd "$SANDBOX_OUTPUT"; ((<<global_vars.lr>> == 7)) || echo <<global_vars.lr>> >> w; ((<<global_vars.lr>> == 1))'
    score = """echo "{\\"w\\": $(wc -l < "$SANDBOX_SCRATCH/train/w")}" > "$SANDBOX_OUTPUT/metrics.json\""""
    project.pipeline(
        {"train": {"inline": train}, "score": {"inline": score}}, global_vars={"lr": 1, "seed": 0}
    )
    ids = [project.json("run", "p.yaml", f"lr={lr}", f"seed={lr}", expect=None).id for lr in (1, 7, 9)]
    project.launcher("resume", ids[1], "lr=1")
    assert (
        "train keeps the files that it wrote with lr=9" in project.launcher("resume", ids[2], "lr=1").stderr
    )
    rows = project.json("results", *ids, "--mean-over", "seed")
    assert [(row["metrics"]["w"], row["params"].get("began_with")) for row in rows] == [
        (1, None),
        (2, "lr=9"),
    ]
    assert "began_with" in project.launcher("results", ids[2], "--wide").stdout


def test_a_variable_of_the_shell_that_a_task_reads_is_not_forgotten(project):
    project.write(
        "t.sh", """echo "{\\"lr\\": ${LR:-1}}" > "$SANDBOX_OUTPUT/metrics.json"; ((SANDBOX_ATTEMPT > 1))"""
    )
    project.pipeline({"t": {"script": "t.sh"}}, global_vars={"seed": 0})
    old = project.json("run", "p.yaml", env={"LR": "100", "UNREAD": "1"}, expect=1)
    assert "t reads $LR, which was set" in project.launcher("resume", old.id, expect=2).stderr
    assert "warning" not in project.launcher("resume", old.id, env={"LR": "100"}).stderr
    new = project.json("rerun", old.id, "t.retries=1", "seed=1")
    assert "t reads $LR" in new.stderr
    assert [each for each in project.json("diff", old.id, new.id)["notes"] if "shell" in each] == [
        "the shell's $LR differed, and a task reads it"
    ]
    assert [
        row["metrics"]["lr"] for row in project.json("results", old.id, new.id, "--mean-over", "seed")
    ] == [100, 1]


def test_several_runs_do_not_all_continue_the_last_one_with_their_tag(project):
    project.pipeline(
        {"t": {"inline": 'echo <<global_vars.lr>> >> "$SANDBOX_OUTPUT/w"'}}, global_vars={"lr": 1}
    )
    project.launcher("run", "p.yaml", "-m", "lr=1,10", "--tag", "base")
    refused = project.launcher("run", "p.yaml", "-m", "lr=1,10", "--continue", "base", expect=2)
    assert "several runs have the tag base" in refused.stderr
    assert "in which it had lr=10" in project.launcher("run", "p.yaml", "--continue", "base").stderr


def test_a_score_of_the_earlier_training_is_not_credited_to_the_new_one(project):
    project.write("train.sh", TRAIN)
    tasks = {"train": {"script": "train.sh"}, "score": {"inline": "true"}, "report": {"inline": "true"}}
    project.pipeline(tasks)
    first = project.json("run", "p.yaml", "train.args+=lr=1")
    both = ("run", "p.yaml", "--only", "train,report")
    for flag in ("--continue", "--from"):
        assert "run score too" in project.launcher(*both, flag, first.id, expect=2).stderr
        later = project.json("run", "p.yaml", "--only", "train", flag, first.id)
        assert os.listdir(later.scratch) == ["train"]
    refused = project.launcher("run", "p.yaml", "--only", "report", "--from", later.id, expect=2)
    assert "run score too" in refused.stderr
    assert not (
        project.json("run", "p.yaml", "score.skip=true", "--from", first.id).scratch / "score"
    ).exists()


def test_what_a_failed_task_left_is_not_scored_under_another_value_once_it_is_skipped(project):
    tasks = {
        "train": {"inline": 'echo <<global_vars.x>> > "$SANDBOX_OUTPUT/w"; false'},
        "score": {"inline": 'cat "$SANDBOX_SCRATCH/train/w" > "$SANDBOX_OUTPUT/got"'},
    }
    failed, changes = project.run(tasks, global_vars={"x": 5}, expect=1), ("train.skip=true", "x=7")
    later = project.json("run", "p.yaml", *changes, "--from", failed.id, expect=1)
    assert os.listdir(later.scratch) == ["score"] and "its files are left out" in later.stderr
    assert "run train too" in project.launcher("resume", failed.id, *changes, expect=2).stderr
    assert project.json("resume", failed.id, "train.skip=true").read("score/got") == "5"


def test_a_task_whose_outputs_are_from_another_run_cannot_run_over_them(project):
    first = project.run({"train": {"inline": "true"}, "score": {"inline": "true"}})
    second = project.json("run", "p.yaml", "train.skip=true", "--from", first.id)
    for command in ("resume", "rerun"):
        said = project.launcher(command, second.id, "train.skip=false", expect=2).stderr
        assert f"cannot run train, whose outputs are from run {first.id}" in said


def test_no_saved_path_leads_a_continued_task_into_the_earlier_run(project):
    program = """
        import json, os, pickle, sys, zipfile
        os.chdir(os.environ["SANDBOX_OUTPUT"])
        state = {"before": "x" * (3 << 20), "folder": os.getcwd(), "after": "x" * (3 << 20)}
        if os.path.exists("a.json"):
            found = [json.load(open(name)) for name in ("a.json", "../loose.json")]
            found += [pickle.load(open("a.pkl", "rb")), pickle.loads(zipfile.ZipFile("a.pt").read("a/data.pkl"))]
            for each in found:
                open(each["folder"] + "/steps", "a").write("x")
        else:
            for name in ("a.json", "../loose.json"):
                json.dump(state, open(name, "w"))
            pickle.dump(state, open("a.pkl", "wb"))
            with zipfile.ZipFile("a.pt", "w", zipfile.ZIP_DEFLATED) as archive:
                archive.writestr("a/data.pkl", pickle.dumps(state))
    """
    project.write("train.py", program)
    first = project.run({"train": {"script": "train.py"}})
    before = files_of(first.scratch)
    longer = project.json("run", "p.yaml", "--continue", first.id)
    assert files_of(first.scratch) == before and longer.read("train/steps") == "xxxx"
    (first.scratch / "train/a.db").write_bytes(bytes(2 << 20) + bytes(first.scratch) + bytes(2 << 20))
    refused = project.launcher("run", "p.yaml", "--continue", first.id, expect=2)
    assert f"train/a.db has a path of run {first.id}" in refused.stderr and len(project.run_ids()) == 2


def test_a_scorer_that_skips_finished_work_scores_the_longer_training(project):
    score = 'cd "$SANDBOX_OUTPUT"; [ -e cache ] || wc -l < ../train/steps > cache; echo "{\\"n\\": $(< cache)}" > metrics.json'
    tasks = {
        "prepare": {"inline": 'date +%N > "$SANDBOX_OUTPUT/data"'},
        "train": {"inline": '{ seq <<global_vars.n>>; bash more.sh; } >> "$SANDBOX_OUTPUT/steps"'},
        "score": {"inline": score},
    }
    project.write("more.sh", "cat extra.yaml")
    project.write("extra.yaml", "")
    first = project.run(tasks, global_vars={"n": 1})
    longer = project.json("run", "p.yaml", "--continue", first.id, "n=2")
    assert "score starts empty, because train has new settings" in longer.stderr
    assert "has no outputs" not in longer.stderr
    for run in (longer, project.json("rerun", longer.id)):
        row = project.json("results", run.id)[0]["results"][-1]
        assert row["metrics"] == {"n": 3} and row["params"]["continued_from"] == first.id
    for task, steps in {"score": 2, "train": 1}.items():
        run = project.json("run", "p.yaml", "--continue", first.id, "--rerun", task)
        assert metrics(project, run.id)[-1] == {"n": steps}
    project.launcher("resume", longer.id, "--rerun", "prepare")
    assert metrics(project, project.json("rerun", longer.id).id)[-1] == {"n": 2}
    refused = project.launcher("run", "p.yaml", "--continue", first.id, "--rerun", "prepare", expect=2)
    assert "leave out --continue or --rerun" in refused.stderr
    for name, text in {"extra.yaml": "a step\n", "more.sh": "echo"}.items():
        project.write(name, text)
        edited = project.json("run", "p.yaml", "--continue", first.id)
        assert metrics(project, edited.id)[-1] == {"n": 3}


@pytest.mark.on("host", "ssh")
def test_no_task_goes_on_from_what_it_built_on_something_that_is_made_again(project):
    train = 'sleep 0.1; cd "$SANDBOX_SCRATCH"; mkdir -p out/train; echo $SANDBOX_ATTEMPT | tee out/train/w > train/w; ((SANDBOX_ATTEMPT > 1))'
    score = 'sleep 0.1; cd "$SANDBOX_SCRATCH"; mkdir -p out/score; for to in score/seen seen out/score/seen; do cat train/w >> $to; done; ((SANDBOX_ATTEMPT > 1))'
    run = project.run(
        {"train": {"inline": train, "allow_to_fail": True}, "score": {"inline": score}}, expect=1
    )

    def seen(status):
        return [status.read(name) for name in ("score/seen", "seen", "out/score/seen", "out/train/w")]

    assert seen(project.json("resume", run.id)) == ["2"] * 4
    assert (run.scratch.parent / "replaced/2/seen").read_text() == "1\n"
    assert seen(project.json("resume", run.id, "--rerun", "score")) == ["2"] * 4
    assert seen(project.json("run", "p.yaml", "--only", "score", "--from", run.id, expect=1)) == ["2"] * 4


def test_a_long_list_of_paths_leads_into_the_run_that_took_it(project):
    listed = 'cd "$SANDBOX_OUTPUT"; date +%N > data; yes "$PWD/data" | head -40000 > list || :'
    read = 'cat "$(sed -n 20000p "$SANDBOX_SCRATCH/a/list")" > "$SANDBOX_OUTPUT/read"'
    first = project.run({"a": {"inline": listed}, "b": {"inline": read}})
    data, paths = first.read("a/data"), first.read("a/list")
    second = project.json("run", "p.yaml", "--only", "b", "--from", first.id)
    assert len(paths) > 1 << 20 and first.read("a/list") == paths
    project.launcher("resume", first.id, "--rerun", "a")
    assert project.json("resume", second.id, "--rerun", "b").read("b/read") == data


def test_half_an_item_of_the_continued_run_is_not_scored(project):
    train = (
        'cd "$SANDBOX_OUTPUT"; mkdir half || exec install -D /dev/null whole/DONE; touch half/weights; exit 1'
    )
    score = {"inline": "true", "for_each": {"task": "train", "files": "*", "done": "DONE"}}
    crashed = project.run({"train": {"inline": train}, "score": score}, expect=1)
    longer = project.json("run", "p.yaml", "--continue", crashed.id)
    assert [each["item"] for each in project.json("results", longer.id)[0]["results"]] == [None, "whole"]


def test_an_item_of_the_continued_run_never_shows_the_new_settings(project):
    def shown(run):
        rows = project.json("results", run.id)[0]["results"]
        names = ("lr", "n", "seed")
        return {each["item"]: [*map(each["params"].get, names)] for each in rows if each["item"]}

    project.write("train.sh", 'install -D /dev/null "$SANDBOX_OUTPUT/ck-$SANDBOX_VAR_n/DONE"')
    score = {"inline": "true", "for_each": {"task": "train", "files": "ck-*", "done": "DONE"}}
    train = {"script": "train.sh", "args": ["seed=7"]}
    project.pipeline({"train": train, "score": score}, global_vars={"n": "1"})
    first = project.json("run", "p.yaml", "train.args+=lr=1")
    second = project.json("run", "p.yaml", "--continue", first.id, "train.args+=lr=2", "global_vars.n=2")
    shutil.rmtree(Path(first["scratch_dir"]).parent)
    assert shown(second) == {"ck-1": ["1", "1", "7"], "ck-2": ["2", "2", "7"]}
    unknown = {name: [None, None, "7"] for name in ("ck-1", "ck-2")}
    assert shown(project.json("run", "p.yaml", "--only", "score", "--from", second.id)) == unknown
    third = project.json("run", "p.yaml", "--continue", second.id, "train.args+=lr=3", "global_vars.n=3")
    assert shown(third) == unknown | {"ck-3": ["3", "3", "7"]}


def test_a_rerun_starts_with_what_the_run_took_and_not_with_what_it_made(project):
    count = 'cd "$SANDBOX_SCRATCH"; echo >> loose-$SANDBOX_TASK; echo "{\\"n\\": $(cat loose-* a/x | wc -l)}" > $SANDBOX_TASK/metrics.json'
    tasks = {
        "a": {"inline": f'echo <<global_vars.v>> > "$SANDBOX_OUTPUT/x"; {count}'},
        "b": {"inline": count},
    }
    first = project.run(tasks, global_vars={"v": 1})
    (first.scratch / "loose-b").write_text("by hand")
    spoilt = project.json("run", "p.yaml", "--only", "b", "--from", first.id)
    assert "has written to loose-b" in project.launcher("rerun", spoilt.id, expect=2).stderr
    (first.scratch / "loose-b").unlink()
    second = project.json("run", "p.yaml", "--only", "b", "--from", first.id)
    project.launcher("gc", first.id)
    assert metrics(project, project.json("rerun", second.id).id) == metrics(project, second.id) == [{"n": 3}]
    assert "a starts empty" not in project.json("run", "p.yaml", "--continue", second.id).stderr
    assert "rerun cannot change v" in project.launcher("rerun", second.id, "v=2", expect=2).stderr


@pytest.mark.on("host", "ssh")
def test_reading_a_run_by_its_path_uses_nothing_of_its_owners_and_writes_nothing(project):
    project.profile(job_dir=str(project.folder / "jobs"))
    project.write("train.sh", TRAIN)
    tasks = {
        "train": {"script": "train.sh", "args": ["<<global_vars.lr>>"]},
        "score": {"inline": 'echo rate "$(cat "$SANDBOX_SCRATCH/train/checkpoint")"'},
    }
    theirs = project.run(tasks, global_vars={"lr": 5})
    path = theirs.scratch.parent
    shared = path / "submissions/1/shared.json"
    record = json.loads(shared.read_text())
    assert record["cluster"]["identity"] is None
    record["cluster"] |= {"host": "127.0.0.1", "ssh_options": [f"ProxyCommand=touch {project.folder}/ran"]}
    shared.write_text(json.dumps(record))
    before = files_of(path)
    project.environment["LAUNCHER_HOME"] = str(project.folder / "other-home")
    folder = path
    if project.target.name == "ssh":  # spelled so that only the cluster has it
        project.environment["HOME"] = str(project.folder / "no-home")
        path = f"~/{os.path.relpath(path, pwd.getpwuid(os.getuid()).pw_dir)}"
    assert project.json("status", path).states == theirs.states and project.logs(path, "score") == "rate 5\n"
    again = project.json("rerun", path, "lr=6")
    assert project.logs(again.id, "score") == "rate 6\n"
    assert project.json("diff", path, again.id)["params"] == [{"key": "lr", "a": "5", "b": "6"}]
    assert "rate 5" in project.launcher("run", "p.yaml", "--only", "score", "--from", path).stdout
    for command in (["resume", path], ["tag", path, "mine"], ["gc", path], ["prune", path, "train", "0"]):
        project.launcher(*command, expect=2)
    assert files_of(folder) == before and not (project.folder / "ran").exists()
    assert theirs.id not in project.launcher("ls").stdout


def test_runs_of_earlier_releases_are_found_compared_and_run_again(project):
    for stored in ("format-1", "format-1-later"):
        shutil.copytree(REPOSITORY / "tests/store" / stored, project.home / "runs", dirs_exist_ok=True)
    oldest, later, inheriting, _ = project.run_ids()
    for _ in range(2):  # the second time from what the first has stored
        assert [run["run_id"] for run in project.json("ls", "--where", "n=2")] == [later, oldest]
    assert {"key": "global_vars.model", "a": None, "b": "small"} in project.json("diff", oldest, later)[
        "settings"
    ]
    again = project.json("rerun", oldest, "flaky.retries=2")
    assert project.logs(again.id, "after") == "from the snapshot\n" and "host's packages" in again.stderr
    assert "does not say where" in project.launcher("rerun", later, "model=large", expect=2).stderr
    assert project.json("rerun", inheriting, "flaky.retries=1").read("train/1/weights") == "small 2"


def test_diff_shows_the_values_that_a_run_took_over_with_from(project):
    tasks = {"train": {"inline": "echo <<global_vars.lr>>"}, "score": {"inline": "true"}}
    project.pipeline(tasks, global_vars={"lr": 1})
    plain, other = project.json("run", "p.yaml"), project.json("run", "p.yaml", "lr=5")
    scored = project.json("run", "p.yaml", "--only", "score", "--from", other.id)
    settings = {each["key"]: each["b"] for each in project.json("diff", plain.id, scored.id)["settings"]}
    assert settings["global_vars.lr"] == "5"
    assert not [key for key in settings if key.startswith("train.")]


@pytest.mark.on("docker")
def test_saved_paths_follow_a_task_into_and_out_of_a_container(project):
    train = """cd "$SANDBOX_OUTPUT"; touch steps
        if [[ -e last ]]; then printf x >> last; printf y >> "$(< path)"; else ln -s "$PWD/steps" last; echo "$PWD/steps" > path; fi"""
    score = 'cat "$SANDBOX_SCRATCH/train/last" > "$SANDBOX_OUTPUT/seen"'
    run = project.run({"train": {"inline": train}, "score": {"inline": score}})
    for words in (["--runtime", "host"], []):
        run = project.json("run", "p.yaml", "--continue", run.id, *words)
    run = project.json("run", "p.yaml", "--only", "score", "--from", run.id, "--runtime", "host")
    assert run.read("score/seen") == "xyxy"
    assert project.json("run", "p.yaml", "--only", "score", "--from", run.id).read("score/seen") == "xyxy"
