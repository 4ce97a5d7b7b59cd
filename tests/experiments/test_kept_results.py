"""A result that is kept, compared or averaged is what its label and its gates say."""

import json
import shutil
from pathlib import Path

import pytest

import launcher
from tests.support.project import awaiting

pytestmark = pytest.mark.on("host")

SCORES = """echo '{"acc": <<sweep.s>>, "f1": '$((10 - <<sweep.s>>))} > "$SANDBOX_OUTPUT/metrics.json" """
REPORT = 'echo "{\\"n\\": $(cat $1)}" > "$SANDBOX_OUTPUT/metrics.json"; echo x >> $2'


@pytest.mark.on("host", "ssh")
def test_a_result_that_is_kept_must_pass_todays_gates(project):
    score = {"inline": SCORES, "sweep": {"s": [1, 9]}, "gates": [{"metric": "acc", "min": 5}]}
    run = project.run({"score": score, "ship": {"inline": "true"}}, expect=1)
    refused = project.launcher("resume", run.id, "score.gates.0.metric=f1", expect=2).stderr
    assert "(s=9) of score succeeded" in refused and "gate f1: 1 is below the minimum 5" in refused
    project.launcher("resume", run.id, "score.gates=[{metric: f1, min: 1}]")
    shipping = ("run", "p.yaml", "--only", "ship", "--from", run.id)
    assert "(s=1) of score succeeded" in project.launcher(*shipping, expect=2).stderr
    project.launcher(*shipping, "score.gates.0.min=1")


def test_a_mean_and_diff_see_a_changed_file_outside_the_project_but_not_an_output(here):
    config, log = here.write("../config", "100"), here.write("../log", "")
    here.write("t.sh", REPORT)
    here.pipeline(
        {"t": {"script": "t.sh", "args": [f"{config} {log} --seed <<global_vars.seed>>"]}},
        global_vars={"seed": 0},
    )
    runs = []
    for seed, text in enumerate(("100", "100", "500")):
        config.write_text(text)
        runs.append(here.json("run", "p.yaml", f"seed={seed}").id)
    rows = launcher.compare_runs(runs, mean_over="seed")
    assert [(row["count"], row["metrics"]["n"]) for row in rows] == [(2, 100), (1, 500)]
    assert str(config) in [each["key"] for each in launcher.diff_runs(*runs[1:])["settings"]]
    assert len(launcher.list_runs(where={"seed": [0, 2]})) == 2


def test_the_shards_of_an_array_are_averaged_over_the_seed_that_they_report(here):
    inline = """cd "$SANDBOX_OUTPUT"; echo "{\\"n\\": $SANDBOX_SHARD}" > metrics.json
    echo '{"seed": N, "data_seed": N, "layers": N}' | sed s/N/$SANDBOX_SHARD/g > params.json"""
    run = here.run({"t": {"inline": inline, "slurm_config": {"array": "0-2"}}})
    assert [row["count"] for row in launcher.compare_runs(run.id, mean_over="seed")] == [1, 1, 1]
    [row] = launcher.compare_runs(run.id, mean_over=["seed", "layers"])
    assert (row["count"], row["metrics"]) == (3, {"n": 1})


def test_an_addition_to_args_cannot_overrule_a_label_nor_a_default_a_tasks_own_value(project):
    project.write("t.sh", "")
    task = {"script": "t.sh", "args": ["--lr <<global_vars.lr>>"]}
    tasks = {"a": task, "b": task | {"environment": {"E": 7}}}
    run = project.run(tasks, global_vars={"lr": 1}, defaults={"environment": {"E": 1}})
    for command in (("run", "p.yaml"), ("rerun", run.id), ("resume", run.id, "--rerun", "a")):
        assert "write lr=VALUE" in project.launcher(*command, "a.args+=[--lr 5]", expect=2).stderr
    assert (
        "differ in environment.E"
        in project.launcher("rerun", run.id, "defaults.environment.E=2", expect=2).stderr
    )
    project.launcher("rerun", run.id, "defaults.environment.F=2", "a.args+=[--other 5]")


SERVE = """
    cd "$SANDBOX_OUTPUT"; [ -e engine ] || echo $(($(cat ../train/w) * SANDBOX_VAR_q)) > engine
    echo started >> starts; exec python -m http.server -b 127.0.0.1 $SANDBOX_PORT
"""
ASK = """
    cd "$SANDBOX_OUTPUT"; [ -e answer ] || python -c "import urllib.request as u; print(int(u.urlopen('$SANDBOX_SERVICE_LLM_URL/engine').read()))" > answer
    [[ ! $FAIL ]] || ((SANDBOX_ATTEMPT > 1))
"""


def test_a_shared_service_and_its_users_keep_no_files_that_other_settings_made(project):
    project.write("serve.sh", SERVE)
    tasks = {
        "train": {"inline": 'echo <<global_vars.v>> > "$SANDBOX_OUTPUT/w"'},
        "ev": {"inline": ASK, "uses": ["llm"]},
    }
    services = {"llm": {"script": "serve.sh", "needs": ["train"]}}
    first = project.run(
        tasks, "ev.environment.FAIL=1", services=services, global_vars={"v": 1, "q": 1}, expect=1
    )
    assert project.json("resume", first.id).read("llm/starts") == "started\nstarted"
    assert project.json("resume", first.id, "--rerun", "train").read("llm/starts") == "started"
    for wanted, words in enumerate(
        (["--continue", first.id, "q=2"], ["--only", "ev", "--from", first.id, "q=3"]), 2
    ):
        assert project.json("run", "p.yaml", *words).read("ev/answer") == str(wanted)


def test_continue_asks_if_an_edit_and_a_later_tasks_setting_could_each_be_meant(project):
    project.write("train.sh", 'echo a >> "$SANDBOX_OUTPUT/w"')
    tasks = {
        "train": {"script": "train.sh"},
        "score": {"inline": 'echo <<global_vars.n>> >> "$SANDBOX_OUTPUT/n"'},
    }
    first = project.run(tasks, global_vars={"n": 1})
    project.write("train.sh", 'echo b >> "$SANDBOX_OUTPUT/w"')
    longer = ("run", "p.yaml", "--continue", first.id, "n=2")
    assert "train.sh of train was edited" in project.launcher(*longer, expect=2).stderr
    run = project.json(*longer, "--rerun", "score")
    assert (run.read("train/w"), run.read("score/n")) == ("a\nb", "2")


