"""What a task reads from outside the project counts, or else it runs and is told what to write."""

import os
import pickle
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from launcher.agent.reuse.inputs import OPENED_FILES
from launcher.plan.work.path_search import data_paths_in, paths_in
from tests.reuse.conftest import origins, reusable
from tests.support.index import make_wheel

pytestmark = pytest.mark.on("host")


def reason(project, task, *arguments, **options):
    """None if it was reused."""
    return project.run({"a": task}, *arguments, **options).task("a")["rerun_because"]


def ignoring(task, *names):
    return task | {"reuse": task["reuse"] | {"ignore": list(map(str, names))}}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("cat /data/a.txt|wc >>/logs/n;ls ~/x", {"/data/a.txt", "/logs/n", "~/x"}),
        ("A=1 run -I/b ${X:-/c} --in /a file:///d $(X=/e:/f)", {"/a", "/b", "/c", "/d", "/e", "/f", "/e:/f"}),
        ('cat "/my data/a" /my\\ data/b "$HOME"/c', {"/my data/a", "/my data/b", "/my", "~/c"}),
        ("cat /d/date=1/x --to=/e/f $OUT '/a\0b'", {"/d/date", "/d/date=1/x", "/e/f"}),
        ("cat /data/part-*.txt /runs/$N/x /s/<<sweep.n>>/y", {"/data", "/runs", "/s/<<sweep.n>>/y"}),
        (r'''python -c "open(\"/data/a\").read()"''', {"/data/a"}),
        ('cat "//data/a"', {"/data/a"}),
        ('sed s/a/b/ "$OUT"/tmp ./x ../y 1 / 2 https://host/path >/dev/null $(pwd)/z /.', set()),
    ],
)
def test_the_paths_that_a_command_names(text, expected):
    assert paths_in(text) == expected


@pytest.mark.on("host", "slurm")
def test_a_result_that_was_made_again_never_comes_back(project):
    score = project.write("../score", "0.9")
    inline = f"""echo "{{\\"accuracy\\": $(cat {score})}}" > "$SANDBOX_OUTPUT/metrics.json" """
    task = ignoring(reusable(inline, gates=[{"metric": "accuracy", "min": 0.5}]), score)
    tasks = {"a": task, "publish": {"inline": "true"}}
    project.run(tasks)
    score.write_text("0.1")
    forced = project.run(tasks, "--rerun", "a", expect=1)
    for again in (project.json("resume", forced.id, expect=1), project.run(tasks, expect=1)):
        assert (again.task("a")["metrics"], again.states["publish"]) == ({"accuracy": 0.1}, "skipped")
    assert f"run {forced.id} began the same work again" in again.task("a")["rerun_because"]
    for run in (forced, again):
        project.launcher("gc", run.id)
    project.launcher("gc")
    project.run(tasks, expect=1)


@pytest.mark.parametrize("flags", [["--rerun", "a"], ["--no-reuse"]])
def test_a_forced_task_that_never_began_is_still_forced_on_resume(project, flags):
    go = project.write("../go", "")
    tasks = {"first": ignoring(reusable(f"test -e {go}"), go), "a": reusable(needs=[])}
    first = project.run(tasks)
    go.unlink()
    tasks["first"]["environment"], tasks["a"]["needs"] = {"X": 1}, []
    forced = project.run(
        tasks, *flags, "a.skip=true" if flags == ["--no-reuse"] else "a.needs=[first]", expect=1
    )
    go.touch()
    resumed = project.json("resume", forced.id, "a.skip=false", "a.needs=[]")
    assert resumed.read("a/token") != first.read("a/token")


