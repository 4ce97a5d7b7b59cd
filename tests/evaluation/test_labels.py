"""A result is labelled with the settings that it really got, and an override takes effect or is refused."""

import csv
import io
import json
import random
import re
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

import launcher
from launcher.cli.commands.results import results
from launcher.config.merge.feeds import WORK_KEYS
from launcher.model.pipeline import Lock
from launcher.plan.work.counted import COUNTED
from tests.support.project import AWAIT_GO, REPOSITORY

pytestmark = pytest.mark.on("host")

# Each value comes by another route. A shard that is listed in $FAILING crashes after it has reported.
TRAIN = """
    word=0; for each in "${@:3}"; do word=${each#word=}; done
    echo "{\\"own\\": $((BS + 1))}" > "$SANDBOX_OUTPUT/params.json"
    echo "{\\"got_lr\\": $1, \\"got_seed\\": $2, \\"got_bs\\": $BS, \\"got_wd\\": $SANDBOX_VAR_wd, \\"got_word\\": $word, \\"got_own\\": $((BS + 1))}" > "$SANDBOX_OUTPUT/metrics.json"
    ! grep -qsx "$2" "$FAILING"
"""
# What the exporters would send, without their clients.
EXPORT = """
    import json, os, sys
    sys.path.insert(0, "common/scripts")
    import export_to_mlflow, export_to_wandb, exported_results

    options = exported_results.make_parser("").parse_args(["--task=train", "--task=score", *sys.argv[1:]])
    provenance = json.load(open(os.environ["SANDBOX_PROVENANCE"]))
    found = exported_results.read_results(options, provenance)
    sent = [
        [each.name, each.state, each.metrics, parameters]
        for each in found
        for parameters in (
            export_to_mlflow.for_mlflow(each, ()).parameters,
            export_to_wandb.merged_config([each], options, provenance),
        )
    ]
    json.dump(sent, open(os.environ["SANDBOX_OUTPUT"] + "/sent.json", "w"))
"""
EXPORTER = "common/scripts/export_to_file.py"
VARIABLES = {"lr": 1, "wd": 2}


def trainings(project, *failing, **more):
    project.write("train.sh", TRAIN)
    set_failing(project, *failing)
    train = {
        "script": "train.sh",
        "args": ["<<global_vars.lr>>", "<<sweep.seed>>"],
        "environment": {"BS": 64, "FAILING": str(project.folder / "failing")},
        "sweep": {"seed": [3, 4]},
    }
    score = {
        "inline": 'cp "$SANDBOX_SCRATCH/train/$SANDBOX_SHARD/metrics.json" "$SANDBOX_OUTPUT"',
        "needs_each": ["train"],
    }
    return {"prepare": {"inline": "true"}, "train": train | more, "score": score}


def add_exporter(project):
    shutil.copytree(REPOSITORY / "common/scripts", project.root / "common/scripts")
    project.write(EXPORTER, EXPORT)


def set_failing(project, *seeds):
    (project.folder / "failing").write_text("".join(f"{seed}\n" for seed in seeds))


def assert_true_label(label, metrics):
    """`label` has lr, wd, seed and the overridden keys, as far as its format shows them."""
    got = {name.removeprefix("got_"): f"{float(value):g}" for name, value in metrics.items()}
    label = {name: value for name, value in label.items() if value not in (None, "", "-")}
    wanted = {"lr": "lr", "train.args.0": "lr", "wd": "wd", "seed": "seed", "train.environment.BS": "bs"}
    wanted |= {"word": "word", "own": "own"}
    if added := label.get("train.args+"):
        label["word"] = label.get("word") or added.rpartition("=")[2]
    for key, name in wanted.items():
        assert name not in got or label.get(key, got[name]) == got[name], (key, label, got)
    assert "seed" in label and ("train.environment.BS" in label or got.get("bs", "64") == "64"), (label, got)
    return label


