"""`launcher.submit` and `launcher.plan_pipeline`, which take a pipeline built or loaded in Python."""

from collections.abc import Sequence
from typing import Any

from launcher.api.run import Run, open_source
from launcher.api.submit import inputs
from launcher.api.submit.planning import preview
from launcher.api.submit.submission import Choices, submit_resolution
from launcher.config.classes import SandboxPipeline
from launcher.config.resolve import resolve


def submit(
    pipeline: SandboxPipeline,
    cluster: str | None = None,
    *,
    runtime: str | None = None,
    image: str | None = None,
    gpus: int | str | None = None,
    only: Sequence[str] = (),
    test_level: int = 0,
    use_cache: bool = True,
    check: bool = True,
    from_run: str | Run | None = None,
    rerun: Sequence[str] = (),
    reuse: bool = True,
    hold: str | None = None,
    pack: int | None = None,
    time: int | str | None = None,
) -> Run:
    """Starts the pipeline and returns at once. The run goes on if this process ends."""
    with inputs.naming_what_is_missing():
        resolution = resolve(
            pipeline,
            cluster=cluster,
            runtime=runtime,
            image=image,
            gpus=gpus,
            only=only,
            test_level=test_level,
            hold=hold,
            pack=pack,
            time=time,
        )
    choices = Choices(use_cache, check, source=open_source(from_run), rerun=rerun, may_reuse=reuse)
    return Run(*submit_resolution(resolution, choices))


def plan_pipeline(pipeline: SandboxPipeline, cluster: str | None = None, **options: Any) -> dict[str, Any]:
    """What `plan --json` prints. `options` are `submit`'s, from `runtime` to `test_level`."""
    return preview(resolve(pipeline, cluster=cluster, **options)).describe()
