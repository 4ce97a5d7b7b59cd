"""What a task gets when the file does not say."""

import pytest

from launcher.config.amend import History, amend, amend_run
from launcher.errors import InputError
from launcher.model.pipeline import Readiness, Reuse, word_text


def test_a_task_needs_the_last_one_before_it_that_is_no_side_branch(folder):
    text = """
        pipeline:
          tasks:
            score: {inline: x}
            tell: {inline: x, when: failure}
            upload_logs: {inline: x, needs: [tell]}
            tidy: {inline: x, when: always}
            publish: {inline: x}
    """
    needs = {name: task.needs for name, task in folder.tasks(text).items()}
    assert needs["tell"] == needs["tidy"] == needs["publish"] == ("score",)
    text = "pipeline: {defaults: {when: always}, tasks: {a: {inline: x}, b: {inline: x}}}"
    assert folder.tasks(text)["b"].needs == ("a",)


@pytest.mark.parametrize(
    ("own", "metrics"),
    [
        ("[{metric: b, max: 1}]", "ab"),
        ("null", ""),
        ("[]", ""),
        ("[null, {metric: b, max: 1}]", "b"),
        ("[{metric: a, min: 0.5}]", "a"),
    ],
)
def test_gates_are_added_to_the_default_and_included_ones(folder, own, metrics):
    gate = "gates: [{metric: a, min: 0.5}]"
    folder.write("base.yaml", f"pipeline: {{tasks: {{t: {{inline: x, {gate}}}}}}}")
    for text in (
        f"pipeline: {{defaults: {{{gate}}}, tasks: {{t: {{inline: x, gates: {own}}}}}}}",
        f"include: base.yaml\npipeline: {{tasks: {{t: {{gates: {own}}}}}}}",
    ):
        assert [each.metric[0] for each in folder.tasks(text)["t"].gates] == list(metrics)


@pytest.mark.parametrize(
    ("given", "metrics"), [("[{metric: c, min: 0}]", "ac"), ("[null, {metric: c, min: 0}]", "c"), ("[]", "")]
)
def test_new_gates_on_resume_replace_only_a_tasks_own(folder, given, metrics):
    found = folder.resolve(
        "pipeline: {defaults: {gates: [{metric: a, min: 1}]}, tasks: {t: {inline: x, gates: [{metric: b, min: 1}]}}}"
    )
    for gates, wanted in ((given, metrics), ("[{metric: d, min: 0}]", "ad" if "a" in metrics else "d")):
        found = amend_run(found.pipeline, [f"t.gates={gates}"], (), History(feeds=found.feeds))
        assert [gate.metric[0] for gate in found.pipeline.tasks[0].gates] == list(wanted)


def test_an_items_number_means_on_resume_what_it_means_on_run_or_is_refused(folder):
    text = """
        pipeline:
          defaults:
            gates: [{metric: a, min: 1}]
            slurm_config: {container: i, srun_args: [--x], container_mounts: ["/a:/a"]}
          services: {llm: {script: s.sh, args: [--tp 1, --fast]}}
          tasks:
            t:
              script: t.sh
              args: [lr=1, wd=2 eps=3, bs=4]
              reqs: [--pre fire, tqdm]
              uses: [llm]
              gates: [{metric: b, min: 1}]
              slurm_config: {srun_args: [--y], container_mounts: ["/b:/b"]}
    """

    def resumed(found, override):
        return amend_run(found.pipeline, [override], (), History(feeds=found.feeds))

    first = resumed(folder.resolve(text), "t.retries=1")
    for same in ("t.args.0=lr=5", "t.gates.0.min=5", "defaults.gates.0.min=5"):
        on_run, (task,) = folder.tasks(text, same, "t.retries=1")["t"], resumed(first, same).pipeline.tasks
        assert (task.args, task.gates) == (on_run.args, on_run.gates)
    lists = ("t.slurm_config.srun_args.0", "t.slurm_config.container_mounts.0", "llm.args.1", "t.reqs.1")
    for key in ("t.args.1", "t.args.2", "t.args.-1", *lists):
        with pytest.raises(InputError, match="set the whole list"):
            resumed(first, f"{key}={'/c:/b' if 'mounts' in key else '--z'}")
    (task,) = resumed(resumed(first, "t.args=[a, b]"), "t.args.1=c").pipeline.tasks
    assert task.args == (("a",), ("c",))


