"""The questions to Slurm that several parts of the agent have, and how Slurm writes times."""

import os
import re
import signal
from functools import lru_cache
from typing import Dict, List, Optional

from . import commands, files

REQUEUE_MARGIN = 5  # seconds; once Slurm has timed a job out, its dependents are cancelled
# rank/entry.sh turns these into signals for the command. `stop` is not TERM, because Slurm might deliver that
# to every process of a rank, and the command must get only one.
ORDER_SIGNALS = {"warn": signal.SIGURG, "stop": signal.SIGWINCH, "kill": signal.SIGHUP}


def seconds_of(text: str) -> Optional[int]:
    """Reads `[DAYS-][HOURS:]MINUTES:SECONDS`. None for anything else, such as UNLIMITED."""
    found = re.fullmatch(r"(?:(\d+)-)?(?:(\d+):)?(\d+):(\d+)", text)
    return sum(int(n) * unit for n, unit in zip(found.groups("0"), (86400, 3600, 60, 1))) if found else None


def job_column(job: str, column: str) -> Optional[str]:
    """One of squeue's columns, such as %T. None if Slurm does not answer, or has forgotten the job."""
    reply = commands.run(["squeue", "--noheader", f"--jobs={job}", "--states=all", f"--format={column}"])
    return reply.output.strip().rpartition("\n")[2] if reply.ok else None


def steps_of(job: str) -> Optional[Dict[str, str]]:
    """The name of each step that srun started, by its id. None if Slurm does not answer."""
    reply = commands.run(["squeue", "--noheader", "--steps", f"--jobs={job}", "--format=%i %j"])
    if not reply.ok:
        return {} if "Invalid job id" in reply.errors else None
    return dict(re.findall(r"^(\S+\.\d+) (.*)$", reply.output, re.MULTILINE))


@lru_cache(maxsize=None)
def node_addresses(nodes: str) -> Dict[str, str]:
    """Where Slurm reaches each node of a list such as n[1-2]. Empty if the site keeps that private."""
    shown = commands.run(["scontrol", "--oneliner", "show", "node", nodes]).output
    return dict(re.findall(r"(?m)^NodeName=(\S+) .*?\bNodeAddr=([\w.:%-]+)", shown))


def send(number: int, targets: List[str]) -> bool:
    """Sends a signal to jobs or steps."""
    return commands.run(["scancel", "--quiet", f"--signal={number:d}", *targets]).ok


def own_jobs(*options: str) -> commands.Reply:
    """squeue, for this user's jobs.

    It is never asked by id, because it fails for one that it has forgotten.
    """
    environment = dict(commands.environment(), SLURM_BITSTR_LEN="0")  # do not shorten lists of array indices
    return commands.run(["squeue", "--noheader", "--all", f"--user={os.getuid()}", *options], env=environment)


def accepted_job(reply: commands.Reply) -> Optional[str]:
    """The id that `sbatch --parsable` printed. A site's wrapper may print more."""
    found = re.search(r"(?m)^(\d+)(;.*)?$", reply.output)
    return found.group(1) if reply.ok and found else None


def history(*options: str) -> str:
    """What sacct prints. Empty on a site that has no accounting."""
    cluster = commands.environment().get("SLURM_CLUSTERS")
    where = [f"--clusters={cluster}"] if cluster else []
    return commands.run(["sacct", *where, "--noheader", "--parsable2", "--allocations", *options]).output


def submit_environment() -> Dict[str, str]:
    """Without the GPUs of this machine, which are not the job's."""
    own = ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")
    return {name: value for name, value in commands.environment().items() if name not in own}


def saved_environment(path: str) -> Dict[str, str]:
    """That of `launcher run`, for use in a job. It omits Slurm's size variables, which srun would inherit."""
    with files.open_afresh(path) as file:
        pairs = [os.fsdecode(record).partition("=") for record in file.read().split(b"\0") if record]
    environment = {name: value for name, _, value in pairs if name}
    environment.pop("SLURM_CLUSTERS", None)  # a node talks to its own controller
    if "SLURM_CONF" in os.environ:  # the site may have set it for this node
        environment["SLURM_CONF"] = os.environ["SLURM_CONF"]
    return environment


def show_job(job: str) -> commands.Reply:
    """Without the warnings that scontrol may print first."""
    reply = commands.run(["scontrol", "--details", "show", "job", job])
    return reply._replace(output="".join(reply.output.partition("JobId=")[1:]))
