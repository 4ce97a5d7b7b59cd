"""Shared services in a plan. Each is run by a task of its own name, which has that service and no command."""

from collections.abc import Mapping

from msgspec.structs import replace

from launcher.model.pipeline import Pipeline, Resources, Service, Task, users_by_service
from launcher.model.work import Work
from launcher.plan.links import Link, make_links


def server_tasks(pipeline: Pipeline) -> list[Task]:
    """Of the services that have a user."""
    users = users_by_service(pipeline.tasks)
    return [_server_task(each, users[each.name]) for each in pipeline.services if each.name in users]


def _server_task(service: Service, users: list[Task]) -> Task:
    wants = service.resources
    return Task(
        name=service.name,
        needs=service.needs,
        services=(service,),
        resources=Resources(
            container=wants.container, gpu_type=wants.gpu_type, partition=users[0].resources.partition
        ),
    )


def with_servers(pipeline: Pipeline) -> Pipeline:
    return replace(pipeline, tasks=(*pipeline.tasks, *server_tasks(pipeline)))


def links_with_servers(pipeline: Pipeline, shards: Mapping[str, tuple[int, ...]] | None) -> dict[str, Link]:
    """A service has work only if one of its users has."""
    if shards is not None:
        used = {name for task in pipeline.tasks if shards.get(task.name) for name in task.uses}
        shards = {**shards, **dict.fromkeys(used, (0,))}
    return make_links(with_servers(pipeline), shards)


def common_work(works: list[Work], shards: tuple[int, ...]) -> Work:
    """What a service may read: only what counts for every one of its users that has `reuse`."""
    return Work(
        settings={},
        files={name: each for name, each in works[0].files.items() if all(name in w.files for w in works)},
        variables={
            name: each for name, each in works[0].variables.items() if all(name in w.variables for w in works)
        },
        inputs=(),
        shards=tuple((shard, {}) for shard in shards),
        other_variables={},
        names_scratch=all(each.names_scratch for each in works),
        may_be_root=any(each.may_be_root for each in works),
        obstacle="it is a service",
    )
