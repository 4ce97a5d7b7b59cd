"""A plan's jobs as data for sandbox/scheduler.py."""

from typing import Any

from launcher.plan.jobs import Plan


def scheduled_work(plan: Plan, throttle: int) -> list[dict[str, Any]]:
    """The keyword arguments of one `Work` for each job. They survive a round trip through JSON.

    `throttle` is the most shards at once for a task that sets no limit of its own.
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
