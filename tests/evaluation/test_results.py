import csv
import io
import json
import shutil
import subprocess
import sys
from html.parser import HTMLParser

import pytest

import launcher
from launcher.api.results.columns import Columns
from launcher.api.results.compare import wide_rows
from launcher.api.results.page import render_html
from launcher.api.results.spreadsheet import csv_rows, render_csv
from tests.support.project import COMMAND

SCORE = {
    "inline": """echo '{"acc": 0.<<sweep.shots>>, "by": {"loss": NaN}}' > "$SANDBOX_OUTPUT/metrics.json" """,
    "sweep": {"seed": ["007"], "shots": [2, 7]},
    "gates": [{"metric": "acc", "min": 0.5}],
}


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text, newline="")))


def csv_of(run):
    return render_csv(csv_rows([run], Columns([], [], [], list(run["results"][0]["sweep"]))))


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.elements, self.texts = [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data)

    def styles(self, css):
        return [attributes["style"] for _, attributes in self.elements if attributes.get("class") == css]


@pytest.mark.on("host", "ssh")
def test_results_span_sweep_points_and_tasks_and_outputs_are_fetched(project):
    run = project.run({"score": SCORE, "after": {"inline": "true"}}, expect=1)
    done = project.launcher("results", run.id, "--json", "--fetch", "out", "--html", "page.html")

    (document,) = json.loads(done.stdout)
    assert [
        (each["task"], each["sweep"], each["state"], each["metrics"]) for each in document["results"]
    ] == [
        ("score", {"seed": "007", "shots": "2"}, "failed", {"acc": 0.2, "by": {"loss": None}}),
        ("score", {"seed": "007", "shots": "7"}, "succeeded", {"acc": 0.7, "by": {"loss": None}}),
        ("after", {}, "skipped", {}),
    ]
    assert '"acc": 0.7' in (project.root / "out" / run.id / "score/1/metrics.json").read_text()
    page = Page((project.root / "page.html").read_text())
    assert page.styles("bound") == ["left:50.00%"] * 2
    assert (page.styles("dot failed"), page.styles("dot passed")) == (["left:20.00%"], ["left:70.00%"])
    assert len(page.styles("bar failed")) == 1 and run["provenance"]["code_hash"] in page.texts

    shutil.rmtree(run.scratch)
    assert "are gone" in project.launcher("results", run.id, "--fetch", "again", expect=3).stderr


@pytest.mark.on("host")
def test_runs_are_compared_in_a_table_and_in_csv(project):
    first = project.run({"score": SCORE}, expect=1)
    own_file = {"inline": """echo '{"acc": 0.49999999}' > "$SANDBOX_OUTPUT/r.json" """}
    second = project.run(
        {"b": own_file | {"gates": [{"file": "r.json", "metric": "acc", "min": 0.5}]}}, expect=1
    )

    table = [
        " ".join(line.split()) for line in project.launcher("results", first.id, "last").stdout.splitlines()
    ]
    assert f"{first.id} score seed=007 shots=7 succeeded acc 0.7 >= 0.5 passed" in table
    assert table[-1].startswith(f"{second.id} b failed acc 0.49999999 >= 0.5 failed gate acc:")
    rows = rows_of(project.launcher("results", first.id, second.id, "last", "--csv").stdout)
    assert [(row["sweep.shots"], row["metric"], row["value"], row["gate"]) for row in rows] == [
        ("2", "acc", "0.2", "failed"),
        ("2", "by.loss", "", ""),
        ("7", "acc", "0.7", "passed"),
        ("7", "by.loss", "", ""),
        ("", "acc", "0.49999999", "failed"),
    ]
    for arguments, message in (
        (["--json", "--csv"], "cannot be used together"),
        (["--html", "absent/page.html"], "there is no folder absent"),
        (["--fetch", second.scratch / "b"], "is inside the outputs"),
        (["nonesuch"], "no run is called"),
    ):
        assert message in project.launcher("results", "last", *arguments, expect=2).stderr


@pytest.mark.on("host")
def test_a_task_that_is_running_again_shows_no_old_score(project):
    inline = (
        """((SANDBOX_ATTEMPT == 1)) || sleep 600; echo '{"acc": 1}' > "$SANDBOX_OUTPUT/metrics.json"; false"""
    )
    run = project.run({"score": {"inline": inline}}, expect=1)
    assert project.json("results", run.id)[0]["results"][0]["metrics"] == {"acc": 1}
    project.launcher("resume", run.id, "--detach")
    done = project.launcher("results", run.id, "--json")
    assert json.loads(done.stdout)[0]["results"][0]["metrics"] == {}
    assert "results are incomplete" in done.stderr