def test_from_needs_an_override_again_that_reached_both_sides(project):
    tasks = {name: {"inline": "true", "needs": []} for name in "ab"} | {
        "both": {"inline": "true", "needs": ["a", "b"]}
    }
    again = ("run", "p.yaml", "--only", "b,both", "--from", project.run(tasks, "defaults.environment.Q=1").id)
    for words in ([], ["defaults.environment.Q=2"]):
        assert "a got environment.Q=1" in project.launcher(*again, *words, expect=2).stderr
    project.launcher(*again, "defaults.environment.Q=1", "b.environment.Q=2")
    project.run(tasks, *again[2:], defaults={"environment": {"Q": 1}})


@pytest.mark.on("host", "ssh")
def test_a_second_fetch_sets_aside_what_the_run_has_dropped_since(project):
    inline = (
        'cd "$SANDBOX_OUTPUT"; mkdir old; echo 1 | tee old/x > y; until rm go; do sleep 0.1; done; rm -r old'
    )
    run, folder = project.detach({"a": {"inline": inline}}), project.folder / "fetched"
    project.await_output(run, "a/y")
    project.launcher("results", run.id, "--fetch", folder)
    (run.scratch / "a/go").touch()
    project.launcher("wait", run.id)
    project.launcher("results", run.id, "--fetch", folder)
    assert [each.name for each in (folder / run.id / "a").iterdir()] == ["y"]
    assert (folder / f"{run.id}.kept-1/a/old/x").exists()


def test_what_builds_on_a_crash_is_unfinished_however_it_is_selected(here):
    train = """echo '{"acc": 1}' > "$SANDBOX_OUTPUT/m"; ((<<sweep.seed>> != 3)); echo '{"acc": 10}' > "$SANDBOX_OUTPUT/m" """
    copy = 'cp "$SANDBOX_SCRATCH/{}/$SANDBOX_SHARD/m" "$SANDBOX_OUTPUT/{}"'.format
    tasks = {
        "train": {"inline": train, "sweep": {"seed": [1, 2, 3]}, "allow_to_fail": True},
        "convert": {"inline": copy("train", "m"), "needs_each": ["train"]},
        "score": {"inline": copy("convert", "metrics.json"), "needs_each": ["convert"]},
    }
    first = here.run(tasks)
    for run in (first, here.json("run", "p.yaml", "--only", "score", "--from", first.id)):
        [row] = launcher.compare_runs(run.id, mean_over="seed")
        assert (row["metrics"], row["counts"], row["count"]) == ({"acc": 10}, {"acc": 2}, 3)
        assert here.launcher("results", run.id).stdout.count("1 (unfinished)") == 1


def test_a_mean_joins_neither_shards_with_other_code_nor_the_numbers_of_two_files(here):
    script = """cd "$SANDBOX_OUTPUT"; echo '{{"acc": {}}}' > metrics.json; echo '{{"acc": 0}}' > test.json; ((SANDBOX_SHARD != {}))"""
    here.write("t.sh", script.format(1, 2))
    task = {
        "script": "t.sh",
        "sweep": {"seed": [1, 2, 3]},
        "gates": [{"metric": "acc", "file": "test.json", "min": 0}],
    }
    run = here.run({"t": task}, expect=1)
    here.write("t.sh", script.format(9, -1))
    here.launcher("resume", run.id, "--current-code")
    rows = launcher.compare_runs(run.id, mean_over="seed")
    assert [(row["count"], row["metrics"]) for row in rows] == [
        (n, {"acc": acc, "acc in test.json": 0}) for n, acc in ((2, 1), (1, 9))
    ]


def test_an_option_has_its_last_value_however_it_was_spelled(here):
    here.write("t.sh", "")
    here.pipeline({"t": {"script": "t.sh", "args": ["--learning-rate 0.1 --amp --pool_token cls"]}})
    run = launcher.submit(launcher.load("p.yaml"), "test", args=["--learning_rate", "0.5", "--no-amp"])
    run.wait()
    [result] = launcher.get_results(run)[0]["results"]
    assert result["params"] == {"learning-rate": "0.5", "amp": "false", "pool_token": "cls"}


def test_no_secret_is_shown_because_json_escapes_it_or_a_file_is_named_after_it(project):
    key, inner = "zq81\\hunter\n2zq", "zq81" * 12
    report = (
        "json.dump({'a': e['A'], 'b': json.loads(e['B'])}, open(e['SANDBOX_OUTPUT'] + '/params.json', 'w'))"
    )
    task = {"script": "t.py", "environment": {"A": "host:A_KEY_SECRET", "B": "host:B_SECRET"}}
    shell, runs = {"A_KEY_SECRET": key, "B_SECRET": f'{{"pem": "{inner}\\n"}}'}, []
    for number in "12":
        project.write(
            "t.py", f"import json; from os import environ as e; {report}; e.get('API_KEY', 'zq81a{number}')"
        )
        project.write("wandb_api_key.txt", f"zq81b{number}")
        runs.append(project.run({"t": task}, env=shell).id)
    assert (
        "zq81"
        not in project.launcher("results", *runs, "--json").stdout + project.launcher("diff", *runs).stdout
    )


def test_a_credential_that_a_later_task_prints_is_not_shown(project):
    save = {"inline": 'echo "$KEY" > "$SANDBOX_OUTPUT/config"', "environment": {"KEY": "host:MY_TOKEN"}}
    shell = {"MY_TOKEN": "zq81hunter2zq"}
    run = project.run(
        {"a": save, "b": {"inline": 'cat "$SANDBOX_SCRATCH/a/config"; false'}}, env=shell, expect=1
    )
    for said in (run.stderr, *(project.launcher(each, run.id, env=shell).stdout for each in ("logs", "why"))):
        assert "***" in said and "zq81" not in said


def test_reuse_and_fetch_say_that_they_leave_out_the_working_folder(project):
    tasks = {"a": {"inline": "echo weights > model.pt", "reuse": True}}
    first = project.run(tasks)
    assert "a is reused without what it wrote" in project.run(tasks).stderr
    assert "is not fetched" in project.launcher("results", first.id, "--fetch", project.folder / "out").stderr