def unprefixed(row):
    return {
        re.sub(r"^(global_vars|sweep|overrides|params)\.", "", name): value for name, value in row.items()
    }


def reported(row):
    """The metrics of a wide row, task by task."""
    for task in ("", "train.", "score."):
        cells = {
            name.removeprefix(task): str(cell).split(" ")[0]
            for name, cell in row.items()
            if name.startswith(f"{task}got_")
        }
        if cells := {name: cell for name, cell in cells.items() if cell not in ("", "-")}:
            yield cells


def printed(*arguments):
    done = CliRunner().invoke(results, arguments, catch_exceptions=False)
    return done.stdout


def table_rows(text):
    header, *lines = (line for line in text.splitlines() if not line.startswith(("run ", " ")))
    columns = list(re.finditer(r"\S+", header))
    ends = [each.start() for each in columns[1:]] + [None]
    return [
        {each[0]: line[each.start() : end].strip() for each, end in zip(columns, ends, strict=True)}
        for line in lines
    ]


def labelled_results(ids):
    """(format, label, metrics) for everything that any format shows."""
    documents = json.loads(printed(*ids, "--json"))
    assert documents == launcher.get_results(ids)
    for run in documents:
        for each in filter(lambda each: each["metrics"], run["results"]):
            label = run["global_vars"] | each["differs"] | each["sweep"] | each["overrides"]
            assert label["wd"] and (label["lr"] or label["train.args.0"])
            yield "json", label, each["metrics"]
            assert "own" in each["params"] and ("word" in each["params"]) == bool(each["metrics"]["got_word"])
            yield "params", {name: str(value) for name, value in each["params"].items()}, each["metrics"]
            yield (
                "run",
                label | {name: value for name, value in run["global_vars"].items() if value},
                each["metrics"],
            )
    for row in launcher.compare_runs(ids):
        for metrics in reported(row["metrics"]):
            yield "python", row["differs"] | row["sweep"] | row["overrides"], metrics
    for row in csv.DictReader(io.StringIO(printed(*ids, "--csv"))):
        if row["metric"]:
            yield "csv", unprefixed(row), {row["metric"]: row["value"]}
    for row in (
        *csv.DictReader(io.StringIO(printed(*ids, "--wide", "--csv"))),
        *table_rows(printed(*ids, "--wide")),
    ):
        for metrics in reported(row):
            yield "wide", unprefixed(row), metrics
    for row in table_rows(printed(*ids)):
        if row["METRIC"]:
            value = row["VALUE"].removesuffix(" (unfinished)")
            yield "table", row | dict([row["POINT"].split("=")]), {row["METRIC"]: value}
    for row in re.findall(r"<tr>(.*?)</tr>", launcher.html_report(ids), re.S):
        text = re.sub(r"<[^>]*>", " ", row)
        if metric := re.search(r"(got_\w+)\s+(\S+)", text):
            yield "html", dict(re.findall(r"(\S+)=(\S+)", text)), {metric[1]: metric[2]}


