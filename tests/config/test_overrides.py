import pytest

from launcher.config.amend import amend
from launcher.errors import InputError
from launcher.model.pipeline import word_text

TEXT = """
    job_name: j
    pipeline:
      global_vars: {model: small}
      task_0:
        script: a.sh
        args: [--model <<global_vars.model>>, --fast]
        environment: [{A: 1}, {B: 2}]
        slurm_config: &shared {nodes: 2, qos: high, array: 0-3}
      task_1:
        inline: echo
        slurm_config: *shared
        services: {s: {inline: serve}}
"""


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("pipeline.global_vars.model=a=b c", ["--model", "a=b c", "--fast"]),
        ("pipeline.global_vars.model=[1, 2]", ["--model", "[1, 2]", "--fast"]),
        ("pipeline.task_0.args=[--m,<<global_vars.model>>/x,--,007]", ["--m", "small/x", "--", "007"]),
        ("pipeline.tasks.task_0.args=--lr 1e-4", ["--lr", "1e-4"]),
        ("pipeline.tasks[0].args[-1]=--slow", ["--model", "small", "--slow"]),
        ('pipeline.task_0.args.0={"a": 1}', ['{"a": 1}', "--fast"]),
        ('pipeline.task_0.args+=["--t 0",--n 8]', ["--model", "small", "--fast", "--t", "0", "--n", "8"]),
        ("pipeline.task_0.args=", []),
    ],
)
def test_args(folder, override, words):
    assert list(map(word_text, folder.tasks(TEXT, override)["task_0"].args)) == words


@pytest.mark.parametrize(
    ("override", "expected"),
    [
        ("environment.B=1.10", {"A": "1", "B": "1.10"}),
        ("environment.C=[2,10]", {"A": "1", "B": "2", "C": "[2,10]"}),
        ("environment[0].A=", {"A": "", "B": "2"}),
        ("environment+=[{A: x}]", {"A": "x", "B": "2"}),
        ("environment={C: no}", {"C": "no"}),
    ],
)
def test_environment(folder, override, expected):
    environment = folder.tasks(TEXT, f"pipeline.task_0.{override}")["task_0"].environment
    assert {name: value.text for name, value in environment.items()} == expected


def test_an_override_leaves_other_users_of_an_anchor_alone(folder):
    tasks = folder.tasks(TEXT, "pipeline.task_1.slurm_config.nodes=4", "pipeline.task_1.slurm_config.qos=")
    assert [(task.resources.nodes, task.resources.qos) for task in tasks.values()] == [(2, "high"), (4, None)]


def test_a_text_key_takes_brackets_as_text(folder):
    resolution = folder.resolve(TEXT, "pipeline.task_1.inline=[ -f x ] && echo {a}", "job_name={x")
    assert (resolution.pipeline.job_name, resolution.pipeline.tasks[1].inline) == (
        "{x",
        "[ -f x ] && echo {a}",
    )


def test_a_whole_task_can_be_added(folder):
    assert folder.tasks(TEXT, "pipeline.tasks.extra={inline: hi}")["extra"].needs == ("task_1",)


@pytest.mark.parametrize(
    ("override", "expected"),
    [
        ("nodes", "KEY=VALUE"),
        ("pipeline..x=1", "KEY=VALUE"),
        ("size=big", "pipeline.global_vars.size"),
        ("skip_it=true", "write its whole path"),
        ("pipeline.slurm_config.nodes=1", "write pipeline.defaults.slurm_config.nodes"),
        ("pipeline.global_vars.modle=x", "did you mean 'model'?"),
        ("pipeline.task_5.skip=true", "unknown task 'task_5'"),
        ("pipeline.task_0.slurm_config.node=1", "did you mean 'nodes'?"),
        ("pipeline.task_0.slurm_config.nodes=two", "expected a whole number"),
        ("pipeline.task_0.args.7=x", "args has 2 items"),
        ("pipeline.task_0.args=[a,", "is read as YAML"),
        ("pipeline.task_0.script.x=1", "script is text"),
        ("pipeline.task_0.script+=x", "+= adds to a list"),
    ],
)
def test_a_bad_override_is_the_place_of_its_message(folder, override, expected):
    message = folder.refusal(TEXT, override)
    assert message.startswith(f"override {override}: ")
    assert expected in message


def test_amend_sets_defaults_on_every_task_and_reaches_services(folder):
    stored = folder.resolve(TEXT).pipeline
    overrides = [
        "pipeline.defaults.slurm_config.nodes=8",
        "pipeline.task_1.environment.M=<<global_vars.model>>",
        "pipeline.task_0.slurm_config.array=0-3%1",
    ]
    first, second = amend(stored, overrides).tasks
    assert (first.resources.nodes, second.resources.nodes, first.resources.array.throttle) == (8, 8, 1)
    assert second.services[0].environment["M"].text == "small"
    assert first.args == stored.tasks[0].args


def test_amend_can_take_back_allow_to_fail(folder):
    stored = folder.resolve(TEXT, "pipeline.allow_to_fail=true").pipeline
    assert [task.allow_to_fail for task in amend(stored, ["pipeline.allow_to_fail=false"]).tasks] == [
        False,
        False,
    ]


@pytest.mark.parametrize(
    ("override", "reason"),
    [
        ("pipeline.global_vars.model=x", "already filled into the tasks"),
        ("pipeline.code.root=/x", "keeps the code"),
        ("pipeline.tasks.new={inline: x}", "set of tasks"),
        ("pipeline.task_0.slurm_config.array=0-4", "shards of 'task_0'"),
        ("pipeline.defaults.slurm_config.time=soon", "is not a time"),
    ],
)
def test_amend_refuses(folder, override, reason):
    with pytest.raises(InputError, match=reason) as raised:
        amend(folder.resolve(TEXT).pipeline, [override])
    assert len(raised.value.problems) == 1


@pytest.mark.parametrize("declared", ["{size: small}", "{size: '???'}", "{}"])
def test_a_variable_that_picks_a_task_file_can_be_overridden(folder, declared):
    for size in ("small", "big"):
        folder.write(f"{size}.yaml", f"inline: run {size}")
    text = f"pipeline: {{global_vars: {declared}, task_configs: ['<<global_vars.size>>.yaml']}}"
    assert folder.tasks(text, "pipeline.global_vars.size=big")["task_0"].inline == "run big"


def test_an_override_of_a_task_beats_what_the_file_sets_for_all(folder):
    text = "pipeline: {skip: true, tasks: {a: {inline: x}, b: {inline: x, skip: false}}}"
    tasks = folder.tasks(text, "pipeline.tasks.a.skip=false")
    assert (tasks["a"].skip, tasks["b"].skip) == (False, True)
    assert folder.tasks(text, "pipeline.tasks.a.skip=false", "pipeline.test_level=1")["a"].skip


def test_resume_changes_no_task_that_has_succeeded(folder):
    stored = folder.resolve(TEXT).pipeline
    amended = amend(stored, ["pipeline.defaults.retries=2"], finished={"task_0"})
    assert [task.retries for task in amended.tasks] == [0, 2]
    with pytest.raises(InputError, match="'task_0' has succeeded"):
        amend(stored, ["pipeline.task_0.args=[--other]"], finished={"task_0"})


@pytest.mark.parametrize(("asked", "left"), [("gres: 'gpu:2,nvme:1'", {"gres": "nvme:1"}), ("gpus: 2", {})])
def test_the_gpus_flag_beats_a_raw_request(folder, asked, left):
    task = folder.task(f"inline: x, slurm_config: {{additional_parameters: {{{asked}}}}}", gpus="none")
    assert task.resources.additional_parameters == left