def test_values_from_the_shell_count_but_are_not_stored_and_credentials_do_not(project):
    task = reusable('echo "$SEED" > /dev/null; env | grep -c ^OPT_', environment={"URL": "host:ENDPOINT"})
    task["environment"] |= {"HF_TOKEN": "host:MINE", "DB": "runtime:DB"}
    shell = {
        "ENDPOINT": "http://one.example",
        "SEED": "1",
        "MINE": "first-one",
        "DB": "db://me:pw1@here",
        "OPT_A": "1",
    }
    reason(project, task, env=shell)
    assert (
        reason(project, task, env=shell | {"MINE": "second-one", "DB": "db://me:pw2@here", "OTHER": "1"})
        is None
    )
    assert reason(project, task, env=shell | {"ENDPOINT": "http://two.example"}) == "environment.URL changed"
    reason(project, task, env=shell)
    assert reason(project, task, env=shell | {"SEED": "2", "OPT_B": "1"}) == "$OPT_B changed, $SEED changed"
    task = ignoring(task, "SEED", "ENDPOINT")
    reason(project, task, env=shell)
    assert reason(project, task, env=shell | {"SEED": "3", "ENDPOINT": "x"}) is None
    stored = [
        path.read_bytes() for path in project.home.rglob("*") if path.is_file() and os.access(path, os.R_OK)
    ]
    assert not [data for data in stored if b"one.example" in data]
    assert (project.home / "salt").stat().st_mode & 0o077 == 0


@pytest.mark.on("slurm")
def test_a_value_that_only_the_node_knows_is_a_miss_until_it_is_ignored(project):
    task = reusable(environment={"WHERE": "runtime:SLURMD_NODENAME"})
    reason(project, task)
    assert "runtime:SLURMD_NODENAME is known only on the node; add WHERE to reuse.ignore" in reason(
        project, task
    )
    reason(project, ignoring(task, "WHERE"))
    assert reason(project, ignoring(task, "WHERE")) is None


def test_paths_count_by_whatever_route_they_are_named(project):
    names = ("inline", "argument", "value", "script", "variable", "shell", "point", "called", "stem.bin")
    files = {name: project.write(f"../data/{name}", "1") for name in names}
    project.write("a.sh", f"cat {files['script']} $SANDBOX_VAR_data $SANDBOX_SWEEP_other $THEIRS")
    project.write("b.sh", f"echo 'step #1'; cat {files['called']} $1.bin")
    tasks = {
        "inline": reusable(
            f"cat {files['inline']}; bash b.sh {files['stem.bin'].with_suffix('')}", reuse={"code": ["b.sh"]}
        ),
        "others": {
            "script": "a.sh",
            "args": [f"--data={files['argument']}"],
            "environment": {"DATA": str(files["value"])},
            "sweep": {"other": [str(files["point"])]},
            "reuse": {"code": []},
            "needs": [],
        },
    }

    def reasons():
        run = project.run(
            tasks, global_vars={"data": str(files["variable"])}, env={"THEIRS": str(files["shell"])}
        )
        return [task["rerun_because"] for task in run["tasks"] if task["rerun_because"]]

    reasons()
    assert reasons() == []
    for path in files.values():
        path.write_text("2")
        assert reasons() == [f"{path.with_suffix('')} changed"]
    hidden = reusable(environment={"DATA": "host:THEIRS"})
    assert "host:THEIRS names a path; list it in reuse.inputs" in reason(
        project, hidden, env={"THEIRS": "/x"}
    )


def test_what_the_command_reaches_through_modules_settings_and_path_counts(project):
    data = {name: project.write(f"../data/{name}", "1") for name in ("module", "config", "part1", "unused")}
    project.write("app/__main__.py", "from app import loader  # and not the other one\nCONFIG = 'main'")
    project.write("app/loader.py", f"A, B, C = '{data['module']}', '{str(data['part1'])[:-1]}', '/tmp'")
    project.write("conf/main.yaml", "defaults: [{data: small}]")
    project.write("conf/data/small.yaml", f"path: {data['config']}")
    project.write("conf/data/large.yaml", f"path: {data.pop('unused')}")
    tool = project.write("../tools/mytool", "true")
    tool.chmod(0o755)
    task = reusable("python -m app; mytool", reuse=True)
    shell = {"PATH": f"{tool.parent}:{project.environment['PATH']}"}
    reason(project, task, env=shell)
    project.write("../data/unused", "2")
    assert reason(project, task, env=shell) is None
    for path in (*data.values(), tool):
        path.write_text("true 2")
    changed = {f"{str(path).removesuffix('1')} changed" for path in (*data.values(), tool)}
    assert set(reason(project, task, env=shell).split(", ")) == changed