def test_a_result_of_all_shards_or_behind_a_skipped_crash_is_unfinished_too(project):
    score = {"inline": """echo '{"acc": 1}' > "$SANDBOX_OUTPUT/metrics.json" """}
    train = {"inline": 'touch "$SANDBOX_OUTPUT/w"; ((SANDBOX_SHARD))', "slurm_config": {"array": "0-1"}}
    allowed = project.run({"train": train | {"allow_to_fail": True}, "score": score})
    skipped = project.run({"train": train, "score": score}, expect=1)
    project.launcher("resume", skipped.id, "train.skip=true")
    for run in (allowed, skipped):
        assert "1 (unfinished)" in project.launcher("results", run.id).stdout
        assert "params.after_crash" in project.launcher("results", run.id, "--csv").stdout


def test_a_swept_value_that_the_task_did_not_get_is_pointed_out(project):
    project.write("t.sh", "")
    run = project.run(
        {"t": {"script": "t.sh", "args": ["--lr 0.125"], "sweep": {"lr": [1, 2]}}}, global_vars={"x": 1}
    )
    assert "t never reads <<sweep.lr>>" in run.stderr
    for form in ([], ["--wide"], ["--csv"]):
        assert project.launcher("results", run.id, *form).stdout.count("0.125") == 2
    other = project.run({"t": {"script": "t.sh"}}, global_vars={"x": 2})
    project.write("t.sh", "echo $SANDBOX_VAR_x")
    reading = project.run({"t": {"script": "t.sh"}}, global_vars={"x": 3})
    assert f"{other.id} reads x" in project.launcher("results", run.id, other.id, reading.id).stderr


@pytest.mark.parametrize("place", ["$SANDBOX_CACHE", "FOLDER"])
def test_no_result_is_kept_whose_file_outside_the_run_was_overwritten(project, place):
    folder = project.write("../checkpoints/other", "").parent
    model = f"{place}/model".replace("FOLDER", str(folder))
    tasks = {
        "train": {"inline": f"echo <<global_vars.lr>> > {model}", "reuse": {"ignore": [str(folder)]}},
        "score": {"inline": f'cp {model} "$SANDBOX_OUTPUT"'},
    }
    first = project.run(tasks, global_vars={"lr": 1})
    assert project.json("run", "p.yaml").task("train")["reused_from"] == first.id
    project.launcher("run", "p.yaml", "lr=2")
    for words in (
        ("resume", first.id, "--rerun", "score"),
        ("run", "p.yaml", "--only", "score", "--from", first.id),
    ):
        assert "has been overwritten" in project.launcher(*words, expect=2).stderr
    last = project.json("run", "p.yaml")
    assert last.read("score/model") == "1"
    Path(model.replace("$SANDBOX_CACHE", f"{project.home}/cache")).write_text("mended by hand")
    assert "has changed since" in project.launcher("resume", last.id, "--rerun", "score").stderr


@pytest.mark.on("docker")
@pytest.mark.parametrize(
    ("mount", "model"),
    [
        ("data:/nemo_run/code/kept", "kept/model"),
        ("data:/nemo_run/code/kept", "$SANDBOX_CODE/kept/model"),
        ("data:/scratchspace/kept", "$SANDBOX_SCRATCH/kept/model"),
        ("<job_dir>/kept:/kept", "/kept/model"),
        ("data:/unused", "/cache/model"),
    ],
)
def test_an_overwritten_file_is_noticed_however_a_container_reaches_it(project, mount, model):
    project.write("data/other", "")
    tasks = {"train": {"inline": f"echo <<global_vars.lr>> > {model}"}, "score": {"inline": f"cat {model}"}}
    first = project.run(
        tasks, global_vars={"lr": 1}, defaults={"slurm_config": {"container_mounts": [mount]}}
    )
    project.launcher("run", "p.yaml", "--only", "train", "lr=2")
    assert "has been overwritten" in project.launcher("resume", first.id, "--rerun", "score", expect=2).stderr


@pytest.mark.parametrize("is_whole", [False, True])
def test_a_path_that_a_swept_value_makes_is_watched_like_any_other(here, is_whole):
    folder = here.write("../kept/a.txt", "1").parent
    here.write("../kept/b.txt", "1")
    here.write("t.sh", f'echo $2 > "$1.model"; set $(cat "$1"); {ACC}')
    path, values = f"{folder}/<<sweep.data>>.txt", ["a", "b"]
    if is_whole:
        path, values = "<<sweep.data>>", [f"{folder}/{each}.txt" for each in values]
    train = {
        "script": "t.sh",
        "args": [f"{path} <<global_vars.seed>> {path}.model"],
        "sweep": {"data": values},
    }
    tasks = {"train": train, "score": {"inline": f"cat {path}.model", "needs_each": ["train"]}}
    runs = [here.run(tasks, global_vars={"seed": 1}).id, here.json("run", "p.yaml", "seed=2").id]
    here.write("../kept/b.txt", "9")
    runs.append(here.json("run", "p.yaml", "seed=3").id)
    rows = launcher.compare_runs(runs, mean_over="seed")
    assert [(row["count"], row["metrics"]["acc"]) for row in rows] == [(3, 1), (2, 1), (1, 9)]
    assert "has been overwritten" in here.launcher("resume", runs[0], "--rerun", "score", expect=2).stderr


@pytest.mark.parametrize("swept", [False, True])
def test_a_mean_sees_an_edit_of_a_file_whose_name_the_program_builds(here, swept):
    here.write("t.sh", f"set $(cat configs/exp_$1.yaml); {ACC}")
    task, runs = {"script": "t.sh", "args": ["base --seed <<global_vars.seed>>"]}, []
    if swept:
        task |= {"args": ["<<sweep.c>> --seed <<global_vars.seed>>"], "sweep": {"c": ["base"]}}
    for seed, (base, other) in enumerate(["11", "12", "92"]):
        here.write("configs/exp_base.yaml", base)
        here.write("configs/exp_other.yaml", other)
        runs.append(here.run({"t": task}, global_vars={"seed": seed}).id)
    rows = launcher.compare_runs(runs, mean_over="seed")
    assert [(row["count"], row["metrics"]["acc"]) for row in rows] == [(2, 1), (1, 9)]


