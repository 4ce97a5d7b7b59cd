"""Parameters, selecting runs by them, and tags."""

import csv
import io
from pathlib import Path

import pytest

import launcher
from tests.support.project import AWAIT_GO, eventually

pytestmark = pytest.mark.on("host")

TRAIN = """
    import json, os, sys
    options = dict(each.split("=", 1) for each in sys.argv[1:] if "=" in each)
    os.chdir(os.environ["SANDBOX_OUTPUT"])
    json.dump({"loss": float(options["lr"]) + int(options.get("seed", 0))}, open("metrics.json", "w"))
    own = {"model": {"width": int(options.get("width", 8)) * 2}, "folder": os.getcwd()}
    own["loggers"] = [{"name": "a", "api_key": "dummy-12345"}, ["--api-key", "dummy-12345"]]
    json.dump(own | {"api_key": "dummy-12345", "innocent": os.environ.get("MY_TOKEN")}, open("params.json", "w"))
"""


def submit(*words, **options):
    run = launcher.submit(launcher.load("p.yaml"), args=words, **options)
    assert run.wait()["state"] == "succeeded"
    return run.run_id


def test_results_show_what_differs_and_average_only_over_what_is_named(here, monkeypatch):
    here.write("train.py", TRAIN)
    score = {"inline": """echo '{"accuracy": 1}' > "$SANDBOX_OUTPUT/metrics.json\""""}
    here.pipeline(
        {"train": {"script": "train.py", "args": ["--epochs 3", "password=hunter-two"]}, "score": score}
    )
    here.environment["MY_TOKEN"] = "dummy-from-shell"
    monkeypatch.setenv("MY_TOKEN", "dummy-from-shell")
    runs = launcher.submit_many("p.yaml", args=["lr=1e-1,0.5", "seed=1,3"])
    ids = [run.wait()["run_id"] for run in runs]
    table = here.launcher("results", *ids, "--wide").stdout
    assert table.split()[:4] == ["RUN", "lr", "seed", "folder"] and "epochs" not in table
    (document,) = launcher.get_results(ids[0])
    wanted = {"epochs": "3", "lr": "1e-1", "seed": "1", "model.width": 16, "innocent": "***"}
    wanted["loggers"] = [{"name": "a"}, ["--api-key", "***"]]
    wanted["folder"] = f"{document['scratch_dir']}/train"
    assert [each["params"] for each in document["results"]] == [wanted, wanted]
    means = launcher.compare_runs(ids, mean_over="seed")
    assert [(row["params"]["lr"], row["metrics"]["loss"], row["count"]) for row in means] == [
        ("1e-1", 2.1, 2),
        ("0.5", 2.5, 2),
    ]
    chosen = here.launcher(
        "results", "--where", "lr=0.1", "--sort", "-loss", "--columns", "seed,lo*", "--csv"
    )
    assert [
        (row["params.seed"], row["loss"], row.get("accuracy"))
        for row in csv.DictReader(io.StringIO(chosen.stdout))
    ] == [
        ("3", "3.1", None),
        ("1", "1.1", None),
    ]
    lookalikes = [submit("lr=1e-4", "seed=1"), submit("lr=3e-4", "seed=3")]
    assert [row["count"] for row in launcher.compare_runs(lookalikes, mean_over="seed")] == [1, 1]
    scored = submit(only=["score"], from_run=ids[3])
    assert [run["run_id"] for run in launcher.list_runs(where={"lr": 0.5, "seed": 3})] == [scored, ids[3]]


def test_a_version_is_no_number_and_a_word_after_a_switch_is_not_lost(here):
    here.write("t.sh", """echo '{"amp": true, "rate": 1.1}' > "$SANDBOX_OUTPUT/params.json\"""")
    here.pipeline({"t": {"script": "t.sh"}})
    old, new = submit("v=1.1", "--amp", "a.txt"), submit("v=1.10", "--amp", "b.txt")
    for where, wanted in (("v=1.10", [new]), ("v=1.1", [old]), ("rate=1.10", [new, old])):
        assert [run["run_id"] for run in launcher.list_runs(where=where)] == wanted
    params = launcher.get_results(old)[0]["results"][0]["params"]
    assert (params["amp"], params["after --amp"]) == (True, "a.txt")