def test_a_written_value_counts_although_its_name_is_a_credentials(project):
    project.write("a.sh", "")
    task = {"script": "a.sh", "reuse": {"code": []}}
    words = ("apple", "apple", "lemon")
    reasons = [reason(project, task | {"args": [f"--secret-word {word}"]}) for word in words]
    assert reasons[1:] == [None, "secret_word's value changed"]


@pytest.mark.on("docker", "pyxis")
def test_a_mount_counts_whole_or_as_far_as_inputs_and_ignore_say(project):
    read, other = (project.write(f"../data/{name}/x", "1") for name in ("read", "other"))
    project.write(".gitignore", "lib")
    library = project.write("lib/x", "1")
    data, home = read.parents[1], project.folder
    whole = reusable(slurm_config={"container_mounts": [f"{data}:/data", "./lib:/lib2"]})
    narrowed = whole | {"reuse": {"code": [], "inputs": [str(read.parent)]}}
    around_the_runs = reusable(slurm_config={"container_mounts": [f"{home}:/all"]})
    tasks = {
        "whole": whole,
        "narrowed": narrowed,
        "ignoring": ignoring(whole, "/data/other"),
        "all": around_the_runs,
    }

    def rerun():
        run = project.run({name: task | {"needs": []} for name, task in tasks.items()})
        return {name for name, origin in origins(run).items() if not origin}

    tasks["all"] = ignoring(around_the_runs, project.root / "p.yaml")
    rerun()
    assert rerun() == set()
    other.write_text("2")
    assert rerun() == {"whole", "all"}
    library.write_text("2")
    assert rerun() == set(tasks)


def test_a_tree_that_is_too_large_or_is_written_to_says_what_to_write(project):
    data = project.write("../data/x", "1").parent
    writing = reusable(f"date +%N >> {data}/x")
    first = project.run({"a": writing})
    assert f"in run {first.id} it ran while {data}/x changed; add what" in reason(project, writing)
    project.start_python_with(
        "import launcher.agent.reuse.inputs as m; m.InputDigests.__init__.__defaults__ = (-1,)"
    )
    said = reason(project, reusable(f"ls {data}"))
    assert said.startswith(f"{data} is too large to list") and "reuse.inputs" in said


def test_another_python_or_an_edited_editable_install_is_a_miss(project):
    source = project.write("../elsewhere/tool.py", "")
    for name in ("one", "two"):
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", project.folder / name], check=True)
    site = next((project.folder / "one").glob("lib/*/site-packages"))
    (site / "tool.pth").write_text(f"{source.parent}\n")
    one, two = ({"PATH": f"{project.folder / name}/bin:/usr/bin:/bin"} for name in ("one", "two"))
    task = reusable("python -c 'import tool' || true")
    reason(project, task, env=one)
    assert reason(project, task, env=one) is None
    source.write_text("# edited")
    assert reason(project, task, env=one) == f"{source.parent} changed"
    (site / "new-1.0.dist-info").mkdir()
    assert reason(project, task, env=one) == f"the packages in {site} changed"
    assert reason(project, task, env=two) == "Python changed"
    by_path = reusable(f". {project.folder}/one/bin/activate")
    reason(project, by_path)
    (site / "newer-1.0.dist-info").mkdir()
    assert reason(project, by_path) == f"the packages in {project.folder}/one changed"
    assert "`module load` selects is known only on the node" in reason(
        project, reusable("module load x || :")
    )