@pytest.mark.filterwarnings("ignore:.*run \\d")  # what `rerun` cannot give back
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.filterwarnings("ignore:.*failing has changed")
def test_every_label_is_the_value_that_the_task_reported(project, monkeypatch, seed):
    dice, ids, formats, done = random.Random(seed), [], set(), set()
    tasks = trainings(project, reuse=seed == 0)
    tasks["export"] = {"script": EXPORTER, "needs": ["train", "score"], "when": "always"}
    add_exporter(project)
    project.pipeline(tasks, global_vars=VARIABLES)
    for name in ("LAUNCHER_HOME", "LAUNCHER_CLUSTERS"):
        monkeypatch.setenv(name, project.environment[name])
    monkeypatch.chdir(project.root)

    def overrides(*keys):
        chosen = [key for key in keys if dice.random() < (0.2 if key == "train.args.0" else 0.4)]
        return [f"{key}={dice.choice([5, 6, 7])}" for key in chosen]

    trained = None
    everything, typed = ("lr", "wd", "train.args.0", "train.environment.BS"), []
    actions = ["run", "resume", "from", "rerun", "continue"]

    def some_words():
        return [f"word={dice.choice([5, 6])}"] * dice.randrange(2)

    for step in range(30):  # a refusal is a step too
        if step >= 8 and done == set(actions):
            break
        action = actions[step] if step < len(actions) else dice.choice([*actions, "resume"])
        set_failing(
            project, *dice.sample([3, 4, 8], 0 if step == 1 else dice.choice([0, 1, 1])), *[4] * (step == 0)
        )
        try:
            if action in ("run", "continue"):
                typed = overrides(*everything) + ["train.sweep.seed=[4, 8, 3]"] * dice.randrange(2)
                words, earlier = some_words(), trained if action == "continue" else None
                (run,) = launcher.submit_many("p.yaml", typed, args=words, continue_run=earlier)
                trained = run
            elif action == "rerun":
                added = overrides(*everything)
                run = trained = trained.rerun(added, args=some_words())
                typed = [each for each in typed + added if not each.startswith(("train.args", "train.env"))]
            elif action == "resume":
                added = overrides(*everything)
                run = trained = trained.resume(added, rerun=["train"] * (dice.random() < 0.3))
                typed = [each for each in typed + added if not each.startswith(("train.args", "train.env"))]
            else:
                pipeline = launcher.load("p.yaml", typed + overrides("lr") * (step > 2))
                run = launcher.submit(pipeline, only=["score", "export"], from_run=trained)
        except launcher.InputError:
            continue
        status = run.wait()
        done.add(action)
        ids = list(dict.fromkeys([*ids, run.run_id]))
        for shown in (ids, [run.run_id]):
            for name, label, metrics in labelled_results(shown):
                assert_true_label(label, metrics)
                formats.add(name)
        states = {
            f"{each['task']}/{each['shard']}": each["state"]
            for each in launcher.get_results(run)[0]["results"]
        }
        for name, state, metrics, parameters in json.loads(
            Path(status["scratch_dir"], "export/sent.json").read_text()
        ):
            label = assert_true_label(unprefixed(parameters), metrics)
            assert "wd" in label and label.keys() & {"lr", "train.args.0"}
            assert state == states.get(name, "succeeded")
    assert (done, len(formats)) == (set(actions), 8)


def settings(project, *runs):
    return [
        (
            each["task"],
            (run["global_vars"] | each["differs"])["lr"],
            each["overrides"],
            each["metrics"].get("got_lr"),
        )
        for run in project.json("results", *(runs or ["last"]))
        for each in run["results"]
    ]


@pytest.mark.on("host", "ssh")
def test_resume_changes_a_variable_for_the_shards_that_it_runs(project):
    project.run(trainings(project, 4), global_vars=VARIABLES, expect=1)
    set_failing(project)
    project.launcher("resume", "last", "lr=5", "train.environment.BS=8")
    small = {"train.environment.BS": "8"}
    pairs = [(task, *rest) for task in ("train", "score") for rest in (("1", {}, 1), ("5", small, 5))]
    assert settings(project) == [("prepare", "5", {}, None), *pairs]
    for variable, old in (("lr", 5), ("wd", 2)):
        said = project.launcher("resume", "last", f"{variable}=9", expect=2).stderr
        assert f"'train' has succeeded with {variable}={old}" in said and "prepare" not in said
    project.launcher("resume", "last", "lr=9", "--rerun", "train")
    assert {(lr, got) for task, lr, _, got in settings(project) if task != "prepare"} == {("9", 9)}