def run_with(text, value):
    gate = {
        "metric": text,
        "file": text,
        "min": 0,
        "max": None,
        "value": None,
        "passed": False,
        "reason": text,
    }
    result = {
        "task": "t",
        "shard": 0,
        "sweep": {"s": text},
        "overrides": {},
        "params": {},
        "state": "failed",
        "reason": text,
    }
    task = {
        "name": "t",
        "state": "failed",
        "reason": text,
        "started": None,
        "ended": None,
        "packages": [text],
    }
    return {
        **dict.fromkeys(("job_name", "cluster", "scratch_dir"), text),
        "run_id": "id",
        "state": "failed",
        "provenance": {"submitted": "2026-01-01T00:00:00+00:00", "project": text},
        "global_vars": {text: text},
        "tasks": [task | {"shards": {"total": 1}}],
        "results": [result | {"metrics": {text: value}, "gates": [gate]}],
    }


@pytest.mark.parametrize(
    "text", ["=1+1", "+1+1", "-1+1", "@SUM(A1)", "\t=1", " =1", "007", "1.10", "12:30:00"]
)
def test_text_that_a_spreadsheet_would_change_is_marked_as_text(text):
    row = rows_of(csv_of(run_with(text, text)))[1]
    assert {row[name] for name in ("job_name", "sweep.s", "metric", "value")} == {f"'{text}"}


@pytest.mark.parametrize("text", ['a,"b"\r\n=c', "é", "-0.5", "5"])
def test_other_text_and_numbers_reach_csv_unchanged(text):
    row = rows_of(csv_of(run_with(text, -1e-9)))[1]
    assert (row["sweep.s"], float(row["value"])) == (text, -1e-9)


@pytest.mark.parametrize("value", ["<img src=x>", 10**400, 1e308, -3, True, [1]], ids=lambda v: str(v)[:9])
def test_the_page_holds_text_as_text_and_loads_nothing(value):
    text = '"></title><script>alert(1)</script>&amp;'
    page = Page(render_html([run_with(text, value), run_with(text, 0)]))
    assert text in page.texts
    assert not {"script", "img", "link"} & {tag for tag, _ in page.elements}
    assert not any({"src", "href"} & attributes.keys() for _, attributes in page.elements)


@pytest.mark.on("host")
def test_no_metrics_file_can_break_a_command(project):
    project.write("metrics.json", '{"ok": 1, "f\\udce9": ["\\ud83d"], "deep": ' + "[" * 900 + "]" * 900 + "}")
    status = project.run(
        {"a": {"inline": 'cp metrics.json "$SANDBOX_OUTPUT"', "gates": [{"metric": "ok", "min": 1}]}}
    )
    assert status.task("a")["metrics"]["f?"] == ["?"]
    for command in (["ls"], ["results", "last"], ["results", "last", "--csv"], ["gc", status.id]):
        project.launcher(*command)


@pytest.mark.on("host", "docker", "ssh")
def test_fetched_links_lead_to_the_fetched_outputs(project):
    inline = 'cd "$SANDBOX_OUTPUT"; mkdir step; echo kept > step/file; ln -s "$SANDBOX_OUTPUT/step" best'
    status = project.run({"a": {"inline": inline}})
    for _ in range(2):
        project.launcher("results", "last", "--fetch", project.folder / "copy")
    project.launcher("gc", status.id)
    assert (project.folder / "copy" / status.id / "a/best/file").read_text() == "kept\n"


@pytest.mark.on("host")
@pytest.mark.parametrize(
    ("metrics", "metric", "value"),
    [
        ({"eval.accuracy": 0.9}, ["eval", "accuracy"], "0.9"),
        ({"eval": {"accuracy": "high"}}, ["eval", "accuracy"], "high"),
    ],
)
def test_a_gate_that_finds_no_number_does_not_hide_the_reported_value(project, metrics, metric, value):
    inline = f"""echo '{json.dumps(metrics)}' > "$SANDBOX_OUTPUT/metrics.json" """
    run = project.run({"a": {"inline": inline, "gates": [{"metric": metric, "min": 0.5}]}}, expect=1)
    rows = rows_of(project.launcher("results", run.id, "--csv").stdout)
    assert [(row["metric"], row["value"], row["gate"]) for row in rows] == [
        ("eval.accuracy", value, "failed")
    ]
    assert f"eval.accuracy  {value} " in project.launcher("results", run.id).stdout


@pytest.mark.on("host")
def test_memory_does_not_grow_with_the_number_of_runs(project):
    project.write("metrics.json", json.dumps({f"question {n}": "x" * 200 for n in range(12_000)}))
    first = project.run({"a": {"inline": 'cp metrics.json "$SANDBOX_OUTPUT"'}})
    ids = [f"20200101-000000-{number:06}" for number in range(12)]
    for run_id in ids:
        copy = shutil.copytree(first["run_dir"], project.home / "runs" / run_id)
        (copy / "run.json").write_text((copy / "run.json").read_text().replace(first.id, run_id))
    # A child's peak starts at its parent's, so the parent is a small process.
    probe = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""

    def peak(*arguments):
        command = [sys.executable, "-c", probe, *COMMAND, "results", *arguments]
        return int(subprocess.check_output(command, env=project.environment))

    for form in ([], ["--csv"], ["--json"]):
        assert peak(*ids, *form) < 1.3 * peak(*ids[:3], *form), form
    assert [len(each["results"][0]["metrics"]) for each in project.json("results", *ids[:2])] == [12_000] * 2