def test_requirements_are_a_miss_unless_their_versions_are_known(project, index):
    def checked(**keys):
        project.pipeline({"a": reusable(**keys)})
        return next(
            each["detail"] for each in project.json("check", "p.yaml")["checks"] if each["check"] == "reuse"
        )

    project.write("base.txt", "greeter==1.0")
    project.write("loose.txt", "-r base.txt\nfire>=1")
    project.write("pkg/pyproject.toml", '[project]\nname = "pkg"\ndependencies = ["numpy"]')
    for keys, culprit in [
        ({"reqs": "greeter"}, "greeter"),
        ({"reqs_file": "loose.txt"}, "fire>=1"),
        ({"reqs": "-e ./pkg"}, "numpy"),
        ({"reqs": "git+https://example.com/x@main"}, "git+https://example.com/x@main"),
    ]:
        assert f"because {culprit} is not pinned" in checked(**keys)
    for reqs in ("greeter -c base.txt", "./pkg numpy==2.0", f"git+https://example.com/x@{'a' * 40}"):
        assert "not pinned" not in checked(reqs=reqs)

    project.write("nested.txt", "-r base.txt")
    name, built = make_wheel("own", "1.0")
    wheel = project.write(f"../dist/{name}", built)
    task = reusable("greeter; own", reqs_file="nested.txt", reqs=[str(wheel)], environment=index.environment)
    reason(project, task)
    assert reason(project, task) is None
    wheel.write_bytes(make_wheel("own", "1.0", source="def main(): pass")[1])
    assert reason(project, task) == f"{wheel} changed"


def test_what_other_settings_left_in_the_working_folder_is_not_stored_as_theirs(project):
    inline = '[ -e ckpt ] || echo $LR > ckpt; cp ckpt "$SANDBOX_OUTPUT"; test "$LR" = 2'
    failed = project.run({"a": reusable(inline, environment={"LR": 1})}, expect=1)
    assert project.json("resume", failed.id, "a.environment.LR=2").read("a/ckpt") == "1"
    again = project.run({"a": reusable(inline, environment={"LR": 2})})
    assert again.read("a/ckpt") == "2"
    assert "continued from files that other code or settings had left" in again.task("a")["rerun_because"]


def test_a_result_is_not_stored_after_the_signal_of_its_time_limit(project):
    wait = f"until ls {project.home}/runs/$SANDBOX_RUN_ID/records/tasks/a/0/1/warned; do sleep 0.1; done"
    task = ignoring(reusable(wait, slurm_config={"time": "0:59", "signal": "USR1@58"}), project.home)
    reason(project, task)
    assert "got the signal of its time limit" in reason(project, task)


@pytest.mark.parametrize("route", ["$SANDBOX_SCRATCH", "$SANDBOX_OUTPUT/.."])
@pytest.mark.parametrize(
    "others", [{}, {"stranger": {"inline": "true", "needs": []}}], ids=["alone", "in a view"]
)
def test_what_a_task_wrote_elsewhere_in_the_scratch_folder_is_kept_but_never_reused(project, route, others):
    tasks = {
        "a": reusable(f'mkdir "{route}/data"; echo 7 > "{route}/data/x"'),
        "b": {"inline": 'grep 7 "$SANDBOX_SCRATCH/data/x"'},
    }
    first, second = (project.run(tasks | others) for _ in range(2))
    assert f"in run {first.id} it wrote data in the scratch folder" in second.task("a")["rerun_because"]


SAVE_PATHS = """
    import os, pickle, zipfile
    out = os.environ["SANDBOX_OUTPUT"]
    open(f"{out}/w", "w").write(os.environ["SANDBOX_SWEEP_lr"])
    open(f"{out}/best.txt", "w").write(os.path.realpath(f"{out}/w"))
    pickle.dump(f"{out}/w", open(f"{out}/best.pkl", "wb"))
    with zipfile.ZipFile(f"{out}/best.pt", "w") as archive:
        archive.writestr("data.pkl", pickle.dumps(f"{out}/w"))
"""