def test_a_file_that_one_task_hands_to_the_next_keeps_no_seeds_apart(here):
    model = here.folder / "model"
    score = f"""echo "{{\\"n\\": $(cat {model})}}" > "$SANDBOX_OUTPUT/metrics.json" """
    tasks = {"train": {"inline": f"echo <<global_vars.seed>> > {model}"}, "score": {"inline": score}}
    runs = [here.run(tasks, global_vars={"seed": seed}).id for seed in (1, 3)]
    assert [row["metrics"] for row in launcher.compare_runs(runs, mean_over="seed")] == [{"n": 2}]


def test_a_resume_with_repaired_data_says_so_and_its_shards_are_not_averaged(here):
    data = here.write("../data", "1")
    inline = f"""((<<sweep.seed>> <= $(cat {data}))); echo "{{\\"n\\": $(cat {data})}}" > "$SANDBOX_OUTPUT/metrics.json" """
    run = here.run({"t": {"inline": inline, "sweep": {"seed": [1, 2]}}}, expect=1)
    data.write_text("5")
    assert f"{data} has changed since a result of t" in here.launcher("resume", run.id).stderr
    assert [row["metrics"]["n"] for row in launcher.compare_runs(run.id, mean_over="seed")] == [1, 5]


ACC = """echo "{\\"acc\\": $1}" > "$SANDBOX_OUTPUT/metrics.json" """


def test_where_takes_a_name_that_two_tasks_have_only_with_its_task(here):
    here.write("t.sh", ACC)
    tasks = {
        "train": {"script": "t.sh", "args": ["1", "<<args>>"]},
        "score": {"script": "t.sh", "args": ["2 --size 64"]},
    }
    here.pipeline(tasks)
    runs = [
        json.loads(here.launcher("run", "p.yaml", "--json", "--", f"--size={n}").stdout)["run_id"]
        for n in (32, 64)
    ]
    for run, size in zip(runs, (32, 64), strict=True):
        [row] = launcher.compare_runs(runs, where={"train.size": size})
        assert (row["run_id"], row["tasks"]) == (run, ["train", "score"])
    assert (
        "write train.size or score.size"
        in here.launcher("results", *runs, "--where", "size=64", expect=2).stderr
    )


def test_means_join_added_seeds_and_one_that_lacks_a_seed_comes_last(here):
    here.write("t.sh", ACC)
    task = {"script": "t.sh", "args": ["<<sweep.acc>>"], "environment": {"S": "<<sweep.seed>>"}}
    sweeps = ({"t": task | {"sweep": {"acc": [1, 2], "seed": [seed]}}} for seed in (1, 2))
    runs = [here.run({"prepare": {"inline": "true"}} | each).id for each in sweeps]
    assert [row["count"] for row in launcher.compare_runs(runs, mean_over="seed")] == [1, 2, 2, 1]
    here.write("t.sh", f"[[ $1$S != 12 ]] || set NaN; {ACC}")
    run = here.run({"t": task | {"sweep": {"acc": [1, 2], "seed": [1, 2]}}})
    assert [row["metrics"]["acc"] for row in launcher.compare_runs(run.id, mean_over="seed", sort="acc")] == [
        2,
        1,
    ]


@pytest.mark.parametrize("files", [1, 300])
def test_a_mean_keeps_runs_apart_whose_folder_of_data_changed(here, files):
    here.write("t.sh", ACC)
    [folder] = {here.write(f"../data/{n}", "").parent for n in range(files)}
    task = {"script": "t.sh", "args": [f"1 {folder} --seed <<global_vars.seed>>"], "reuse": files > 1}
    runs = [here.run({"t": task}, global_vars={"seed": seed, "name": f"run-{seed}"}).id for seed in (1, 2)]
    here.write("../data/0", "more")
    runs.append(here.run({"t": task}, global_vars={"seed": 3, "name": "run-3"}).id)
    assert [row["count"] for row in launcher.compare_runs(runs, mean_over="seed")] == [2, 1]


def test_no_gate_passes_against_a_baseline_that_was_built_on_a_crash(project):
    project.write("t.sh", ACC)
    gated = {"script": "t.sh", "args": ["5"], "gates": [{"metric": "acc", "baseline": "base", "max_drop": 0}]}
    tasks = {
        "train": {"inline": 'touch "$SANDBOX_OUTPUT/w"; false', "allow_to_fail": True},
        "base": {"script": "t.sh", "args": ["1"]},
        "new": gated,
    }
    first = project.run(tasks, expect=1)
    later = project.json("run", "p.yaml", "--only", "new", "--from", first.id, "train.skip=true", expect=1)
    for run in (first, later):
        assert "what train left when it failed" in run.task("new")["reason"]
    project.launcher("run", "p.yaml", "train.inline=false")  # it leaves nothing


def test_the_table_and_an_export_agree_on_what_builds_on_a_crash(project):
    project.write("t.sh", ACC)
    score = {"script": "t.sh", "args": ["1"]}
    train = {"inline": "((<<sweep.n>>))", "sweep": {"n": [0, 1]}, "allow_to_fail": True}
    export = {"inline": 'cat "${SANDBOX_NEEDS%/*}/states" > "$SANDBOX_OUTPUT/s" # common/scripts/export_to_'}
    tasks = {"train": train, "each": score | {"needs_each": ["train"]}, "all": score, "export": export}
    first = project.run(tasks)
    later = project.json("run", "p.yaml", "--only", "export", "--from", first.id, "train.skip=true")
    skipped = project.run({"train": {"inline": "false"}, "a": score, "b": score, "export": export}, expect=1)
    project.launcher("resume", skipped.id, "train.skip=true")

    def in_table(run):
        results = json.loads(project.launcher("results", run.id, "--json").stdout)[0]["results"]
        return {f"{r['task']}/{r['shard'] or 0}" for r in results if "after_crash" in r["params"]} - {
            "export/0"
        }

    def exported(run):
        return {each.split()[0] for each in run.read("export/s").splitlines() if "after_crash" in each}

    assert in_table(first) == exported(first) == exported(later) == {"each/0", "all/0"}
    assert in_table(skipped) == exported(skipped) == {"a/0", "b/0"}


