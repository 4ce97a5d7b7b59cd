"""Each mistake gets one message, which has the place and the fix."""

import pytest

TASK_MISTAKES = [
    ("", "has nothing to run"),
    ("scirpt: x", "did you mean 'script'?"),
    ("command: x", "did you mean 'inline'?"),
    ("inline: ' '", "inline is blank"),
    ("script: x, inline: y", "has script and inline"),
    ("inline: x, args: [y]", "args cannot be used with inline"),
    ("inline: x, config: {a: 1}", "config fills the fields of a _target_"),
    ("inline: [x]", "expected text, not a list"),
    ("inline: '???'", "??? must be overridden"),
    (r'inline: "a\0b"', "NUL"),
    (r'script: "a\nb"', "use inline"),
    ("""script: x, args: ["it's"]""", "no closing '"),
    ("script: x, args: ['${A:-$B}']", "cannot hold another variable"),
    ("script: x, args: ['${oc.env:NOT_SET_HERE}']", "NOT_SET_HERE is not set in this shell"),
    ("script: <<global_vars.x>>", "unknown global variable 'x'"),
    ("script: <<global_var.x>>", "write <<global_vars.x>>"),
    ("script: <<sweep.y>>, sweep: {x: [1]}", "unknown sweep variable 'y'"),
    ("inline: echo <<sweep.x>>, sweep: {x: [a, b c]}", "would interpret the value 'b c'"),
]
KEY_MISTAKES = [
    ("nodes: 2", "belongs under slurm_config"),
    ("retries: -1", "expected a whole number"),
    ("skip: maybe", "expected true or false"),
    ("needs: [b]", "unknown task 'b'"),
    ("needs: a", "dependency cycle: a -> a"),
    ("reqs: torch >= 2", "remove the spaces"),
    ("reqs_file: <<sweep.x>>, sweep: {x: [1]}", "cannot be used here"),
    ("environment: {A-B: x}", "not a valid variable name"),
    ("environment: {UID: 0}", "bash reserves UID"),
    ("environment: {sb_x: 0}", "start with sb_"),
    ("environment: [A=b]", "write 'A: b'"),
    ("environment: [{A: b}, {A: c}]", "duplicate variable 'A'"),
    ("environment: {A: 'host:8080'}", "start with 'lit:'"),
    (f"environment: {{A: {'é' * 70_000}}}", "128 KiB"),
    ("sweep: {x: []}", "one value or more"),
    ("sweep: {x: [1]}, slurm_config: {array: 0-3}", "remove array or sweep"),
    ("sweep: {a-b: [1], A_B: [2]}", "would both be A_B"),
    ("gates: [{metric: a}]", "no bound"),
    ("gates: [{min: 1}]", "names no metric"),
    ("gates: [{metric: a, min: 2, max: 1}]", "min 2 is above max 1"),
    ("gates: [{metric: a, min: .nan}]", "finite number"),
    ("gates: [{metric: a, minn: 1}]", "did you mean 'min'?"),
    ("continuations: 2", "continuations start at the time limit"),
    ("sandbox: {network: none}, slurm_config: {nodes: 2}", "use one node"),
    ("sandbox: {network: none}, services: {s: {inline: y}}", "off from its services"),
    ("services: {s: {inline: y, retries: 1}}", "a key of tasks, not of services"),
    ("services: {s: {inline: y, slurm_config: {time: 5}}}", "set time on the task"),
    ("services: {s: {inline: y, ready: {http: /h, tcp: true}}}", "only one of"),
    ("services: {s: {inline: y, ready: {http: 'http://x/h'}}}", "takes a path"),
    ("services: {s: {inline: y}, S: {inline: y}}", "would both be S"),
    ("services: {s: {replicas: 2}}", "the service 's' has nothing to run"),
]
SLURM_MISTAKES = [
    ("node: 2", "did you mean 'nodes'?"),
    ("mail_type: END", "additional_parameters"),
    ("nodes: 0", "from 1"),
    ("time: soon", "is not a time"),
    ("mem: lots", "is not a size"),
    ("signal: USR1@60", "set slurm_config.time"),
    ("signal: USR1@600, time: 5", "before the task starts"),
    (r'partition: "a\nb"', "line break"),
    ("_factory_: other", "unknown value 'other'"),
    ("container_mounts: ['/a:b']", "not absolute"),
    ("container_mounts: ['/a:/']", "would hide"),
    ("container_mounts: ['/a:/nemo_run']", "would hide the sandbox's /nemo_run/code"),
    ("container_mounts: ['/a:/x/../scratchspace/']", "would hide the sandbox's /scratchspace"),
    ("container_mounts: ['/a:/.sandbox/x']", "the launcher's own files"),
    ("container_mounts: ['/a:/b,/c:/d']", "one per item"),
    ("container_mounts: ['/a:/b', '/c:/b']", "two mounts"),
    ("container_mounts: ['$HOME/a:/b']", "shell variables are not expanded"),
    ("additional_parameters: {output: x}", "launcher logs"),
    ("additional_parameters: {depend: x}", "--dependency cannot be passed through: use the task's needs"),
    ("additional_parameters: {ntasks_per_node: 2}", "use slurm_config.nodes and ntasks_per_node"),
    ("additional_parameters: {J: x}", "not a long sbatch option"),
    (r'additional_parameters: {comment: "a\nb"}', "line break"),
    ("time: 5, additional_parameters: {time: 6}", "contradicts slurm_config.time"),
    ("srun_args: [-N2]", "--nodes cannot be passed through"),
    ("srun_args: [--container-image=x]", "use slurm_config.container"),
    ("srun_args: [--cpu-bind=none hostname]", "would run 'hostname'"),
]
CASES = [
    *TASK_MISTAKES,
    *((f"inline: x, {keys}", expected) for keys, expected in KEY_MISTAKES),
    *((f"inline: x, slurm_config: {{{keys}}}", expected) for keys, expected in SLURM_MISTAKES),
]