@pytest.mark.on("host", "docker", "ssh", "pyxis")
def test_a_saved_path_leads_to_the_same_file_after_a_new_order_and_gc(project):
    project.write("train.py", SAVE_PATHS)
    train = {"script": "train.py", "reuse": True}
    first = project.run({"train": train | {"sweep": {"lr": [1, 3]}}})
    second = project.run({"train": train | {"sweep": {"lr": [9, 1, 3]}}})
    assert second.task("train")["reused_shards"] == 2
    project.launcher("gc", first.id)
    scratch = Path("/scratchspace") if project.target.image_kind else second.scratch
    for shard, lr in enumerate("913"):
        folder = second.scratch / f"train/{shard}"
        with zipfile.ZipFile(folder / "best.pt") as archive:
            saved = [archive.read("data.pkl"), (folder / "best.pkl").read_bytes()]
        paths = {(folder / "best.txt").read_text(), *map(pickle.loads, saved)}
        assert (paths, (folder / "w").read_text()) == ({f"{scratch}/train/{shard}/w"}, lr)


def test_a_saved_path_that_cannot_be_rewritten_is_a_miss_until_it_is_ignored(project):
    task = reusable('{ echo "$SANDBOX_OUTPUT/w"; head -c 3000000 /dev/zero; } > "$SANDBOX_OUTPUT/last.ckpt"')
    reason(project, task)
    assert "add $SANDBOX_OUTPUT/last.ckpt to reuse.ignore" in reason(project, task)
    assert reason(project, ignoring(task, "$SANDBOX_OUTPUT/*.ckpt")) is None


def test_a_reason_names_the_argument_and_a_reused_task_took_no_time_and_mixes_nothing(project):
    project.write("a.sh", "sleep 1")
    task = {"script": "a.sh", "args": ["--lr 0.1 --steps 5"], "reuse": {"code": []}}
    reason(project, task)
    task["args"] = ["--lr 0.3 --steps 5"]
    assert reason(project, task) == "args had --lr 0.1 where it now has --lr 0.3"
    project.write("b.sh", "true")
    run = project.run({"a": task, "b": {"script": "b.sh"}})
    assert run.task("a")["reused_from"] and run.task("a")["started"] >= run["provenance"]["submitted"][:17]
    assert "mixes" not in run.stderr + project.launcher("results", run.id).stdout


def test_mistakes_in_ignore_are_refused(project):
    for entry, said in [
        ("data/x", "neither a variable's name nor a full path"),
        ("/data/*.tmp", "is a pattern"),
    ]:
        assert said in project.run({"a": ignoring(reusable(), entry)}, expect=2).stderr


def test_a_view_loses_nothing_that_another_shard_or_task_wrote(project):
    meet = f"touch {project.folder}/here$SANDBOX_SHARD; until ls {project.folder}/here{{0,1}}; do sleep 0.1; done"
    task = reusable(meet, 'echo "$SANDBOX_SWEEP_x" >> "$SANDBOX_SCRATCH/rows"', sweep={"x": ["a", "b"]})
    run = project.run({"a": ignoring(task, project.folder)}, expect=1)
    assert "write to $SANDBOX_OUTPUT instead" in run.task("a")["reason"]
    assert {path.read_text() for path in run.scratch.parent.rglob("rows")} == {"a\n", "b\n"}
    tasks = {"a": reusable(), "b": reusable('rm "$SANDBOX_SCRATCH/a/token"'), "c": reusable(needs=[])}
    assert "it deleted a/token" in project.run(tasks, expect=1).task("b")["reason"]


def test_relative_links_lead_through_a_view_to_the_same_file_in_each_run(project):
    outside = project.write("../outside", "data")
    tasks = {
        "a": reusable(f'ln -sr {outside} "$SANDBOX_OUTPUT/far"'),
        "b": reusable(
            'grep data "$SANDBOX_SCRATCH/a/far"; ln -sr "$SANDBOX_SCRATCH/a/token" "$SANDBOX_OUTPUT/best"'
        ),
        "stranger": {"inline": "true", "needs": []},
    }
    first, second = (project.run(tasks) for _ in range(2))
    token = first.read("a/token")
    project.launcher("gc", first.id)
    assert (origins(second)["b"], second.read("b/best")) == (first.id, token)


