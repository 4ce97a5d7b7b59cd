"""A task's `for_each` as the agent is told about it."""

from launcher.agent.specs import AwaitedSpec, ItemsSpec
from launcher.plan.jobs import Job, Plan
from launcher.plan.preparations import plan_preparations
from launcher.store.preparations import outcome_stem


def describe_items(plan: Plan, job: Job) -> ItemsSpec | None:
    name, wanted = job.task.name, job.task.for_each
    if wanted is None:
        return None
    producer, root = plan.links[wanted.task], plan.folder.root
    # What the producer needs in full has succeeded before there is any item, unless a resume has kept some.
    is_behind = producer.shards and producer.when == "success" and plan.submission == 1
    certain = set(producer.needs) - set(producer.twins) if is_behind else set()
    others = {need: plan.links[need] for need in plan.links[name].needs if need not in certain}
    preparations = plan_preparations(plan) if plan.cluster.has_own_nodes else []
    return ItemsSpec(
        task=name,
        job_folder=str(root),
        submission=plan.submission,
        since=plan.items[name].since,
        producer=wanted.task,
        producer_is_array=job.task.resources.array is not None,
        producer_is_continued=wanted.task in plan.continued,
        producer_ranks=plan.items[name].producer_ranks,
        sources=[*producer.all_shards],
        sources_to_run=[*producer.shards],
        pattern=wanted.files,
        settle=wanted.settle,
        done=wanted.done,
        is_on_host=not all(plan.container_of(step.program) for step in job.steps),
        other_needs=[
            AwaitedSpec(need, [*link.shards], link.allow_to_fail)
            for need, link in others.items()
            if not link.producer
        ],
        awaited_files=[
            *(
                f"{outcome_stem(plan.folder, plan.submission, each.name)}.done"
                for each in preparations
                if name in each.tasks
            ),
            *(
                f"{plan.folder.records}/items/{need}/{plan.submission}.submission/succeeded"
                for need, link in others.items()
                if link.producer and link.shards
            ),
        ],
    )


def describe_followers(plan: Plan, producer: str) -> list[ItemsSpec]:
    jobs = (job for job in plan.jobs if plan.links[job.task.name].producer == producer) if plan.items else ()
    return [spec for job in jobs if (spec := describe_items(plan, job))]