@pytest.mark.parametrize(("keys", "expected"), CASES, ids=[expected for _, expected in CASES])
def test_one_mistake_one_message(folder, keys, expected):
    message = folder.task_refusal(keys)
    assert message.startswith("p.yaml:3: ")
    assert expected in message


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("global_vars: {a: '???'}", "add pipeline.global_vars.a=VALUE"),
        ("global_vars: {a: <<global_vars.b>>, b: <<global_vars.a>>}", "a -> b -> a"),
        ("global_vars: {a-b: 1, a_b: 2}", "would both be a_b"),
        ("global_vars: {a: [1]}", "quote it"),
        ("tasks: {b: {inline: y}}", "keep one style"),
        ("train: {inline: y}", "goes under `tasks:`"),
        ("environment: {A: b}", "under defaults"),
        ("default: {retries: 1}", "did you mean 'defaults'?"),
        ("task_configs: [nope.yaml]", "there is no file 'nope.yaml'"),
        ("assets: [../etc]", "not under /hf-local"),
        ("code: {extra: {../x: y}}", "inside the project"),
    ],
)
def test_pipeline_keys(folder, body, expected):
    assert expected in folder.refusal(f"pipeline: {{task_0: {{inline: x}}, {body}}}")


def test_task_names(folder):
    assert "not a valid task name" in folder.refusal("pipeline: {tasks: {a b: {inline: x}}}")
    assert "two tasks are named 'a'" in folder.refusal("pipeline: {tasks: [&t {name: a, inline: x}, *t]}")


def test_an_unsafe_variable_in_inline_is_shown_on_its_own_line(folder):
    (problem,) = folder.problems("""
        pipeline:
          global_vars: {my-prompt: a; b}
          task_0:
            inline: |
              echo first
              echo <<global_vars.my-prompt>>
    """)
    assert (problem.place, problem.excerpt) == ("p.yaml:6", "echo <<global_vars.my-prompt>>")
    assert '"$SANDBOX_VAR_my_prompt"' in problem.message


def test_a_cycle_through_an_implicit_need_says_so(folder):
    message = folder.refusal("pipeline: {tasks: {a: {inline: x, needs: c}, b: {inline: x}, c: {inline: x}}}")
    assert "a -> c -> b -> a" in message
    assert "`needs: []`" in message


def test_mistakes_from_every_source_come_at_once(folder):
    folder.write("clusters.yaml", "clusters:\n  lab: {backend: slrum}\n")
    folder.write(
        "mine.py",
        """
        import dataclasses
        from launcher.config.classes import TypedTask

        @dataclasses.dataclass
        class Train(TypedTask):
            steps: int = 1
        """,
    )
    text = """
        pipeline:
          defaults: {retries: many}
          tasks:
            a: {inlin: x}
            b: {_target_: mine.Train, config: {steps: few}}
    """
    problems = folder.problems(text, "pipeline.tasks.c.skip=true", cluster="lab", gpus="two")
    assert [problem.place for problem in problems] == [
        "clusters.yaml:2",
        "p.yaml:2",
        "p.yaml:4",
        "p.yaml:5",
        "override pipeline.tasks.c.skip=true",
        "--gpus two",
    ]


def test_a_flood_of_mistakes_is_cut_short(folder):
    problems = folder.problems("pipeline:\n  tasks:\n" + "  - {inlin: x}\n" * 500)
    assert len(problems) == 101
    assert problems[-1].message == "stopped after 100 mistakes"