def test_a_name_that_the_code_builds_is_given_and_settings_that_it_cannot_read_are_pointed_out(project):
    project.write("c.env", "")
    project.write("lib.sh", "")
    project.write("b.sh", "source lib.sh; true")
    tasks = {
        "a": reusable('n=SANDBOX_VAR_lr; n+=1; test "${!n}" = 7 # c.env'),
        "b": {"script": "b.sh", "reuse": {"code": []}},
    }
    run = project.run(tasks, global_vars={"lr1": 7})
    assert "a names c.env, but cannot read it; add it to reuse.code" in run.stderr
    assert "b names lib.sh, but cannot read it" in run.stderr


@pytest.mark.on("hosts")
def test_reuse_sees_a_file_of_a_large_input_that_another_host_rewrote_in_place(project):
    data = project.folder / "data"
    data.mkdir()
    for number in range(OPENED_FILES + 50):
        (data / f"{number:04}").write_text("1")
    tasks = {"a": {"inline": f"ls {data} > /dev/null", "reuse": True}}
    assert project.run(tasks).task("a")["rerun_because"].startswith("no earlier run")
    assert project.run(tasks).task("a")["rerun_because"] is None
    max(data.iterdir()).write_text("2")
    said = [each["detail"] for each in project.json("check", "p.yaml")["checks"] if each["check"] == "reuse"]
    assert said == [f"a: runs, because {data} changed"]


@pytest.mark.on("host")
def test_data_counts_also_behind_a_default_a_makefile_or_a_file_outside_the_project(project):
    data = project.write("../data/x", "1")
    manifest = project.write("../lists/m.jsonl", f'{{"audio": "{data}"}}')
    settings = project.write("../lists/c.yaml", f"root: {data.parent}")
    project.write("Makefile", f"go:\n\tcat {data}")
    commands = {
        "default": f'cat "${{NOT_SET:-{data.parent}}}"/x',
        "makefile": ": make go",
        "manifest": f"cat {manifest}",
        "settings": f"cat {settings}",
    }
    project.pipeline({name: {"inline": each, "reuse": True, "needs": []} for name, each in commands.items()})

    def reused():
        return [bool(task["reused_from"]) for task in project.json("run", "p.yaml")["tasks"]]

    assert (reused(), reused()) == ([False] * 4, [True] * 4)
    data.write_text("22")
    assert reused() == [False] * 4


@pytest.mark.parametrize(
    "source",
    [
        """open(Path.home() / "data" / 'x')""",
        'os.path.join(os.path.expanduser("~"), "data", "x")',
        'os.path.join(os.environ["HOME"], "data", "x")',
        """f"{os.environ['HOME']}/data/x\"""",
        'os.getenv("HOME") + "/data/x"',
    ],
)
def test_a_path_under_the_home_folder_is_found_however_python_spells_it(source):
    assert "~/data/x" in data_paths_in(source)


BUILDS_A_PATH = """
import os, sys, tempfile
folder = os.sep + os.path.join(*sys.argv[1].split("+"))
with tempfile.TemporaryDirectory() as own:
    open(f"{own}/note", "w").write("its own") and open(f"{own}/note").read()
names = os.listdir(folder) if sys.argv[2:] else ["score"]
open(os.environ["SANDBOX_OUTPUT"] + "/read", "w").write(open(f"{folder}/score").read() if names else "none")
"""


def in_pieces(path):
    return "+".join(path.parts[1:])


@pytest.mark.on("host", "slurm")
def test_a_file_that_python_reads_by_a_path_that_nothing_names_is_a_miss_until_it_is_listed(project):
    score = project.write("../data/score", "1")
    project.write("read.py", BUILDS_A_PATH)
    task = {"script": "read.py", "args": [in_pieces(score.parent)], "reuse": {"code": ["read.py"]}}
    project.run({"a": task})
    score.write_text("2")
    again = project.run({"a": task})
    assert again.read("a/read") == "2"
    assert f"read {score}, which nothing names" in again.task("a")["rerun_because"]
    listed = task | {"reuse": {"inputs": [str(score.parent)]}}
    project.run({"a": listed})
    assert reason(project, listed) is None