@pytest.mark.on("host", "ssh")
def test_logs_never_cut_a_character_in_two(project):
    inline = """for c in € 😀 é; do printf x; yes $c | head -n 200000 | tr -d '\\n' || true; echo; done"""
    run = project.run({"a": {"inline": inline}})
    for shown in (run.stderr, project.launcher("logs", run.id).stdout):
        assert [shown.count(character) for character in "€😀é\ufffd"] == [200_000, 200_000, 200_000, 0]


# Point 0.5 crashes at seed 2, and point 0.1 fails its gate.
TRIALS = {
    "train": {
        "inline": """[[ <<sweep.keep>>/<<sweep.seed>> != 0.5/2 ]]
            echo '{"acc": <<sweep.keep>><<sweep.seed>>, "loss": <<global_vars.lr>>}' > "$SANDBOX_OUTPUT/metrics.json" """,
        "sweep": {"keep": ["0.1", "0.5"], "seed": [1, 2]},
        "gates": [{"metric": "acc", "min": 0.3}],
    },
    "after": {"inline": "true"},
}


@pytest.mark.on("host")
def test_runs_are_compared_by_what_differs(project, monkeypatch):
    variables = {"lr": "1", "model": "same"}
    ids = [project.run(TRIALS, f"lr={lr}", global_vars=variables, expect=1).id for lr in (1, 3)]

    def table(*arguments):
        printed = project.launcher("results", *ids, *arguments).stdout
        return [" ".join(line.split()) for line in printed.splitlines()]

    assert table()[0].startswith("RUN lr TASK POINT")
    assert [each["differs"] for each in project.json("results", *ids)] == [{"lr": "1"}, {"lr": "3"}]
    rows = rows_of(project.launcher("results", *ids, "--csv").stdout)
    assert {(row["run_id"], row["global_vars.lr"]) for row in rows} == {(ids[0], "1"), (ids[1], "3")}
    rows = rows_of(project.launcher("results", ids[0], "--sort", "-acc", "--csv").stdout)
    assert [row["acc"] for row in rows] == ["0.51", "0.12", "0.11", "", ""]
    assert table("--mean-over", "seed")[:3] == [
        "RUN lr keep TASKS STATE N acc loss",
        f"{ids[0]} 1 0.1 train failed 2 0.115 1",
        f"{ids[0]} 1 0.5 train failed 2 0.51 (1 of 2) 1 (1 of 2)",
    ]
    across = project.json("results", *ids, "--mean-over", "lr", "--html", "page.html")
    assert (across[0]["run_ids"], across[0]["metrics"]) == (ids, {"acc": 0.11, "loss": 2})
    page = Page((project.root / "page.html").read_text())
    assert {"train: acc by keep", "train: loss by lr", "lr=3", "no value"} <= set(page.texts)
    markers = [attributes.get("class") for _, attributes in page.elements]
    assert (markers.count("cross"), markers.count("spot")) == (6 * 6, 6 * 2)  # in each of six plots
    for option, message in (
        ("--sort", "unknown metric"),
        ("--mean-over", "unknown var"),
        ("--only", "--fetch"),
    ):
        assert message in project.launcher("results", *ids, option, "x", expect=2).stderr

    monkeypatch.setenv("LAUNCHER_HOME", str(project.home))
    assert launcher.compare_runs(ids, mean_over="lr") == across
    assert launcher.get_results(ids) == project.json("results", *ids)
    assert "train: acc by keep" in launcher.html_report(ids[0])
    assert (launcher.fetch_outputs(ids[0], project.folder, only="train") / "train/2/metrics.json").exists()


def test_tasks_of_one_point_share_a_row_and_a_metric_of_both_keeps_both_values():
    run = run_with("acc", 1) | {"differs": {}, "tasks": [{"name": name, "needs": []} for name in "tu"]}
    (result,) = run["results"]
    run["results"].append(result | {"task": "u", "metrics": {"acc": 2, "own": 3}, "gates": []})
    assert [row["metrics"] for row in wide_rows([run])] == [{"t.acc": 1, "u.acc": 2, "own": 3}]


@pytest.mark.on("host", "ssh")
def test_only_the_named_tasks_are_fetched(project):
    writes = {"inline": 'touch "$SANDBOX_OUTPUT/file"'}
    run = project.run({"a": writes, "b": writes, "never": writes | {"skip": True}})
    done = project.launcher("results", run.id, "--fetch", "out", "--only", "b,never")
    assert list(project.root.glob("out/*/*/*")) == [project.root / "out" / run.id / "b/file"]
    assert "never did not run" in done.stderr
    assert (
        "unknown task"
        in project.launcher("results", run.id, "--fetch", "out", "--only", "..", expect=2).stderr
    )