def test_a_variable_whose_place_was_overridden_labels_nothing(project):
    project.run(trainings(project, 3, 4), "lr=2", global_vars=VARIABLES, expect=1)
    set_failing(project, 4)
    project.launcher("resume", "last", "train.args.0=0.2", expect=1)
    assert settings(project)[1] == ("train", None, {"train.args.0": "0.2"}, 0.2)
    assert project.json("results", "last")[0]["global_vars"] == {"lr": None, "wd": "2"}
    assert "an earlier resume has overridden" in project.launcher("resume", "last", "lr=3", expect=2).stderr


def test_resume_fills_a_variable_in_wherever_the_file_has_it(project):
    project.write(
        "jobs.py",
        """
        from dataclasses import dataclass
        from launcher import SandboxTask, TypedTask

        @dataclass
        class Double(TypedTask):
            number: int

            def build(self):
                return SandboxTask(inline=f'echo {2 * self.number} $NAME $SANDBOX_NODES > "$SANDBOX_OUTPUT/got"; [ {self.number} != 1 ]')
        """,
    )
    task = {"_target_": "jobs.Double", "config": {"number": "<<global_vars.n>>"}}
    defaults = {"environment": {"NAME": "<<global_vars.name>>", "API_KEY": "<<global_vars.api_key>>"}}
    variables = {"n": 1, "name": "run-<<global_vars.n>>", "api_key": "dummy-key-12345"}
    run = project.run(
        {"t": task},
        "t.environment.HF_TOKEN=dummy-token-678",
        global_vars=variables,
        defaults=defaults,
        expect=1,
    )
    (project.root / "p.yaml").unlink()
    project.launcher("resume", "last", "n=4", "t.slurm_config.nodes=2")
    assert run.read("t/got") == "8 run-4 2"
    shown = project.launcher("results", "last", "--json").stdout
    assert json.loads(shown)[0]["global_vars"]["name"] == "run-4" and "dummy-" not in shown
    readable = (path for path in Path(run["run_dir"]).rglob("*.json") if path.stat().st_mode & 0o044)
    assert not [path for path in readable if "dummy-" in path.read_text()]


def test_an_override_that_would_reach_no_task_is_refused(project):
    tasks = trainings(project) | {"other": {"inline": "echo <<global_vars.bs>>"}}
    run = project.run(tasks, global_vars=VARIABLES | {"bs": 1, "seed": 1, "tag": "a"})
    stored = Path(run["run_dir"], "pipeline.yaml")
    for file, overrides, message in (
        (stored, ["lr=5"], "already have the value of 'lr'"),
        ("p.yaml", ["other.sweep.bs=[3, 4]"], "in place of the global variable bs"),
        ("p.yaml", ["train.sweep.sede=[3, 4]"], "never reads <<sweep.sede>>"),
        ("p.yaml", ["seed=5"], "write train.sweep.seed="),
        ("p.yaml", ["lr=5", "train.args.0=6"], "an override of train has taken its place"),
        ("p.yaml", ["defaults.args=[5]"], "reaches no task"),
    ):
        assert message in project.launcher("plan", file, *overrides, expect=2).stderr
    assert "never reads" in project.launcher("run", "p.yaml", "other.sweep.bs=[3, 4]", expect=2).stderr
    assert "no task reads the global variable tag" in project.json("plan", "p.yaml", "tag=b")["warnings"][0]
    assert project.json("run", stored, "wd=7").task("train")["metrics"]["0"]["got_wd"] == 7
    stored.write_text(stored.read_text().partition("x-filled-in")[0])  # as an older version wrote it
    project.launcher("plan", stored, "lr=5", expect=2)


def test_from_refuses_to_leave_out_a_shard_that_a_task_would_still_read(project):
    tasks = {
        "a": {"inline": "echo <<sweep.x>>", "sweep": {"x": [1, 2]}},
        "b": {"inline": "true", "slurm_config": {"array": "0-1"}},
        "each": {"inline": "true", "needs_each": ["a"]},
        "sum": {"inline": "true", "needs": ["a", "b"]},
    }
    command = ("run", "p.yaml", "--from", project.run(tasks).id, "--only")
    stderr = project.launcher(*command, "sum", "a.sweep.x=[1]", "b.slurm_config.array=0", expect=2).stderr
    assert "a had shard 1 (x=2) too" in stderr
    assert "b had shard 1 too" in stderr
    assert project.json(*command, "each", "a.sweep.x=[1]").task("each")["shards"]["total"] == 1