def test_a_listed_folder_is_a_read_too_unless_the_variable_that_holds_it_is_ignored(project):
    (folder := project.folder / "empty").mkdir()
    project.write("read.py", BUILDS_A_PATH)
    task = {"script": "read.py", "args": [in_pieces(folder), "list"], "reuse": {"code": ["read.py"]}}
    project.run({"a": task})
    assert f"read {folder}, which nothing names" in reason(project, task)
    task = ignoring(task | {"environment": {"WHERE": "host:MINE"}}, "WHERE")
    project.run({"a": task}, env={"MINE": str(folder)})
    assert reason(project, task, env={"MINE": str(folder)}) is None


def test_what_a_shared_service_reads_by_such_a_path_is_a_miss_for_its_users(project):
    score = project.write("../data/score", "1")
    project.write("read.py", BUILDS_A_PATH)
    inline = f"python read.py {in_pieces(score.parent)}; python -m http.server -b 127.0.0.1 $SANDBOX_PORT"
    keys = {"services": {"llm": {"inline": f"SANDBOX_OUTPUT=$PWD {inline}", "ready": {"http": "/"}}}}
    tasks = {"a": {"inline": "true", "uses": ["llm"], "reuse": {"code": ["read.py"]}}}
    project.run(tasks, **keys)
    assert f"read {score}, which nothing names" in project.run(tasks, **keys).task("a")["rerun_because"]


def test_a_variable_of_an_imported_package_counts(project):
    task = reusable("python -c 'import yaml, os'")
    reason(project, task, env={"YAML_URL": "a"})
    assert reason(project, task, env={"YAML_URL": "a", "OS_URL": "b"}) is None
    assert reason(project, task, env={"YAML_URL": "b"}) == "$YAML_URL changed"


@pytest.mark.parametrize(
    "source",
    [
        'HOME = Path.home()\nread(HOME / "data" / "a")',
        'home = os.environ["HOME"]\nread(f"{home}/data/a")',
        'read(Path.home().joinpath("data", "a"))',
        "ROOT=$HOME; cat $ROOT/data/a",
    ],
)
def test_a_path_from_another_name_of_the_home_folder(source):
    assert "~/data/a" in paths_in(source) & data_paths_in(source)


def test_configparser_is_given_its_file_since_it_would_ignore_a_withheld_one(project):
    project.write("conf/a.ini", "[a]")
    project.write(
        "t.py", "import configparser\nassert configparser.ConfigParser().read(f'conf/{chr(97)}.ini')"
    )
    assert project.run({"a": {"script": "t.py", "reuse": {"code": ["t.py"]}}}).states == {"a": "succeeded"}


@pytest.mark.on("docker")
def test_a_link_or_a_manifest_with_a_containers_path_leads_through_the_mounts(project):
    data = project.write("../data/raw/x", "1")
    root = project.write("../data/list.json", '{"file": "/data/raw/x"}').parent
    (root / "subset").mkdir()
    for link in ("subset/x", "link"):
        (root / link).symlink_to("/data/raw/x")
    inputs = {"manifest": "/data/list.json", "folder": "/data/subset", "link": "/data/other"}
    (root / "other").touch()
    tasks = {
        name: {
            "inline": "cat /data/link" if name == "link" else "true",
            "reuse": {"inputs": [path]},
            "needs": [],
        }
        for name, path in inputs.items()
    }
    project.pipeline(tasks, defaults={"slurm_config": {"container_mounts": [f"{root}:/data:ro"]}})

    def reused():
        return [bool(task["reused_from"]) for task in project.json("run", "p.yaml")["tasks"]]

    assert (reused(), reused()) == ([False] * 3, [True] * 3)
    data.write_text("22")
    assert reused() == [False] * 3
