"""Files that are valid but probably wrong get a warning, and advice names the real fix."""

import pytest

from launcher.api.submit.planning import preview
from launcher.api.submit.refusals import MAX_COMMAND_BYTES
from launcher.config.fields.dump import to_yaml
from launcher.errors import InputError

START = "pipeline:\n  global_vars: {lr: 1}\n  tasks:\n    a:\n      "


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ("{inline: ls $SANDBOX_OUPUT}", "does not set $SANDBOX_OUPUT; did you mean $SANDBOX_OUTPUT?"),
        ("{script: x, args: ['${SANDBOX_SCRACH}/a']}", "did you mean $SANDBOX_SCRATCH?"),
        ("{inline: x, services: {s: {inline: x $SANDBOX_PROT}}}", "did you mean $SANDBOX_PORT?"),
        ("{script: x, args: [--lr <<lr>>]}", "<<lr>> stays text; write <<global_vars.lr>>"),
        ("{inline: x <<seed>>, sweep: {seed: [1]}}", "<<seed>> stays text; write <<sweep.seed>>"),
        ("{inline: x, slurm_config: {mem: 16}}", "mem: 16 means 16 MiB; write 16G"),
        ("{inline: x, environment: {PYTHONPATH: $SANDBOX_CODE/src}}", "$SANDBOX_CODE is not expanded"),
        ("{inline: x, environment: {PATH: '/opt:${PATH}'}}", "${PATH} is not expanded"),
    ],
)
def test_a_likely_mistake_is_a_warning_at_its_line(folder, keys, expected):
    (warning,) = folder.resolve(START + keys).warnings
    assert (warning.place, expected in warning.message) == ("p.yaml:5", True), warning


@pytest.mark.parametrize(
    "keys",
    [
        "{inline: ls $SANDBOX_OUTPUT $SANDBOX_VAR_lr <<other>>}",
        "{inline: SANDBOX_OUT=1; ls $SANDBOX_OUT $SANDBOX_OUTS, environment: {SANDBOX_OUTS: x}}",
        "{inline: x, slurm_config: {mem: 16M}, environment: {A: 'lit:$HOME', B: 5$}}",
        "{inline: x, slurm_config: {mem: 16000}}",
    ],
)
def test_what_is_meant_gets_no_warning_even_when_stored(folder, keys):
    resolution = folder.resolve(START + keys)
    assert resolution.warnings == folder.resolve(to_yaml(resolution.pipeline)).warnings == ()


@pytest.mark.parametrize("key", ["exclude", "nodelist", "mem_per_cpu", "mail-type", "time_min", "gres"])
def test_an_sbatch_option_is_sent_to_additional_parameters(folder, key):
    name = key.replace("_", "-")
    assert f"`additional_parameters: {{{name}: ...}}`" in folder.task_refusal(
        f"inline: x, slurm_config: {{{key}: n1}}"
    )
    task = folder.task(f"inline: x, slurm_config: {{additional_parameters: {{{name}: n1}}}}")
    assert task.resources.additional_parameters == {name: "n1"}


def planned(folder, keys, profile="backend: slurm", **options):
    folder.write("clusters.yaml", f"clusters: {{c: {{{profile}}}}}")
    return preview(folder.resolve(folder.one_task(keys), cluster="c", **options))


TYPED = "inline: x, slurm_config: {gpus_per_node: 'h100:2'}"
SERVICE = "services: {s: {inline: x, slurm_config: {gpus_per_node: 'a100:1'}}}"
GRES = "inline: x, slurm_config: {gpus_per_node: 1, additional_parameters: {gres: '%s'}}"


@pytest.mark.parametrize(
    ("keys", "option", "expected"),
    [
        (TYPED, "gpus-per-node", "--gpus-per-node=h100:2"),
        (TYPED, "gres", "--gres=gpu:h100:2"),
        (f"inline: x, {SERVICE}", "gpus-per-node", "--gpus-per-node=a100:1"),
        (GRES % "nvme:1", "gres", "--gres=gpu:1,nvme:1"),
        (GRES % "gpu:2", "none", "--gres=gpu:2"),
    ],
)
def test_slurm_gets_one_request_for_gpus(folder, keys, option, expected):
    script = planned(folder, keys, f"backend: slurm, gpu_option: {option}").scripts["a.sbatch"]
    asked = [line for line in script.splitlines() if line.startswith(("#SBATCH --gpus", "#SBATCH --gres"))]
    assert asked == [f"#SBATCH {expected}"]


@pytest.mark.parametrize(
    ("keys", "profile", "expected"),
    [
        (GRES % "gpu:2", "backend: slurm", "asked for twice"),
        (GRES % "nvme:1,gpu:a100:1", "backend: local", "asked for twice"),
        ((GRES % "h100:2").replace("gres", "gpus-per-node"), "backend: slurm", "asked for twice"),
        (TYPED, "backend: local", "cannot choose a GPU type"),
        (TYPED, "backend: slurm, gpu_option: none", "cannot choose a GPU type"),
        (f"{TYPED}, {SERVICE}", "backend: slurm", "one GPU type"),
    ],
)
def test_a_request_for_gpus_that_cannot_be_honoured_is_refused(folder, keys, profile, expected):
    with pytest.raises(InputError, match=f"p.yaml:3: .*{expected}"):
        planned(folder, keys, profile)


def test_the_gpus_flag_replaces_a_type(folder):
    assert (
        planned(folder, TYPED, "backend: local", gpus=1).describe()["tasks"][0]["slurm_config"][
            "gpus_per_node"
        ]
        == 1
    )


BIG = "x" * 100_000
TOO_LONG = {
    "args": (f"args: [&a {BIG}{', *a' * (MAX_COMMAND_BYTES // len(BIG))}]", "put them in a file"),
    "variables": (
        f"environment: {{A: &a {BIG}, {', '.join(f'A{n}: *a' for n in range(20))}}}",
        "put them in a file",
    ),
    "one word in parts": (f"args: ['{BIG}${{A}}{BIG}']", "128 KiB"),
    "one word of a shard": (f"args: [<<sweep.s>><<sweep.s>>], sweep: {{s: [a, {BIG}]}}", "128 KiB"),
    "a sweep's value": (f"sweep: {{s: [{BIG * 2}]}}", "128 KiB"),
}


@pytest.mark.parametrize("case", TOO_LONG)
def test_a_command_past_what_linux_takes_is_refused(folder, case):
    keys, expected = TOO_LONG[case]
    with pytest.raises(InputError, match=expected):
        planned(folder, f"script: x, {keys}")