def test_a_changed_default_does_not_make_continue_train_from_scratch(project):
    add = 'echo {} >> "$SANDBOX_OUTPUT/w"'.format
    tasks = {
        "prepare": {"inline": add(0)},
        "train": {"inline": add("<<global_vars.n>>")},
        "score": {"inline": add(0)},
    }
    first = project.run(tasks, global_vars={"n": 1}, defaults={"environment": {"NAME": "n<<global_vars.n>>"}})
    longer = ("run", "p.yaml", "--continue", first.id)
    run = project.json(*longer, "n=2")
    assert (run.read("train/w"), run.read("score/w")) == ("1\n2", "0")
    assert (
        "so train would start empty" in project.launcher(*longer, "defaults.environment.A=1", expect=2).stderr
    )


@pytest.mark.parametrize("way", ["config", "link"])
def test_a_mean_sees_data_that_a_config_or_a_link_leads_to(here, way):
    data = here.write("../data/train.csv", "1")
    here.write("t.sh", ACC)
    here.write("c.yaml", f"train_file: {data}")
    (here.root / "linked").symlink_to(data.parent)
    task = {
        "script": "t.sh",
        "args": ["1 --seed <<global_vars.seed>>", "c.yaml" if way == "config" else "linked/train.csv"],
    }
    runs = [here.run({"t": task}, global_vars={"seed": seed}).id for seed in (1, 2)]
    data.write_text("2")
    runs.append(here.run({"t": task}, global_vars={"seed": 3}).id)
    assert [row["count"] for row in launcher.compare_runs(runs, mean_over="seed")] == [2, 1]
    assert [row["count"] for row in launcher.compare_runs(runs, mean_over=["seed", str(data)])] == [3]


def test_resume_says_that_it_does_not_run_an_edited_script(project):
    project.write("t.sh", "false")
    run = project.run({"t": {"script": "t.sh"}}, expect=1)
    assert "was edited" not in project.launcher("resume", run.id, expect=1).stderr
    project.write("t.sh", "true")
    assert "t.sh was edited since" in project.launcher("resume", run.id, expect=1).stderr


@pytest.mark.parametrize("keys", [{}, {"sweep": {"n": [1, 2]}}])
def test_a_scorer_that_starts_again_does_not_find_what_it_cached_beside_the_checkpoint(project, keys):
    folder = "$SANDBOX_SCRATCH/train" + "/$SANDBOX_SHARD" * bool(keys)
    score = f"""cd {folder}; [[ -e eval ]] || {{ mkdir eval; echo $(($(cat w) * <<global_vars.k>>)) > eval/n; }}
    cp eval/n "$SANDBOX_OUTPUT"; echo scored >> train.log"""
    train = 'cd "$SANDBOX_OUTPUT"; echo <<global_vars.steps>> > w; touch train.log # $SANDBOX_SWEEP_n'
    tasks = {
        "train": {"inline": train} | keys,
        "score": {"inline": score, "needs_each" if keys else "needs": ["train"]},
    }
    first, result = project.run(tasks, global_vars={"steps": 2, "k": 1}), f"score{'/1' * bool(keys)}/n"
    later = project.json("run", "p.yaml", "--only", "score", "--from", first.id, "k=10")
    longer = project.json("run", "p.yaml", "--continue", first.id, "steps=4")
    assert [run.read(result) for run in (first, later, longer)] == ["2", "20", "4"]
    assert project.json("rerun", later.id, "k=3").read(result) == "6"
    for run in (first, later):
        assert project.json("resume", run.id, "--rerun", "score", "k=100").read(result) == "200"


def test_no_task_starts_again_on_a_checkpoint_that_it_has_edited(project):
    tune = 'cd "$SANDBOX_SCRATCH/base"; echo $(($(cat w) + 1)) > new; mv new w'
    run = project.run({"base": {"inline": 'echo 100 > "$SANDBOX_OUTPUT/w"'}, "tune": {"inline": tune}})
    for command in (
        ("run", "p.yaml", "--only", "tune", "--from", run.id),
        ("resume", run.id, "--rerun", "tune"),
    ):
        assert "base/w after base had ended" in project.launcher(*command, expect=2).stderr
    assert project.json("resume", run.id, "--rerun", "base").read("base/w") == "101"
    (run.scratch / "base/w").touch()
    assert project.json("resume", run.id, "--rerun", "tune").read("base/w") == "102"


@pytest.mark.parametrize("change", ["package", "library", "data"])
def test_a_mean_keeps_runs_apart_that_found_other_packages_or_data_on_the_host(project, change):
    site = project.write("../site-packages/package.py", "N = 1").parent
    described = project.write("../site-packages/package-1.0.dist-info/METADATA", "").parent
    library, data = project.write("../beside/library.py", "N = 1"), project.write("../data/n", "1")
    shell = {"PYTHONPATH": f"{site}:{library.parent}", "DATA_DIR": str(data.parent)}
    project.write(
        "t.py",
        """import json, os, library, package
n = library.N + package.N + int(open(os.environ["DATA_DIR"] + "/n").read())
json.dump({"n": n}, open(os.environ["SANDBOX_OUTPUT"] + "/metrics.json", "w"))""",
    )
    task = {"t": {"script": "t.py", "args": ["--seed <<global_vars.seed>>"]}}
    runs = [project.run(task, global_vars={"seed": seed}, env=shell).id for seed in (1, 2)]
    {"package": site / "package.py", "library": library, "data": data}[change].write_text(
        "10" if change == "data" else "N = 10"
    )
    if change == "package":
        described.rename(site / "package-2.0.dist-info")
    runs.append(project.run(task, global_vars={"seed": 3}, env=shell).id)
    averaging, key = ("results", *runs, "--json", "--mean-over", "seed"), f"import {change}"
    rows = json.loads(project.launcher(*averaging).stdout)
    assert [(row["count"], row["metrics"]["n"]) for row in rows] == [(2, 3), (1, 12)]
    key = str(data.parent) if change == "data" else key
    assert key in project.launcher("diff", *runs[1:]).stdout
    assert [row["count"] for row in json.loads(project.launcher(*averaging, "--mean-over", key).stdout)] == [
        3
    ]