def test_a_mean_counts_each_value_once_and_keeps_versions_of_the_code_apart(here):
    def means():
        rows = launcher.compare_runs(ids, mean_over="seed")
        return [(row["metrics"]["loss"], row["count"], "code_hash" in row["params"]) for row in rows]

    here.write("train.py", TRAIN)
    here.pipeline({"train": {"script": "train.py", "args": ["lr=0"], "reuse": True}})
    ids = [submit(f"seed={seed}") for seed in (1, 4, 1)]
    assert means() == [(2.5, 2, False)]
    here.write("train.py", TRAIN.replace("+ int(", "+ 10 * int("))
    ids.append(submit("seed=1"))
    assert means() == [(2.5, 2, True), (10, 1, True)]
    ids = ids[1::2]
    assert means() == [(4, 1, True), (10, 1, True)]
    here.write("notes.csv", "no command reaches this file")
    ids[0] = submit("seed=3")
    hashes = sorted(launcher.open_run(each).status()["provenance"]["code_hash"][:7] for each in ids)
    assert means() == [(20, 2, True)]
    assert " + ".join(hashes) in here.launcher("results", *ids, "--mean-over", "seed").stdout


def test_a_mean_joins_no_runs_that_differ_in_what_no_column_shows(project):
    def run(seed, *words, size="1"):
        project.write("seed.txt", f"seed {seed}")
        return project.json("run", "p.yaml", f"seed={seed}", *words, env={"SIZE": size}).id

    def means(*ids):
        rows = project.json("results", *ids, "--mean-over", "seed")
        return [(row["metrics"]["n"], row["count"], row["params"].get("t.environment.SIZE")) for row in rows]

    inline = 'test -s seed.txt; cd "$SANDBOX_OUTPUT"; echo >> steps; echo "{\\"n\\": $SIZE$(wc -l < steps)<<global_vars.seed>>}" > metrics.json'
    project.pipeline(
        {"t": {"inline": inline, "environment": {"SIZE": "${oc.env:SIZE}"}}}, global_vars={"seed": 0}
    )
    first = [run(1), run(3)]
    ids = [*first, run(5, size="2"), run(7, "t.environment.SIZE=3")]
    assert means(*ids) == [(112, 2, "1"), (215, 1, "2"), (317, 1, "3")]
    assert project.launcher("results", *ids, "--mean-over", "seed").stdout.count("t.environment.SIZE") == 1
    second = [run(seed, "--continue", each) for seed, each in zip((1, 3), first, strict=True)]
    assert means(*second, run(1, "--continue", second[0])) == [(122, 2, None), (131, 1, None)]


@pytest.mark.parametrize(
    ("keys", "count"),
    [
        (
            [
                "<<global_vars.seed>> --out run-<<global_vars.seed>> --b 1 --a 2",
                "<<global_vars.seed>> --a 2 --b 1 --out run-<<global_vars.seed>>",
            ],
            2,
        ),
        (["-e 16 -b 32 <<global_vars.seed>>", "-e 32 -b 16 <<global_vars.seed>>"], 1),
        ([f"--seed <<global_vars.seed>> --out run-<<global_vars.seed>> --epochs {n}" for n in (1, 2)], 1),
        (["<<global_vars.seed>> --lr 0.1", "<<global_vars.seed>> --lr 0.2"], 1),
        ([{"SIZE": "host:S"}] * 2, 1),
        ([{"SEED": "host:S"}] * 2, 2),
    ],
)
def test_a_mean_tells_the_seed_from_a_setting_that_only_looks_like_it(project, keys, count):
    project.write("t.sh", """echo "{\\"n\\": $SANDBOX_VAR_seed}" > "$SANDBOX_OUTPUT/metrics.json\"""")
    ids = []
    for seed, each in enumerate(keys, 1):
        task = {"script": "t.sh"} | ({"environment": each} if isinstance(each, dict) else {"args": [each]})
        ids.append(project.run({"t": task}, global_vars={"seed": seed}, env={"S": f"{seed}"}).id)
    assert {row["count"] for row in project.json("results", *ids, "--mean-over", "seed")} == {count}


def test_a_mean_leaves_out_the_score_of_a_training_that_crashed(project):
    score = """echo '{"acc": <<sweep.seed>>}' > "$SANDBOX_OUTPUT/metrics.json\""""
    train = {"inline": "((<<sweep.seed>> < 9))", "sweep": {"seed": [1, 3, 9]}, "allow_to_fail": True}
    run = project.run({"train": train, "score": {"inline": score, "needs_each": ["train"]}})
    (row,) = project.json("results", run.id, "--mean-over", "seed")
    assert (row["metrics"], row["counts"]) == ({"acc": 2}, {"acc": 2})