def test_from_refuses_settings_that_the_inherited_outputs_did_not_get(project):
    old = project.run(trainings(project), "lr=5", global_vars=VARIABLES | {"other": 1})
    command = ("run", "p.yaml", "--only", "score", "--from", old.id)
    for overrides, message in (
        (["lr=9"], "train got lr=5, not lr=9"),
        (["score.environment.LR=<<global_vars.lr>>"], "pass lr=5"),
        (["lr=5", "wd=9"], "train got wd=2, not wd=9"),
        (["lr=5", "train.sweep.seed=[4, 3]"], "seed=3 in shard 0, not seed=4"),
        (["lr=5", "train.environment.BS=8"], "did not get environment.BS=8"),
    ):
        assert message in project.launcher(*command, *overrides, expect=2).stderr
    edited = project.run(trainings(project), *command[2:], global_vars=VARIABLES | {"wd": 9}, expect=2)
    assert "train got wd=2, not wd=9" in edited.stderr
    project.pipeline(trainings(project), global_vars=VARIABLES | {"other": 1})
    new = project.json(*command, "other=2")  # lr is not asked for, so the scores have that of their models
    assert settings(project) == [("score", "5", {}, 5)] * 2
    assert (
        "went into the outputs of train"
        in project.launcher("resume", new.id, "lr=9", "--rerun", "score", expect=2).stderr
    )
    assert "got lr=5" in project.launcher(*command[:-1], new.id, "lr=9", expect=2).stderr


def test_what_a_crashed_shard_wrote_is_neither_ranked_nor_averaged(project):
    project.run({"train": trainings(project, 3)["train"]}, global_vars=VARIABLES, expect=1)
    assert [row["state"] for row in project.json("results", "last", "--sort", "got_seed")] == [
        "succeeded",
        "failed",
    ]
    (mean,) = project.json("results", "last", "--mean-over", "seed")
    assert (mean["metrics"]["got_seed"], mean["counts"]["got_seed"], mean["count"]) == (4, 1, 2)


@pytest.mark.on("host", "pyxis")
def test_a_crashed_shard_is_exported_as_failed_however_the_export_reaches_it(project):
    def sent():
        return {name: state for name, state, *_ in json.loads(run.read("export/sent.json"))}

    add_exporter(project)
    tasks = trainings(project, allow_to_fail=True)
    project.write("train.sh", f"{TRAIN}    ((SANDBOX_SHARD))\n")
    tasks["score"] |= {"inline": f"{tasks['score']['inline']}; ((SANDBOX_SHARD))", "allow_to_fail": True}
    tasks |= {"between": {"inline": "true"}, "export": {"script": EXPORTER}}
    run = project.run(tasks, global_vars=VARIABLES)
    wanted = {"train/0": "failed", "train/1": "succeeded", "score/0": "failed", "score/1": "succeeded"}
    assert sent() == wanted
    project.launcher("resume", run.id, "train.skip=true", "--rerun", "export")
    assert sent() == {"score/0": "failed", "score/1": "succeeded"}

    tasks["export"]["needs"] = []
    tasks["prepare"]["needs"] = ["export"]
    assert "train has not ended yet" in project.run(tasks, global_vars=VARIABLES, expect=1).stderr


