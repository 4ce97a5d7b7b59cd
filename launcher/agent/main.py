"""Where a job, a hold or a submission enters the agent: `python3 LIBRARY COMMAND ARGUMENT...`."""

import os
import sys
from typing import List

from . import wire


def main() -> None:
    library, command, *arguments = sys.argv
    sys.exit(_run(library, command, arguments))


def _run(library: str, command: str, arguments: List[str]) -> int:
    if command in ("job", "close-items", "runner", "runner-died", "hold"):
        os.environ.pop("SLURM_CLUSTERS", None)  # a node talks to its own controller
    if command == "job":
        from .drivers.job import run_job
        from .specs import JobTask

        return run_job(wire.load(JobTask, arguments[0]), int(arguments[1]))
    if command == "close-items":
        from .items.jobs import ItemJobs, run_closing

        return run_closing(wire.load(ItemJobs, arguments[0]))
    if command in ("runner", "runner-died"):
        from .allocation import runner

        orders = wire.load(runner.Orders, arguments[0])
        return runner.run_submission(orders) if command == "runner" else runner.after_death(orders)
    if command == "hold":
        from .allocation.keeper import keep_hold

        return keep_hold(int(arguments[0]))
    if command == "serve-image":
        from .allocation import images

        return images.serve(library, int(arguments[0]), images.Image(arguments[1], arguments[2]))
    if command == "await-room":
        from .allocation.site import await_room_for_shell

        return await_room_for_shell(arguments[0], arguments[1:])
    if command == "prepare":
        from .prepare import PreparationSpec, prepare

        return prepare(wire.load(PreparationSpec, arguments[0]))
    if command == "hold-namespaces":
        from .containers import holder

        return holder.hold(wire.loads(holder.Orders, os.fsencode(arguments[0])))
    if command in ("run-container", "keep-image", "prune", "can-mount"):
        return _for_containers(library, command, arguments)
    from .login import submit
    from .login.orders import SubmitOrders

    wanted = wire.load(SubmitOrders, arguments[0])
    return (
        submit.enter_job(wanted) if command == "enter-job" else submit.submit(wanted, library, arguments[0])
    )


def _for_containers(library: str, command: str, arguments: List[str]) -> int:
    from .containers import node, rank
    from .containers.base import ContainerSpec

    if command == "run-container":
        return rank.run(library, wire.loads(ContainerSpec, os.fsencode(arguments[0])), arguments[1:])
    if command == "keep-image":
        return rank.keep(*arguments)
    if command == "prune":
        return node.prune_after_steps(arguments[1:], is_shared=arguments[0] == "shared")
    reason = node.why_not_mounted(arguments[0])
    print(reason or "")
    return int(bool(reason))
