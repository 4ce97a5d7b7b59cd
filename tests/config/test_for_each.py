"""What `for_each` refuses."""

import pytest

from launcher.api.submit.planning import preview
from launcher.errors import InputError

PIPELINE = """
pipeline:
  tasks:
    data: {inline: "true", sweep: {x: [1, 2]}}
    train: {inline: "true", needs: []}
    score: {inline: "true", for_each: {task: train, files: "ckpt-*"}}
    last: {inline: "true"}
"""


@pytest.mark.parametrize(
    ("overrides", "said"),
    [
        ("score.for_each={task: train}", "for_each needs a task and files"),
        ("score.for_each.task=trian", "did you mean"),
        ("score.for_each.task=score", "has for_each itself"),
        ("score.for_each.task=last", "dependency cycle"),
        ("score.for_each.files=../data/*", "inside the output folder of train"),
        ("score.for_each.files=$SANDBOX_OUTPUT/*", "inside the output folder of train"),
        ("score.for_each.files=a/**", "both folders and what is in them"),
        ("score.for_each.done=/DONE", "inside the item"),
        ("score.for_each.done=*.json", "is no glob"),
        ("score.for_each.settle=0", "at least a second"),
        ("score.sweep.y=[1, 2]", "remove its sweep or array"),
        ("score.slurm_config.array=0-3", "remove its sweep or array"),
        ("score.reuse=true", "cannot have reuse"),
        ("pipeline.services.llm.inline=serve|score.uses=[llm]", "the task's own `services`"),
        ("score.when=always", "cannot have when"),
        ("score.needs_each=[data]", "cannot have needs_each"),
        ("score.gates=[{metric: m, baseline: train, max_drop: 0}]", "still runs"),
        ("last.needs_each=[score]", "not known in advance"),
        ("last.for_each={task: score, files: x}", "has for_each itself"),
        ("last.gates=[{metric: m, baseline: score, max_drop: 0}]", "a value for each of its items"),
        ("train.when=failure|train.needs=[data]", "cannot follow train"),
        (
            "last.inline=|last._target_=common.ready.MlflowExport"
            "|last.config={tracking_uri: 'sqlite:////x.db', experiment: e, tasks: [score]}",
            "the items of score cannot be exported",
        ),
    ],
)
def test_it_is_refused(folder, overrides, said):
    preview(folder.resolve(PIPELINE))
    with pytest.raises(InputError, match=said):
        preview(folder.resolve(PIPELINE, *overrides.split("|")))


def test_the_nemo_backend_refuses_it(folder):
    folder.write(
        "clusters.yaml",
        "default: c\nclusters:\n  c: {backend: nemo, executor: {_target_: nemo_run.LocalExecutor}}",
    )
    with pytest.raises(InputError, match="cannot add shards"):
        preview(folder.resolve(PIPELINE))