def test_a_program_that_would_miss_its_env_file_is_warned_of(project):
    project.write(".env", "LR=5")
    project.write("t.sh", "[ ! -e .env ] || . ./.env")
    assert "t may read .env" in project.run({"t": {"script": "t.sh"}}).stderr
    for script, keys in (("t.sh", {"code": {"include": [".env"]}}), ("common/smoke/hostname.sh", {})):
        assert "may read" not in project.run({"t": {"script": script}}, **keys).stderr


def test_a_mean_joins_no_shards_of_one_run_that_did_other_work(project):
    def means(run):
        return [
            (row["metrics"]["v"], row["count"])
            for row in project.json("results", run.id, "--mean-over", "seed")
        ]

    inline = """cd "$SANDBOX_OUTPUT"; ((<<sweep.seed>> != 7 || ${FIX:-0}))
        echo "{\\"bs\\": $((<<sweep.seed>> == 5 ? 8 : 32)), \\"name\\": \\"x$RANDOM\\"}" > params.json
        echo '{"v": <<sweep.seed>>}' > metrics.json"""
    first = project.run({"t": {"inline": inline, "sweep": {"seed": [1, 3, 5, 7]}}}, expect=1)
    resumed = project.json("resume", first.id, env={"FIX": "1"})
    assert "t reads $FIX" in resumed.stderr and means(first) == [(2, 2), (5, 1), (7, 1)]
    assert means(project.json("run", "p.yaml", "t.sweep.seed=[1,3,9]", "--continue", first.id)) == [
        (2, 2),
        (9, 1),
    ]


def test_an_inherited_url_with_a_password_is_in_no_log(project):
    run = project.run(
        {"t": {"inline": "echo $DB_URL"}}, env={"DB_URL": "postgres://u:dummy-word@localhost/d"}
    )
    assert project.logs(run.id, "t") == "***\n"


def test_a_shared_row_shows_no_variable_that_an_override_took_from_one_of_its_tasks(project):
    project.write("t.sh", """echo "{\\"v\\": $1}" > "$SANDBOX_OUTPUT/metrics.json\"""")
    tasks = {"a": {"inline": "true"}, "t": {"script": "t.sh", "args": ["<<global_vars.temp>>"]}}
    project.pipeline(tasks, global_vars={"temp": 1})
    (row,) = project.json("results", project.json("run", "p.yaml", "t.args.0=5").id, "--wide")
    assert row["metrics"] == {"v": 5} and "temp" not in row["params"]


@pytest.mark.on("host", "slurm")
def test_a_credential_that_a_task_reports_is_hidden_also_from_a_shell_that_lacks_it(project):
    report = """echo "{\\"said\\": \\"$HF_TOKEN $MY_TOKEN $DATA $JUDGE\\", \\"n\\": $HF_TOKEN}" | tee {params,metrics}.json"""
    environment = {"HF_TOKEN": "host:MINE", "DATA": "host:DATA", "JUDGE": "host:JUDGE"}
    shell = {"MINE": "12345678", "MY_TOKEN": "dummy-inherited", "DATA": "imagenet", "JUDGE": "dummy-0a1b2c3d"}
    run = project.run(
        {"t": {"inline": f'cd "$SANDBOX_OUTPUT"; {report}', "environment": environment}}, env=shell
    )
    (result,) = project.json("results", run.id)[0]["results"]
    assert result["params"] == result["metrics"] == {"said": "*** *** imagenet ***", "n": 12345678}


def test_tasks_that_disagree_on_an_option_each_keep_their_own(here):
    here.write("t.sh", """echo "{\\"$SANDBOX_TASK\\": $2}" > "$SANDBOX_OUTPUT/metrics.json\"""")
    tasks = {
        "a": {"script": "t.sh", "args": ["--size $SANDBOX_SWEEP_n"], "sweep": {"n": [1, 2]}},
        "b": {"script": "t.sh", "args": ["--size 9"], "needs_each": ["a"]},
        "c": {"inline": "true", "needs": ["b"]},
    }
    here.pipeline(tasks, global_vars={"size": 5})
    run = submit()
    params = {
        (each["task"], each["shard"]): each["params"] for each in launcher.get_results(run)[0]["results"]
    }
    assert params["a", 1] == {"global_vars.size": "5", "n": "2", "size": "2"}
    assert params["b", 1] == {"global_vars.size": "5", "n": "2", "size": "9", "a.size": "2", "b.size": "9"}
    assert params["c", None] == {"global_vars.size": "5", "size": "9"}  # no task reads the variable
    for row in launcher.compare_runs(run)[:2]:
        assert {name: int(row["params"][f"{name}.size"]) for name in "ab"} == row["metrics"]
    assert [each["shard"] for each in launcher.get_results(run, where="n=2")[0]["results"]] == [1, 1]


