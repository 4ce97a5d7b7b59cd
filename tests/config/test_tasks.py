"""What the keys of a pipeline mean."""

import pytest

from launcher.model.pipeline import Array, EnvReference, EnvValue, Gate, Mount, Readiness, Signal, shell_name


def test_text_stays_as_typed(folder):
    typed = ["1.10", "007", "no", "1e-4", "12:30:00", "null", "~", "0x1F", "2024-01-01"]
    variables = "".join(f"      V{n}: {text}\n" for n, text in enumerate([*typed, ""]))
    text = (
        f"pipeline:\n  task_0:\n    script: x\n    args: [{', '.join(typed)}]\n    environment:\n{variables}"
    )
    task = folder.tasks(text)["task_0"]
    assert task.args == tuple((word,) for word in typed)
    assert [value.text for value in task.environment.values()] == [*typed, ""]


def test_variables_are_put_in_after_splitting_and_never_read_again(folder, monkeypatch):
    monkeypatch.setenv("FROM_SHELL", "<<global_vars.odd>>")
    task = folder.tasks("""
        pipeline:
          global_vars: {odd: "a b '$HOME", my var: "<<global_vars.odd>>!", secret: "host:KEY"}
          task_0:
            script: x
            args:
              - --one <<global_vars.my var>> ${oc.env:FROM_SHELL} ${oc.env:UNSET_ONE,'p q'} $HOME/x
              - ["--two words", $HOME]
              - '{"n": "<<global_vars.odd>>", "m": "$HOME"}'
              - ""
              -
            environment: {A: <<global_vars.secret>>}
    """)["task_0"]
    assert task.args == (
        ("--one",),
        ("a b '$HOME!",),
        ("<<global_vars.odd>>",),
        ("p q",),
        (EnvReference("HOME"), "/x"),
        ("--two words",),
        ("$HOME",),
        ('{"n": "a b \'$HOME", "m": "$HOME"}',),
        ("",),
    )
    assert task.environment["A"] == EnvValue("lit", "host:KEY")


def test_variables_fill_typed_keys(folder):
    task = folder.task("inline: x, slurm_config: {nodes: <<global_vars.n>>}", "pipeline.global_vars.n=3")
    assert task.resources.nodes == 3


def test_shell_name():
    assert shell_name("hf-model.é_1") == "hf_model___1"


def test_environment_kinds_in_a_list_of_mappings(folder):
    task = folder.task(
        "inline: x, environment: [{A: 'host:K', B: 'runtime:R'}, {C: 'lit:host:K'}, D: 'http://x']"
    )
    assert task.environment == {
        "A": EnvValue("host", "K"),
        "B": EnvValue("runtime", "R"),
        "C": EnvValue("lit", "host:K"),
        "D": EnvValue("lit", "http://x"),
    }


@pytest.mark.parametrize(
    ("written", "words"),
    [
        ("transformers<5 fire", ("transformers<5", "fire")),
        ("[a b, -e ./pkg]", ("a", "b", "-e", "./pkg")),
        ("['torch >= 2', 'x @ https://h/x.whl']", ("torch >= 2", "x @ https://h/x.whl")),
        ("""['x; python_version < "3.12"']""", ('x; python_version < "3.12"',)),
        ("'$HOME/pkg'", ("$HOME/pkg",)),
    ],
)
def test_reqs(folder, written, words):
    assert folder.task(f"inline: x, reqs: {written}").reqs == words


def test_numbered_tasks_run_in_numeric_order_before_task_files(folder):
    folder.write("more/last.yaml", "script: last.sh")
    tasks = folder.tasks("""
        pipeline:
          task_10: {inline: c}
          task_9: {inline: b}
          task_7:
          task_configs: [more/last.yaml]
    """)
    assert {name: task.needs for name, task in tasks.items()} == {
        "task_9": (),
        "task_10": ("task_9",),
        "task_2": ("task_10",),
    }
    assert tasks["task_2"].script == "last.sh"


def test_a_list_of_tasks(folder):
    tasks = folder.tasks("pipeline: {tasks: [{inline: a}, {name: b, inline: b, needs: []}, {inline: c}]}")
    assert {name: task.needs for name, task in tasks.items()} == {"task_0": (), "b": (), "task_2": ("b",)}


