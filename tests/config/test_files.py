"""Files as people save them, files that are not pipelines, and the limits."""

import codecs

import pytest

from launcher.config.resolve import resolve_file
from launcher.errors import InputError

CLEAN = """\
job_name: größe
pipeline:
  tasks:
    a:
      inline: |
        echo 日本
        echo two
    b:
      script: b.sh
      args:
        - {"é": [1,  2]}
"""
SAVED = {
    "bom": codecs.BOM_UTF8 + CLEAN.encode(),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16-be with a mark": codecs.BOM_UTF16_BE + CLEAN.encode("utf-16-be"),
    "crlf": CLEAN.replace("\n", "\r\n").encode(),
    "cr": CLEAN.replace("\n", "\r").encode(),
    "document markers": f"---\n{CLEAN}...\n".encode(),
    "an empty last document": f"{CLEAN}---\n".encode(),
    "no last newline": CLEAN.rstrip().encode(),
}


@pytest.mark.parametrize("data", SAVED.values(), ids=SAVED)
def test_every_way_of_saving_means_the_same(folder, data):
    pipeline = folder.resolve(data).pipeline
    assert pipeline.job_name == "größe"
    assert pipeline.tasks[0].inline == "echo 日本\necho two\n"
    assert pipeline.tasks[1].args == (('{"é": [1,  2]}',),)


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (b"pipeline:\n\ttasks: {}\n", "p.yaml:2: not valid YAML"),
        (b"pipeline:\n\ttasks: {}\n", "spaces, not tabs"),
        (b"pipeline:\n  note: caf\xe9\n", "p.yaml:2: byte 0xe9 is not valid UTF-8; save the file as UTF-8"),
        (b"pipeline:\n  note: a\x00b\n", "p.yaml:2: YAML does not allow the character U+0000"),
        (CLEAN.encode("utf-16-le"), "save the file as UTF-8"),
        (CLEAN.encode("utf-32"), "save the file as UTF-8"),
        (
            b"pipeline:\n  global_vars: {run: ???}\n",
            "p.yaml:2: YAML does not allow a bare ??? inside {...} or [...]; quote it",
        ),
        (b"pipeline:\n  assets: [a,\n    ???]\n", "p.yaml:3: YAML does not allow a bare ???"),
        (b'pipeline:\n  note: "open\n  skip: true\n', "p.yaml:2: not valid YAML"),
        (b"pipeline:\n  note: echo a: b\n", "quote a value that contains ': '"),
        (b'pipeline:\n  note: "C:\\data"\n', "use single quotes"),
        (b"pipeline:\n  note: *nope\n", "p.yaml:2: *nope has no complete &nope"),
        (b"pipeline: &p\n  note: *p\n", "*p has no complete &p"),
        (b"a: 1\n---\nb: 2\n", "p.yaml:3: a second YAML document"),
        (b"```yaml\npipeline: {}\n```\n", "belong to Markdown"),
        (b"job_name:\xc2\xa0x\npipeline: {}\n", "no-break space"),
        (b"", "the file is empty"),
        (b"- a\n", "the file holds a list"),
        (b"tasks:\n  a: {inline: x}\n", "put them under `pipeline:`"),
        (b"pipelin:\n  tasks: {}\n", "did you mean 'pipeline'?"),
        (b"pipeline:\n  tasks: {}\n", "has no tasks"),
        (b"services:\n  web: {image: x}\n", "looks like a Docker Compose file"),
        (b"apiVersion: v1\nkind: Pod\n", "looks like a Kubernetes manifest"),
        (b"on: push\njobs: {}\n", "looks like a GitHub Actions workflow"),
        (b"clusters: {}\n", "looks like a file of cluster profiles"),
    ],
)
def test_a_broken_file_names_the_cause(folder, data, expected):
    assert expected in folder.refusal(data)


@pytest.mark.parametrize("path", ["missing.yaml", ".", "a\0b"])
def test_a_path_that_is_no_file(folder, path):
    with pytest.raises(InputError, match="cannot read this file"):
        resolve_file(path)


def test_the_job_is_named_after_its_file(folder):
    path = folder.write("données/my run.yaml", folder.one_task("inline: x"))
    assert resolve_file(path).pipeline.job_name == "my run"


@pytest.mark.parametrize("item", ["\u2013lr 1", "--lr\xa01"])
def test_an_option_pasted_from_a_web_page_is_kept_with_a_warning(folder, item):
    resolution = folder.resolve(folder.one_task(f"script: x, args: [{item}]"))
    assert resolution.pipeline.tasks[0].args[0] == (item.split(" ")[0],)
    assert "retype it" in resolution.warnings[0].message


def test_python_tags_are_refused(folder):
    assert "tag" in folder.task_refusal("inline: !!python/name:os.getcwd x")


def test_a_duplicate_key_names_both_lines(folder):
    text = "pipeline:\n  task_0:\n    inline: a\n    inline: b\n"
    assert folder.refusal(text) == "p.yaml:4: duplicate key 'inline', first set on line 3; remove one"


def test_merge_keys_lose_to_own_keys_and_to_earlier_merges(folder):
    tasks = folder.tasks("""
        x-small: &small {nodes: 2, time: 5}
        x-big: &big {nodes: 8, qos: high, time: 7}
        pipeline:
          task_0:
            inline: x
            slurm_config: {time: 1, <<: [*small, *big]}
    """)
    resources = tasks["task_0"].resources
    assert (resources.nodes, resources.qos, resources.time_seconds) == (2, "high", 60)


def doubling(first, line):
    return first + "".join(line.format(n=n, m=n - 1) for n in range(1, 200))


PAST_LIMITS = {
    "10 MiB": lambda: "#" * ((10 << 20) + 1),
    "100 levels": lambda: "[" * 200_000,
    "100 levels of nesting": lambda: "- " * 200_000 + "x",
    "limit of 100 levels": lambda: doubling("a0: &a0 [x]\n", "a{n}: &a{n} [*a{m}]\n"),
    "1,000,000 YAML nodes": lambda: doubling("a0: &a0 [x]\n", "a{n}: &a{n} [*a{m}, *a{m}]\n"),
    "10,000 tasks": lambda: "pipeline:\n  tasks: [&t {inline: x}" + ", *t" * 10_000 + "]",
    "100,000 shards": lambda: "pipeline: {task_0: {inline: x, slurm_config: {array: 0-99999999999}}}",
    "100,000 shards in a run": lambda: doubling(
        "pipeline:\n task_0:\n  inline: x\n  sweep:\n", "   a{n}: [1, 2]\n"
    ),
    "128 KiB": lambda: doubling(
        "pipeline:\n task_0: {inline: x}\n global_vars:\n  v0: x\n",
        "  v{n}: <<global_vars.v{m}>><<global_vars.v{m}>>\n",
    ),
    "64 MiB": lambda: f"pipeline:\n  tasks: [&t {{inline: {'x' * (1 << 20)}}}" + ", *t" * 99 + "]",
}


@pytest.mark.parametrize("limit", PAST_LIMITS)
def test_a_limit_is_named(folder, limit):
    assert limit in folder.refusal(PAST_LIMITS[limit]().encode())


def test_the_largest_pipeline_resolves(folder):
    tasks = folder.tasks(
        "pipeline:\n  tasks: [&t {inline: x}" + ", *t" * 9_999 + "]", only=["task_0,task_9999"]
    )
    assert tasks["task_9999"].needs == ("task_0",)
