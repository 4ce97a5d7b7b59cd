"""What the launcher asks about earlier results, and what it is told. lookup.py answers."""

from typing import Dict, List, NamedTuple, Optional, Sequence

from ..specs import GateSpec, Uncounted
from .results import Results


class ShardQuery(NamedTuple):
    """It is looked up by its `fingerprint`.

    If it has none, `result` names the result that it has or will get.

    `to_judge` is its attempt that failed only at a gate, which has since been changed.
    """

    number: int
    result: str
    fingerprint: Optional[str]
    inputs: List[str]
    gates: List[GateSpec]
    to_judge: Optional[int]


class TaskQuery(NamedTuple):
    """`results` is set for a task that is not looked up. `needs` is true where a shard needs only its twin.

    Paths that are saved in the outputs which match `unread` need not lead anywhere.
    """

    name: str
    needs: Dict[str, bool]
    results: Optional[Results]
    will_run: bool
    may_be_edited: bool  # if its outputs were edited by hand, its dependents run again
    is_on_host: bool = False
    is_array: bool = False
    may_fail: bool = False
    is_forced: bool = False
    history_name: str = ""
    uncounted: Optional[Uncounted] = None
    unread: Sequence[str] = ()
    shards: Sequence[ShardQuery] = ()
    pins: Sequence[Sequence[str]] = ()  # if it is held to a run's versions, those that its shards got
    handed_on: List[str] = []  # noqa: RUF012  # of its named paths, those that other tasks name too
    followers: Dict[str, str] = {}  # noqa: RUF012  # the `watch_record` of each task that takes its items


class Source(NamedTuple):
    """The run of --from. `tasks` has the results of those to inherit, and `left_out` is not copied.

    With --continue, `starts` has for each shard that of the earlier run. If the source `is_repeated`,
    only what it began with is taken.
    """

    job_folder: str
    tasks: Dict[str, Results]
    left_out: List[str]
    starts: Dict[str, Dict[int, int]]
    arrays: List[str]  # among `starts`
    is_repeated: bool
    is_own: bool
    crossing: Dict[str, bool]  # tasks that have gained or lost a container; true if they are on the host now


class Query(NamedTuple):
    index_folder: str
    job_folder: str
    submission: int
    dry_run: bool
    source: Optional[Source]
    tasks: List[TaskQuery]  # parents first
    emptied: Dict[str, List[str]]  # tasks that must not find the loose files that they wrote; see loose.py
    arrays: List[str]  # the tasks there that have shards


class Miss(NamedTuple):
    """Why the newest stored result was passed over: a key of PASSED_OVER in api/submit/misses.py."""

    run: str
    kind: str
    detail: str = ""


class ShardAnswer(NamedTuple):
    needs_digest: Optional[str] = None  # its own, with `needs_each`
    inputs: List[str] = []  # noqa: RUF012
    made_by: Optional[str] = None  # if it was reused
    has_failed: bool = False  # a gate fails on the stored outputs
    miss: Optional[Miss] = None
    code_files: bool = False  # the task had written some in its working folder, which are not reused


class LastResult(NamedTuple):
    """The task's previous result, so that the launcher can say what changed."""

    run: str
    shard: int
    inputs: List[str]
    work: str


class TaskAnswer(NamedTuple):
    needs_digest: str
    shards: Dict[int, ShardAnswer]
    last: Optional[LastResult]


class Answer(NamedTuple):
    """`gone` has the inherited tasks whose outputs are missing, or "" for the whole scratch folder."""

    error: Optional[str]
    gone: List[str]
    results: Dict[str, Results]
    tasks: Dict[str, TaskAnswer]
    linked: List[str]  # tasks whose outputs have files in common with another run
    started: Dict[str, List[int]]  # the shards that --continue has outputs for
    changed: List[str]  # what a repeated run began with, and has not kept as it was
    unmovable: Optional[str]  # a file in the scratch folder whose paths --continue cannot rewrite
    edited: List[str]  # outputs of a task that is kept, which one that starts again has changed
    old_work: List[str]  # what the `emptied` tasks of this run wrote outside their output folders