@pytest.mark.on("host", "ssh")
def test_a_running_shard_shows_its_metrics_as_current_and_is_not_ranked(project):
    report = (
        """cd "$SANDBOX_OUTPUT"; echo '{"a": 1}' > params.json; echo '{"loss": <<sweep.n>>}' > metrics.json"""
    )
    run = project.detach(
        {"t": {"inline": f"{report}; ((SANDBOX_SHARD)) || {{ {AWAIT_GO}; }}", "sweep": {"n": [1, 2]}}}
    )

    def rows():
        (document,) = project.json("results", run.id, "--where", "a=1") or [{"results": []}]
        return [(each["state"], each["is_current"], each["metrics"]) for each in document["results"]]

    eventually(lambda: rows() == [("running", True, {"loss": 1}), ("succeeded", False, {"loss": 2})])
    assert project.launcher("results", run.id, "--sort", "loss").stdout.endswith("running    1 (so far)\n")
    (run.scratch / "go").touch()


def test_tags_name_runs_and_keep_them_from_gc(here):
    here.pipeline({"t": {"inline": "true"}}, note="first\ntry")
    old, new = submit(tag="base"), submit(tag=["base", "v1.2"])
    here.pipeline({"t": {"inline": "true"}}, job_name="other")
    other = submit()

    def listed(**select):
        return [run["run_id"] for run in launcher.list_runs(**select)]

    assert (listed(tag="base"), listed(name="oth*"), listed(since="1h")) == (
        [new, old],
        [other],
        [other, new, old],
    )
    assert listed(since="2999-01-01") == listed(where="absent=1") == []
    assert here.json("status", "base")["tags"] == ["base", "v1.2"]
    assert "base,v1.2  first\\ntry" in here.launcher("ls", "--tag", "v1.2").stdout
    for mistake in (
        ["tag", old, "last"],
        ["tag", old, "../x"],
        ["tag", old, "12ab34"],
        ["ls", "--since", "5"],
        ["results"],
    ):
        here.launcher(*mistake, expect=2)
    here.launcher("tag", "--remove", new, "base", "v1.2")
    assert launcher.open_run("base").run_id == old
    assert "kept 1 old run with a tag" in here.launcher("gc", "--older-than", "0").stderr
    assert here.run_ids() == [old]


@pytest.mark.on("host", "ssh")
def test_single_files_are_fetched_and_an_edited_one_is_kept(project):
    files = (
        'cd "$SANDBOX_OUTPUT"; mkdir "a [b].pt"; echo $SANDBOX_SHARD | tee best.pt big.bin "a [b].pt/inner"'
    )
    run = project.run({"t": {"inline": files, "sweep": {"n": [1, 2]}}})
    command, copy = ("results", run.id, "--fetch", "../got", "--only"), project.folder / "got" / run.id
    project.launcher(*command, "t/1/best.pt")
    (copy / "t/1/best.pt").write_text("mine")
    project.launcher(*command, "t/*.pt")
    assert {str(path.relative_to(copy)): path.read_text() for path in copy.rglob("*") if path.is_file()} == {
        f"t/{shard}/{name}": f"{shard}\n" for shard in (0, 1) for name in ("best.pt", "a [b].pt/inner")
    }
    assert Path(f"{copy}.kept-1/t/1/best.pt").read_text() == "mine"
    (run.scratch / "t/0/last").symlink_to("big.bin")
    (run.scratch / "t/0/model").symlink_to(run.scratch / "t/0/last")
    (run.scratch / "t/0/more").symlink_to("/absent")
    assert "not fetched: t/0/more" in project.launcher(*command, "t/0/m*").stderr
    assert (copy / "t/0/model").read_text() == "0\n"
    for mistake in ("t/*.absent", "t/../.."):
        project.launcher(*command, mistake, expect=2)