def test_defaults_merge_under_the_task(folder):
    tasks = folder.tasks("""
        pipeline:
          allow_to_fail: true
          defaults:
            script: train.sh
            args: [--fast]
            needs: [setup]
            environment: {A: default, B: default}
            slurm_config: {qos: high, container_mounts: ["/a:/x", "/b:/y"], srun_args: -l}
          tasks:
            setup: {inline: echo}
            train:
              environment: {B: own}
              slurm_config: {qos: null, container_mounts: ["/c:/y/:ro", "rel:/z"],
                             srun_args: [--cpu-bind none]}
    """)
    setup, train = tasks.values()
    assert (setup.script, setup.args, setup.needs, setup.allow_to_fail) == (None, (), (), True)
    assert (train.script, train.args, train.needs) == ("train.sh", (("--fast",),), ("setup",))
    assert [value.text for value in train.environment.values()] == ["default", "own"]
    assert train.resources.qos is None
    assert train.resources.srun_args == ("-l", "--cpu-bind", "none")
    assert train.resources.container_mounts == (
        Mount("/a", "/x"),
        Mount("/c", "/y", read_only=True),
        Mount(f"{folder.path}/rel", "/z"),
    )


def test_raw_options_become_the_keys_that_they_mean(folder):
    resources = folder.task("""inline: x, slurm_config: {
        srun_args: [--container-mount-home, --mpi=pmix, --container-remap-root], signal: SIGUSR1@5m,
        additional_parameters: {requeue: true, time: 10, mail_type: END, --no-kill: true, spread-job: false,
                                exclusive: user, comment: 'true'}}""").resources
    assert (resources.mount_home, resources.mpi, resources.requeue) == (True, "pmix", True)
    assert (resources.time_seconds, resources.signal) == (600, Signal("USR1", 300))
    assert resources.srun_args == ("--container-remap-root",)
    assert resources.additional_parameters == {
        "mail-type": "END",
        "no-kill": None,
        "exclusive": "user",
        "comment": "true",
    }


SERVED = """
    pipeline:
      defaults: {reqs: numpy, retries: 2, slurm_config: {time: 5, cpus_per_task: 3}}
      tasks:
        score:
          inline: eval <<sweep.shots>>
          environment: {A: task, B: task}
          sandbox: {read_only: true}
          slurm_config: {container: base, container_mounts: ["/m:/m"], nodes: 2}
          sweep: {shots: [0, 5], seed: [1, 2, 3]}
          gates: [{metric: acc, min: 0}, {metric: [a, "b,c"], file: "<<sweep.seed>>/*.json", max: 1e-3}]
          services:
            plain: {script: serve.py}
            llm:
              inline: serve <<sweep.seed>>
              environment: {B: own}
              replicas: 2
              ready: {http: /health, timeout: 90}
              slurm_config: {container: vllm, gpus_per_node: 4}
"""


def test_services_gates_and_sweep(folder):
    task = folder.tasks(SERVED)["score"]
    plain, llm = task.services
    assert task.sweep == {"shots": ("0", "5"), "seed": ("1", "2", "3")}
    assert task.resources.array == Array((0, 1, 2, 3, 4, 5))
    assert task.gates == (Gate(("acc",), min=0), Gate(("a", "b,c"), "<<sweep.seed>>/*.json", max=0.001))
    assert (plain.resources.container, plain.ready, plain.reqs) == ("base", Readiness(), ("numpy",))
    assert (llm.resources.container, llm.ready, llm.replicas) == ("vllm", Readiness("http", "/health", 90), 2)
    assert llm.resources.container_mounts == (Mount("/m", "/m"),)
    assert llm.isolation.read_only
    assert [value.text for value in llm.environment.values()] == ["task", "own"]
    assert (llm.resources.nodes, llm.resources.cpus_per_task, llm.resources.time_seconds) == (1, 3, None)


@pytest.mark.parametrize(("gpus", "expected"), [("none", [None, None, None]), (1, [1, None, 1])])
def test_flags_reach_services(folder, gpus, expected):
    task = folder.tasks(SERVED, gpus=gpus, image="other")["score"]
    assert [program.resources.gpus_per_node for program in (task, *task.services)] == expected
    assert {program.resources.container for program in (task, *task.services)} == {"other"}