@pytest.mark.parametrize(
    "place", ["json.load(open('config.json'))['model']", "os.environ['SANDBOX_CACHE'] + '/model'"]
)
def test_an_overwritten_checkpoint_is_noticed_if_only_a_config_or_the_code_names_it(project, place):
    project.write("config.json", json.dumps({"model": f"{project.write('../out/other', '').parent}/model"}))
    project.write("train.py", f"import json, os, sys; open({place}, 'w').write(sys.argv[1])")
    project.write("score.py", f"import json, os; open({place})")
    tasks = {"train": {"script": "train.py", "args": ["<<global_vars.lr>>"]}, "score": {"script": "score.py"}}
    first = project.run(tasks, global_vars={"lr": 1})
    project.launcher("run", "p.yaml", "lr=2")
    assert "has been overwritten" in project.launcher("resume", first.id, "--rerun", "score", expect=2).stderr


def test_from_notices_a_setting_that_was_edited_for_both_tasks(project):
    project.write("config.json", "4")
    tasks = {name: {"inline": "cat config.json"} for name in ("train", "score")}
    first = project.run(tasks, defaults={"environment": {"SCALE": 4}})
    project.pipeline(tasks, defaults={"environment": {"SCALE": 2}})
    scoring = ("run", "p.yaml", "--only", "score", "--from", first.id)
    assert "train got SCALE=4, as score did" in project.launcher(*scoring, expect=2).stderr
    project.write("config.json", "2")
    assert "an earlier config.json" in project.launcher(*scoring, "score.environment.SCALE=2").stderr


def test_who_wrote_a_file_is_still_known_after_a_second_from(project):
    predict = """cd "$SANDBOX_SCRATCH"; mkdir -p loose
    for file in train/pred loose/pred; do [[ -e $file ]] || echo <<global_vars.k>> > $file; done"""
    train = 'cd "$SANDBOX_OUTPUT"; mkdir data; touch data/{1..2100}'
    score = 'cat "$SANDBOX_SCRATCH"/{train,loose}/pred > "$SANDBOX_OUTPUT/seen"'
    tasks = {"train": {"inline": train}, "predict": {"inline": predict}, "score": {"inline": score}}
    first = project.run(tasks, global_vars={"k": 1})
    second = project.json("run", "p.yaml", "--only", "score", "--from", first.id)
    third = project.json("run", "p.yaml", "--only", "predict,score", "--from", second.id, "k=2")
    assert [run.read("score/seen").split() for run in (second, third)] == [["1", "1"], ["2", "2"]]
    assert f"diff {first.id} {second.id}` too" in project.launcher("diff", second.id, third.id).stderr


def test_a_loose_file_of_tasks_that_ran_together_belongs_to_the_one_that_names_it(project):
    beside = 'cd "$SANDBOX_SCRATCH"; until [[ -e a/up ]]; do sleep 0.1; done; echo b > other; until [[ -e a/n ]]; do sleep 0.1; done'
    cached = """cd "$SANDBOX_SCRATCH"; touch a/up; until [[ -e other ]]; do sleep 0.1; done
    [[ -e cached ]] || echo <<global_vars.k>> > cached; cat cached other > a/n"""
    first = project.run({"a": {"inline": cached}, "b": {"inline": beside, "needs": []}}, global_vars={"k": 1})
    assert project.json("run", "p.yaml", "--only", "a", "--from", first.id, "k=2").read("a/n") == "2\nb"


def test_the_only_copy_of_a_converted_checkpoint_is_not_left_out(project):
    convert = 'cd "$SANDBOX_SCRATCH/train"; [[ -e new ]] || { cp old new; rm old; }'
    run = project.run({"train": {"inline": 'touch "$SANDBOX_OUTPUT/old"'}, "score": {"inline": convert}})
    assert "train/new after" in project.launcher("resume", run.id, "--rerun", "score", expect=2).stderr


def test_a_download_beside_those_that_the_code_uses_keeps_no_seeds_apart(here):
    here.write("t.sh", f'ls "$SANDBOX_CACHE/models"; {ACC}')
    task, runs = {"t": {"script": "t.sh", "args": ["1 --seed <<global_vars.seed>>"]}}, []
    (here.home / "cache/models").mkdir(parents=True)
    for seed in (1, 2):
        (here.home / f"cache/models/{seed}").touch()
        runs.append(here.run(task, global_vars={"seed": seed}).id)
    assert [row["count"] for row in launcher.compare_runs(runs, mean_over="seed")] == [2]


def test_the_old_outputs_of_a_task_that_a_resume_skips_are_set_aside(project):
    model = 'touch "$SANDBOX_OUTPUT/model"'
    tasks = {
        "big": {"inline": f"((SANDBOX_ATTEMPT > 1)); {model}"},
        "small": {"inline": model, "when": "failure"},
        "score": {
            "inline": 'cd "$SANDBOX_SCRATCH"; echo */model > score/seen',
            "when": "always",
            "needs": ["big", "small"],
        },
    }
    run = project.run(tasks, expect=1)
    assert run.read("score/seen") == "small/model"
    assert project.json("resume", run.id).read("score/seen") == "big/model"
    project.launcher("resume", run.id, "--rerun", "big", "score.skip=true")
    assert not (run.scratch / "score").exists()


def test_the_keys_of_a_json_option_are_parameters(here):
    here.write("t.sh", """echo '{"n": 1}' > "$SANDBOX_OUTPUT/metrics.json" """)
    configs = [
        json.dumps({"seed": seed, "model": {"heat": heat}})
        for seed, heat in ((1, 0.1), (2, 0.1), (3, float("inf")))
    ]
    runs = [here.run({"t": {"script": "t.sh", "args": [["--config", each]]}}).id for each in configs]
    rows = launcher.compare_runs(runs, mean_over="config.seed")
    assert [(row["count"], row["params"]["config.model.heat"]) for row in rows] == [
        (2, "0.1"),
        (1, "Infinity"),
    ]