def test_a_mapping_that_is_read_as_one_value_is_merged_key_by_key_too(folder):
    base = "reuse: {inputs: [/data], ignore: [X]}, services: {s: {inline: x, ready: {http: /h, timeout: 5}}}"
    own = "inline: x, reuse: {code: [a.py], ignore: null}, services: {s: {ready: {command: probe}}}"
    folder.write("base.yaml", folder.one_task(base))
    for text in (
        f"pipeline: {{defaults: {{{base}}}, tasks: {{a: {{{own}}}}}}}",
        f"include: base.yaml\n{folder.one_task(own)}",
    ):
        task = folder.tasks(text)["a"]
        assert task.reuse == Reuse(code=("a.py",), inputs=("/data",))
        assert task.services[0].ready == Readiness("command", "probe", 5)


def test_too_many_replicas_are_refused(folder):
    assert "limit of 1,000" in folder.task_refusal("inline: x, services: {s: {inline: x, replicas: 1000000}}")
    wide = "inline: x, services: {s: {inline: x, replicas: 1000, slurm_config: {nodes: 1000000}}}"
    assert "limit of 20,000" in folder.task_refusal(wide)


def test_default_gates_on_resume_join_a_tasks_own_and_no_override_is_ignored(folder):
    stored = folder.resolve(folder.one_task("inline: x, gates: [{metric: a, min: 1}]")).pipeline
    (task,) = amend(stored, ["defaults.gates=[{metric: b, min: 1}]"]).tasks
    assert [gate.metric for gate in task.gates] == [("a",), ("b",)]
    with pytest.raises(InputError, match="reaches none"):
        amend(stored, ["defaults.environment.X=1"], finished={"a"})


@pytest.mark.parametrize("opening", ["", ">", ">-"])
def test_commands_that_yaml_would_join_are_refused(folder, opening):
    def pipeline(*lines):
        return f"pipeline:\n tasks:\n  a:\n   inline: {opening}\n" + "".join(
            f"    {each}\n" for each in lines
        )

    for first in (
        "echo 'starting now'",
        "set -x",
        "cd a && bash b.sh",
        "torchrun a.py",
        "python a.py\n    --lr 3",
    ):
        refusal = folder.refusal(pipeline(first, "python train.py"))
        assert refusal.startswith(("p.yaml:4", "p.yaml:5")) and "write `inline: |`" in refusal
    for first in (
        "echo a &&",
        "cd x;",
        "cd x && uv run",
        "A=$(python a.py)",
        "bash env.sh",
        "cd x; A=1",
        "python wrap.py --",
        'echo "open',
        "echo a\n",
    ):
        second = "python train.py" + '"' * first.count('"')
        assert second in folder.tasks(pipeline(first, second))["a"].inline
    assert folder.tasks(pipeline("python train.py", "--lr 3"))["a"].inline.strip() == "python train.py --lr 3"


def test_a_comment_swallows_no_option_and_is_no_argument(folder):
    start = "pipeline:\n tasks:\n  a:\n"
    for lines in (
        ["train", "# --debug", "--lr 3"],
        ["# it's a baseline", "train"],
        ["train # why", "--lr 3"],
    ):
        assert "part of a comment" in folder.refusal(start + "\n    ".join(["   inline: >", *lines]))
    for lines in (["train ${#X} '#'", "--lr 3", "# the end"], ["# why", "", "train"], ["say 'a # b", "c'"]):
        assert folder.tasks(start + "\n    ".join(["   inline: > # fine", *lines]))
    folder.write("t.sh", "")
    assert "starts no comment" in folder.refusal(f"{start}   script: t.sh\n   args: |\n    --a\n    # --b 5")
    task = folder.task("""script: t.sh, args: ["--sep '#' -c #fff ~/a '~/b' c~/"]""")
    assert [*map(word_text, task.args)] == ["--sep", "#", "-c", "#fff", "$HOME/a", "~/b", "c~/"]
