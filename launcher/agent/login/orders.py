"""What submit.py is told to do. The launcher writes it as `submit.json`."""

from typing import List, NamedTuple, Optional


class JobOrder(NamedTuple):
    """`{N}` in `dependency` is the id of the Nth job. Of `choices`, the first that Slurm accepts is added."""

    task: str
    offset: int
    name: str
    script: str
    options: List[str]
    dependency: Optional[str]
    choices: List[List[str]]


class LoginPreparation(NamedTuple):
    """If `script` fails, the jobs at the positions `jobs` are cancelled."""

    script: str
    jobs: List[int]


class Handover(NamedTuple):
    """Gives the run to an allocation that exists.

    A job that `hold start` did not create has no `hold` folder.
    """

    job: str
    hold: Optional[str]
    entry: str
    script: str
    log: str


class Adoption(NamedTuple):
    """nemo-run has queued the jobs, held. It can neither mix kinds of dependency nor withdraw half a run."""

    name_ending: str
    complaint_file: str


class SubmitOrders(NamedTuple):
    """`environment` is the file in which a runner finds that of `launcher run`."""

    job_folder: str
    ledger: str
    cancel_marker: str
    preparations: List[LoginPreparation]
    jobs: List[JobOrder]
    environment: Optional[str] = None
    handover: Optional[Handover] = None
    adoption: Optional[Adoption] = None