def test_a_resume_that_fails_before_it_is_recorded_moves_no_outputs(project):
    tasks = {
        "prepare": {"inline": 'mkdir -p "$SANDBOX_SCRATCH/train"'},
        "train": {"inline": 'echo $SANDBOX_ATTEMPT | tee "$SANDBOX_OUTPUT/w" "$SANDBOX_SCRATCH/loose"'},
    }
    run = project.run(tasks)
    submissions = run.scratch.parent / "submissions"
    submissions.chmod(0o555)
    project.launcher("resume", run.id, "--rerun", "train", expect=3)
    submissions.chmod(0o755)
    assert (run.read("train/w"), run.read("loose")) == ("1", "1")
    assert project.json("resume", run.id, "--rerun", "prepare").read("train/w") == "2"


@pytest.mark.parametrize("command", ["bash t.sh config.yaml", "my-train"])
def test_a_shell_variable_counts_that_only_a_hydra_config_or_a_console_script_reads(project, command):
    project.write("config.yaml", "limit: ${oc.env:EVAL_LIMIT,1000}")
    project.write("pyproject.toml", '[project.scripts]\nmy-train = "mine.cli:main"')
    project.write("mine/cli.py", 'os.getenv("EVAL_LIMIT", 1000)')
    run = project.run({"t": {"inline": f"false {command}"}}, env={"EVAL_LIMIT": "20"}, expect=1)
    assert "reads $EVAL_LIMIT" in project.launcher("resume", run.id, expect=2).stderr


def test_a_success_whose_metrics_are_an_earlier_attempts_says_so_and_is_not_reused(project):
    inline = f"((SANDBOX_ATTEMPT > 1)) || {{ set -- 1; {ACC}; false; }}"
    tasks = {"t": {"inline": inline, "retries": 1, "reuse": True}}
    assert "metrics.json does not count" in project.run(tasks).stderr
    assert "did not write metrics.json" in project.run(tasks).task("t")["rerun_because"]


@pytest.mark.on("ssh")
def test_a_resumed_run_is_read_whole_with_no_copy_of_its_records_and_not_resumed_with_no_job_folder(project):
    inline = f"((SANDBOX_SHARD || SANDBOX_ATTEMPT > 1)); set -- <<sweep.seed>>; {ACC}"
    run = project.run({"t": {"inline": inline, "sweep": {"seed": [1, 3]}}}, expect=1)
    project.launcher("resume", run.id)
    copy = project.home / "runs" / run.id
    shutil.rmtree(copy / "records")  # as for a teammate, or on another laptop
    (copy / "records").mkdir()
    for saved in (*copy.glob("submissions/*/status.json"), *copy.glob("submissions/*/summary.json")):
        saved.unlink()
    [row] = json.loads(project.launcher("results", run.id, "--json", "--mean-over", "seed").stdout)
    assert (row["state"], row["metrics"]) == ("succeeded", {"acc": 2})
    shutil.rmtree(run.scratch.parent)
    assert "no longer has" in project.launcher("resume", run.id, "--rerun", "t", expect=2).stderr


@pytest.mark.parametrize(
    ("words", "reported"),
    [
        ("--split-key <<global_vars.seed>>", "split_key"),
        ("--seed <<global_vars.seed>>", "random_state"),
        ("first <<global_vars.seed>> <<global_vars.name>>", "seed"),
    ],
)
def test_a_mean_finds_its_seed_under_another_name_and_in_other_variables(here, words, reported):
    here.write("t.sh", f"""echo '{{"{reported}": '$2'}}' > "$SANDBOX_OUTPUT/params.json"; set $2; {ACC}""")
    variables = {"seed": 1, "name": "s<<global_vars.seed>>/r<<global_vars.seed>>"}
    runs = [here.run({"t": {"inline": f"bash t.sh {words}"}}, global_vars=variables).id]
    runs.append(here.json("run", "p.yaml", "seed=3").id)
    assert [
        (row["count"], row["metrics"]["acc"]) for row in launcher.compare_runs(runs, mean_over="seed")
    ] == [(2, 2)]


def test_a_scorers_own_fixed_seed_does_not_keep_trainings_apart(project):
    project.write("train.sh", """echo "{\\"a\\": $2}" > "$SANDBOX_OUTPUT/metrics.json" """)
    project.write("score.sh", "true")
    train = {"script": "train.sh", "args": ["--seed", "<<sweep.seed>>"], "sweep": {"seed": [1, 2, 6]}}
    score = {"script": "score.sh", "args": ["--seed", "0"], "needs_each": ["train"]}
    (mean,) = project.json("results", project.run({"train": train, "score": score}).id, "--mean-over", "seed")
    assert (mean["count"], mean["metrics"]) == (3, {"a": 3})


@pytest.mark.parametrize(
    ("write", "read"),
    [
        ("seq $n > $SANDBOX_CACHE/rows", "cat $SANDBOX_CACHE/rows"),
        ("bash with_stem.sh $SANDBOX_CACHE/corpus $n", "bash read_stem.sh $SANDBOX_CACHE/corpus_text"),
        ("bash classes.sh $SANDBOX_CACHE/images $n", "cat $SANDBOX_CACHE/images/*/7"),
    ],
    ids=["grown", "stem", "folders"],
)
def test_data_that_another_run_has_prepared_anew_is_not_taken_for_the_old(project, write, read):
    project.write("with_stem.sh", "echo $2 > $1_text.bin")
    project.write("read_stem.sh", "cat $1.bin")
    project.write("classes.sh", "mkdir -p $1/{1..250}; for each in $1/*; do echo $2 > $each/7; done")
    tasks = {
        "prepare": {"inline": f"n=<<global_vars.n>>; {write}", "reuse": True},
        "train": {"inline": f'{read} | tail -n 1 > "$SANDBOX_OUTPUT/got"'},
    }
    first = project.run(tasks, global_vars={"n": 3})
    assert project.json("run", "p.yaml").task("prepare")["reused_from"] == first.id
    project.launcher("run", "p.yaml", "n=5")
    refusal = project.launcher("run", "p.yaml", "--only=train", f"--from={first.id}", expect=2)
    assert "has been overwritten" in refusal.stderr
    project.launcher("run", "p.yaml", "--only=prepare")
    assert project.json("run", "p.yaml").read("train/got") == "3"


