"""`launcher.submit` and `launcher.plan_pipeline`, which take a pipeline built or loaded in Python."""

import os
from collections.abc import Sequence
from typing import Any, get_type_hints

from launcher.api.run import Run, open_source
from launcher.api.submit import inputs
from launcher.api.submit.planning import preview
from launcher.api.submit.submission import Choices, submit_resolution, submit_together
from launcher.config.classes import SandboxPipeline
from launcher.config.resolve import resolve
from launcher.errors import warn, warn_of
from launcher.model.names import as_list, split_names
from launcher.model.options import as_words


def submit(
    pipeline: SandboxPipeline,
    cluster: str | None = None,
    *,
    args: Sequence[str] = (),
    tag: str | Sequence[str] = (),
    runtime: str | None = None,
    image: str | None = None,
    gpus: int | str | None = None,
    only: Sequence[str] = (),
    test_level: int = 0,
    use_cache: bool = True,
    check: bool = True,
    from_run: str | Run | None = None,
    continue_run: str | Run | None = None,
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
            words=as_words(args),
            runtime=runtime,
            image=image,
            gpus=gpus,
            only=only,
            test_level=test_level,
            hold=hold,
            pack=pack,
            time=time,
        )
    choices = _choices(use_cache, check, from_run, continue_run, rerun, reuse, tag)
    warn_of(resolution.warnings)
    return Run(*submit_resolution(resolution, choices))


def plan_pipeline(pipeline: SandboxPipeline, cluster: str | None = None, **options: Any) -> dict[str, Any]:
    """What `plan --json` prints. `options` are `submit`'s, from `args` to `test_level`."""
    words = as_words(options.pop("args", ()))
    return preview(resolve(pipeline, cluster=cluster, words=words, **options)).describe()


def submit_many(
    path: str | os.PathLike[str],
    overrides: Sequence[str] = (),
    cluster: str | None = None,
    *,
    args: Sequence[str] = (),
    **options: Any,
) -> list[Run]:
    """As `run -m`. `options` are `submit`'s."""
    from launcher.config.multirun import combinations

    choices = _choices(**{name: options.pop(name) for name in get_type_hints(_choices) if name in options})
    resolutions = [
        inputs.resolve_for_running(os.fspath(path), own, cluster=cluster, words=words, **options)
        for own, words in combinations(as_list(overrides), as_words(args))
    ]
    warn_of(each for resolution in resolutions for each in resolution.warnings)
    return [Run(*each) for each in submit_together(resolutions, choices)]


def _choices(
    use_cache: bool = True,
    check: bool = True,
    from_run: str | Run | None = None,
    continue_run: str | Run | None = None,
    rerun: Sequence[str] = (),
    reuse: bool = True,
    tag: str | Sequence[str] = (),
) -> Choices:
    source = open_source(from_run, continue_run)
    return Choices(
        use_cache, check, source=source, rerun=rerun, may_reuse=reuse, tags=split_names(tag), notify=warn
    )
