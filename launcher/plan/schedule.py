"""A plan's jobs as data for sandbox/scheduler.py."""

from typing import Any

from launcher.plan.jobs import Plan


def scheduled_work(plan: Plan, throttle: int) -> list[dict[str, Any]]:
    """Each is the arguments of a `Work`, also after a trip through JSON.

    `throttle` is the most shards at once of a task that names no limit of its own.
    """
    return [
        {
            "name": job.task.name,
            "shards": job.shards,
            "after_success": job.after_success,
            "after_end": job.after_end,
            "throttle": job.throttle or throttle,
            "twins_succeed": job.twins_succeed,
            "twins_end": job.twins_end,
        }
        for job in plan.jobs
    ]