def test_origins_place_the_messages_of_later_layers(folder):
    resolution = folder.resolve(SERVED)
    keys = [
        "",
        ".script",
        ".environment.A",
        ".slurm_config.container_mounts./m",
        ".services.llm.environment.B",
    ]
    assert [resolution.problem(f"tasks.score{key}", "").place for key in keys] == [
        f"p.yaml:{line}" for line in (4, 4, 6, 8, 15)
    ]


def test_only_keeps_the_order_of_what_is_left(folder):
    text = "pipeline: {tasks: {a: {inline: x}, b: {inline: x}, c: {inline: x}, d: {inline: x}}}"
    assert {name: task.needs for name, task in folder.tasks(text, only=["d", "b"]).items()} == {
        "b": (),
        "d": ("b",),
    }
    assert folder.refusal(text, only=["e"]) == "--only e: unknown task 'e'; choose from a, b, c, d"


def test_test_level_and_assets(folder):
    text = "pipeline: {test_level: 2, assets: [Qwen/Q, /hf-local/d], task_0: {inline: x}}"
    skipped = folder.resolve(text, test_level=1)
    assert skipped.pipeline.tasks[0].skip
    assert "--test-level 2" in skipped.warnings[0].message
    assert skipped.pipeline.assets == ("/hf-local/Qwen/Q", "/hf-local/d")
    assert not folder.tasks(text, test_level=2)["task_0"].skip


def test_code(folder):
    text = (
        "pipeline: {code: {root: src, include: '*.bin', exclude: [data/], max_size: 2G}, task_0: {inline: x}}"
    )
    code = folder.resolve(text).pipeline.code
    assert (code.root, code.include, code.exclude) == (f"{folder.path}/src", ("*.bin",), ("data/",))
    assert code.max_bytes == 2 << 30


@pytest.mark.parametrize("item", ["--model ???", "--model=???", "model=??? -v"])
def test_a_missing_word_of_an_argument_must_be_overridden(folder, item):
    assert "??? must be overridden" in folder.task_refusal(f'script: x, args: ["{item}"]')


def test_quoted_question_marks_are_text(folder):
    task = folder.task("""script: x, args: ["'???' 'what ??? is' why???", ["a ???"]]""")
    assert task.args == (("???",), ("what ??? is",), ("why???",), ("a ???",))


def test_a_variable_that_breaks_a_json_argument_is_warned_of(folder):
    text = """pipeline: {global_vars: {p: hi}, task_0: {script: x, args: ['{"p": "<<global_vars.p>>"}']}}"""
    assert folder.resolve(text).warnings == ()
    (warning,) = folder.resolve(text, 'pipeline.global_vars.p=say "hi"').warnings
    assert "no longer valid JSON" in warning.message


def test_a_task_can_leave_the_default_sweep_and_services(folder):
    tasks = folder.tasks(
        """
        pipeline:
          defaults: {inline: x, sweep: {seed: [1, 2]}, services: {s: {inline: serve}}}
          tasks: {a: {}, b: {sweep: null, services: null}}
        """
    )
    assert [(len(each.sweep), len(each.services)) for each in tasks.values()] == [(1, 1), (0, 0)]
    assert tasks["b"].resources.array is None


def test_merge_keys_rank_as_in_pyyaml(folder):
    tasks = folder.tasks(
        """
        x-one: &one {inline: one}
        x-two: &two {inline: two}
        pipeline: {tasks: {a: {<<: *one, <<: *two}, b: {<<: [*one, *two]}}}
        """
    )
    assert [task.inline for task in tasks.values()] == ["two", "one"]


@pytest.mark.parametrize("text", ["<<global_vars.p>", "<global_vars.p>>", "a<<sweep.p>/b"])
def test_a_placeholder_that_lacks_a_bracket_is_warned_of(folder, text):
    resolution = folder.resolve(f"pipeline: {{task_0: {{script: x, args: [['{text}']]}}}}")
    assert resolution.pipeline.tasks[0].args == ((text,),)
    assert ["lacks a bracket" in warning.message for warning in resolution.warnings] == [True]


@pytest.mark.parametrize("text", ["<<global_vars.p>>", "sort <sweep.csv>>sorted", "cat <<<global_vars.p>>"])
def test_whole_placeholders_and_redirections_bring_no_warning(folder, text):
    file = f"pipeline: {{global_vars: {{p: x}}, task_0: {{inline: '{text}'}}}}"
    assert folder.resolve(file).warnings == ()