def test_a_pruned_point_keeps_no_other_from_being_exported(project):
    add_exporter(project)
    tasks = trainings(project) | {"export": {"script": EXPORTER, "args": ["--skip-failed=True"]}}
    tasks["prepare"]["inline"] = AWAIT_GO
    run = project.detach(tasks, global_vars=VARIABLES)
    project.launcher("prune", run.id, "train", "seed=3")
    (run.scratch / "go").touch()
    project.launcher("wait", run.id)
    for each in (run, project.json("run", "p.yaml", "--only", "export", "--from", run.id)):
        assert {name for name, *_ in json.loads(each.read("export/sent.json"))} == {"train/1", "score/1"}


def test_a_key_that_counts_for_reuse_is_shown_when_it_is_overridden():
    counted = set().union(*COUNTED.values()) - {"name", "isolation"} - COUNTED[Lock]  # those are in `lock`
    assert counted | {"sandbox", "container", "_target_", "config"} == WORK_KEYS


def test_a_variable_does_not_hide_the_fixed_option_of_a_baseline(project):
    add_exporter(project)
    project.write("t.sh", """echo "{\\"got\\": $2}" > "$SANDBOX_OUTPUT/metrics.json" """)
    tasks = {
        "train": {"script": "t.sh", "args": ["--lr 9"]},
        "score": {"script": "t.sh", "args": ["--lr <<global_vars.lr>>"]},
        "export": {"script": EXPORTER},
    }
    runs = [project.run(tasks, global_vars={"lr": lr}) for lr in (1, 2)]
    for run in (runs[1], project.json("run", "p.yaml", "--only", "export", "--from", runs[1].id)):
        for _, _, metrics, parameters in json.loads(run.read("export/sent.json")):
            assert float(parameters["lr"]) == metrics["got"]
    tasks["score"] = {"inline": "true <<global_vars.lr>>"}
    runs = [project.run(tasks | {"export": {"inline": "true"}}, global_vars={"lr": lr}).id for lr in (1, 2)]
    rows = csv.DictReader(io.StringIO(project.launcher("results", *runs, "--csv").stdout))
    assert {row["params.lr"] for row in rows if row["task"] == "train"} == {"9"}


@pytest.mark.on("host", "docker", "ssh")
def test_an_output_that_holds_a_credential_is_private_and_not_exported(project):
    add_exporter(project)
    choose = """
        import argparse, json, os, pathlib, exported_results
        folder = pathlib.Path(os.environ["SANDBOX_SCRATCH"], "a")
        files = exported_results.chosen_files(folder, argparse.Namespace(artifact=["**/*"], exclude=[]))
        pathlib.Path(os.environ["SANDBOX_OUTPUT"], "sent").write_text(" ".join(map(str, files)))
    """
    project.write(EXPORTER, choose)
    save = """cd "$SANDBOX_OUTPUT"; mkdir .hydra; echo "key: $HF_TOKEN" > .hydra/config.yaml
        ln -s .hydra/config.yaml link; echo "$OPENAI_API_KEY $TEAM" > plain.txt"""
    environment = {"HF_TOKEN": "host:T", "OPENAI_API_KEY": "token-abc123", "TEAM": "host:TEAM"}
    tasks = {"a": {"inline": save, "environment": environment}, "export": {"script": EXPORTER}}
    tasks["a"]["services"] = {
        "llm": {
            "inline": 'echo "$API_KEY" > "$SANDBOX_OUTPUT/server.txt"; sleep 600',
            "environment": {"API_KEY": "host:K"},
            "ready": {"command": 'test -s "$SANDBOX_OUTPUT/server.txt"'},
        }
    }
    status = project.run(
        tasks, env={"K": "Zx81kkqPw0aaB3", "T": "hf_0123456789abcdef", "TEAM": "the-evaluation-team"}
    )
    assert status.read("export/sent") == "plain.txt"
    assert ".hydra/config.yaml holds a credential" in project.logs(status.id, "export")
    modes = [(status.scratch / "a" / name).stat().st_mode & 0o040 for name in ("link", "plain.txt")]
    assert modes == [0, 0o040]