def test_an_overwrite_counts_while_the_first_run_still_goes_on(project):
    go = project.folder / "go"
    tasks = {
        "prepare": {"inline": "echo <<global_vars.v>> > $SANDBOX_CACHE/data", "reuse": True},
        "train": {"inline": f'cp $SANDBOX_CACHE/data "$SANDBOX_OUTPUT"; {awaiting(go)}'},
    }
    first = project.detach(tasks, global_vars={"v": "A"})
    project.await_output(first, "train/data")
    project.launcher("run", "p.yaml", "--only=prepare", "v=B")
    go.touch()
    project.launcher("wait", first.id)
    assert "has been overwritten" in project.launcher("resume", first.id, "--rerun=train", expect=2).stderr
    assert project.json("run", "p.yaml").read("train/data") == "A"


@pytest.mark.parametrize(
    ("train", "report"),
    [
        ("echo row >> $SANDBOX_CACHE/results.txt", "cat $SANDBOX_CACHE/results.txt"),
        ("echo row >> $SANDBOX_CACHE/experiments.csv", "cat $SANDBOX_CACHE/experiments.csv"),
        ("echo $RANDOM > $SANDBOX_CACHE/state", "echo $RANDOM > $SANDBOX_CACHE/state"),
        ("seq 100 > $SANDBOX_CACHE/same", "cat $SANDBOX_CACHE/same"),
        ("mkdir -p $SANDBOX_CACHE/a; echo $RANDOM > $SANDBOX_CACHE/a_stats", "ls $SANDBOX_CACHE/a"),
    ],
    ids=["results", "table", "tracker", "identical", "no stem"],
)
def test_what_another_run_does_to_these_files_is_no_overwrite(project, train, report):
    first = project.run({"train": {"inline": train}, "report": {"inline": report}})
    project.launcher("run", "p.yaml")
    assert project.json("resume", first.id, "--rerun=report").task("train")["attempts"] == 1


def test_current_code_is_refused_in_another_checkout(project):
    run = project.run({"a": {"inline": "test -e mended"}}, expect=1)
    first, project.root = project.root, shutil.copytree(project.root, project.folder / "worktree")
    project.write("mended", "")
    assert f"would ship {first}" in project.launcher("resume", run.id, "--current-code", expect=2).stderr
    project.root = first
    project.write("mended", "")
    project.launcher("resume", run.id, "--current-code")


def test_parameters_that_only_a_fresh_start_writes_last_while_the_settings_do(project):
    inline = """cd "$SANDBOX_OUTPUT"; [[ -e params.json ]] || echo "{\\"drawn\\": $N}" > params.json
        ((SANDBOX_ATTEMPT >= NEEDED))"""

    def drawn(run):
        return project.json("results", run.id, "--wide")[0]["params"].get("drawn")

    task = {"inline": inline, "environment": {"N": 7, "NEEDED": 2}}
    assert drawn(project.run({"a": task | {"retries": 1}})) == 7
    assert drawn(project.json("resume", project.run({"a": task}, expect=1).id)) == 7
    assert drawn(project.json("resume", project.run({"a": task}, expect=1).id, "a.environment.N=8")) is None


def test_no_report_has_a_credential_from_live_metrics_or_another_tasks_files(project):
    token, go = "hf_abcdefghijklmnop123", project.folder / "go"
    report = """printf '{"top_token": "the", "best_key": "checkpoint-12000-ema-weights", "config": {"hub_token": "%s", "argv": ["x --token %s"]}}' $HF_TOKEN $HF_TOKEN"""
    project.write("report.sh", report)
    train = f'bash report.sh > "$SANDBOX_OUTPUT/m"; mv "$SANDBOX_OUTPUT"/{{m,metrics.json}}; {awaiting(go)}'
    tasks = {
        "train": {"inline": train, "environment": {"HF_TOKEN": "host:HF_TOKEN"}},
        "score": {"inline": 'cp "$SANDBOX_SCRATCH/train/metrics.json" "$SANDBOX_OUTPUT"'},
    }
    run = project.detach(tasks, env={"HF_TOKEN": token})
    project.await_output(run, "train/metrics.json")
    for _ in ("running", "over"):
        for command in ("results", "status"):
            said = project.launcher(command, run.id, "--json").stdout
            assert token not in said and '"top_token": "the"' in said and "12000-ema" in said
        go.touch()
        project.launcher("wait", run.id)


def two_trainers(here):
    """Each with two seeds, whose scores are 1 and 9."""
    here.write("score.sh", f"set $(cat $SANDBOX_SCRATCH/train/model); {ACC}")
    train = {"script": "train.sh", "args": ["--seed <<global_vars.seed>>", "<<args>>"]}
    here.pipeline({"train": train, "score": {"script": "score.sh"}}, global_vars={"seed": 0})
    for score in (1, 9):
        here.write("train.sh", f"echo {score} > $SANDBOX_OUTPUT/model")
        yield from (here.json("run", "p.yaml", f"seed={seed}").id for seed in (3, 4))


def means_of(runs, *names):
    rows = launcher.compare_runs(runs, mean_over=["seed", *names])
    return sorted((row["metrics"]["acc"], row["count"]) for row in rows)


def test_scoring_again_with_new_code_keeps_two_trainers_apart(here):
    runs = [*two_trainers(here)]
    here.write("score.sh", f"set $(cat $SANDBOX_SCRATCH/train/model); {ACC} # mended")
    for run in runs:
        here.launcher("resume", run, "--rerun=score", "--current-code")
    assert means_of(runs) == [(1, 2), (9, 2)]
    assert len({row["params"]["code_hash"] for row in launcher.compare_runs(runs, mean_over="seed")}) == 2


def test_results_from_deleted_runs_are_averaged_only_on_request(here):
    sources = [*two_trainers(here)]
    runs = [
        here.json("run", "p.yaml", "--only=score", f"--from={each}", f"seed={seed}").id
        for each, seed in zip(sources, (3, 4, 3, 4), strict=True)
    ]
    assert means_of(runs) == [(1, 2), (9, 2)]
    assert "where the words" in here.launcher("rerun", runs[0], "--", "--lr", "5", expect=2).stderr
    here.launcher("gc", *sources)
    assert means_of(runs) == [(1, 1), (1, 1), (9, 1), (9, 1)]
    assert means_of(runs[:2], "from_deleted_run") == [(1, 2)]
