"""Writes a resolved pipeline back as a pipeline file, and its tasks as JSON."""

from collections.abc import Collection

from launcher.config.fields.keys import INHERITED, PIPELINE_KEYS, SERVICE_KEYS, SHARED_SERVICE_KEYS, TASK_KEYS
from launcher.config.fields.kinds import Data, write_fields
from launcher.config.merge.outline import FILLED_IN
from launcher.config.syntax.yaml_writer import emit
from launcher.model.pipeline import Code, Pipeline, Program, Service, Task

# Written even at their defaults, or a profile would replace them when the file is run again.
_SHAPE = ("nodes", "ntasks_per_node", "gpus_per_node")
_SWITCHES = ("container", "mount_home", "exclusive", "requeue")
_BLANK_TASK = write_fields(TASK_KEYS, Task(name=""))


def to_yaml(pipeline: Pipeline, filled_in: Collection[str] = ()) -> str:
    """A pipeline file that resolves to an equal pipeline. Secrets stay `host:NAME`.

    It names the variables that are `filled_in`, so that another value of one is refused and not ignored.
    """
    filled = {name: value for name, value in pipeline.global_vars.items() if name in filled_in}
    return emit(to_data(pipeline) | ({FILLED_IN: filled} if pipeline.global_vars else {}))


def to_data(pipeline: Pipeline) -> Data:
    """Its texts are final: nothing in them is to be substituted again."""
    blank = write_fields(PIPELINE_KEYS, Pipeline(job_name="", tasks=(), code=Code(root="")))
    body = _changed(write_fields(PIPELINE_KEYS, pipeline) | {"tasks": (), "services": ()}, blank)
    if pipeline.services:
        body["services"] = {service.name: _shared_service(service) for service in pipeline.services}
    body["tasks"] = {task.name: _task(task) for task in pipeline.tasks}
    return {"job_name": pipeline.job_name, "pipeline": body}


def describe_task(task: Task) -> Data:
    """Every key, with final values, for `plan --json`."""
    services = {
        service.name: write_fields(SERVICE_KEYS, service, shown=True) for service in task.own_services
    }
    return {"name": task.name, **write_fields(TASK_KEYS, task, shown=True), "services": services}


def describe_service(service: Service) -> Data:
    return {"name": service.name, **write_fields(SHARED_SERVICE_KEYS, service, shown=True)}


def _shared_service(service: Service) -> Data:
    full, base = (write_fields(SHARED_SERVICE_KEYS, each) for each in (service, Service(name="")))
    return _program(service, full, base, (*_SHAPE, "container", "mount_home"))


def _changed(data: Data, base: Data) -> Data:
    return {
        key: _changed(value, base[key]) if isinstance(value, dict) and base.get(key) else value
        for key, value in data.items()
        if key not in base or base[key] != value
    }


def _program(program: Program, full: Data, base: Data, pinned: tuple[str, ...]) -> Data:
    data = _changed(full, base)
    config = {key: full["slurm_config"][key] for key in pinned} | data.get("slurm_config", {})
    for key in program.cleared:
        group, _, option = key.partition(".")
        config[group] = config.get(group, {}) | {option: False} if option else None
    return data | {"slurm_config": config}


def _task(task: Task) -> Data:
    full = write_fields(TASK_KEYS, task)
    data = _program(task, full, _BLANK_TASK, _SHAPE + _SWITCHES)
    if task.sweep:
        del data["slurm_config"]["array"]
    data.pop("services", None)
    if task.own_services:
        data["services"] = {service.name: _service(service, task, full) for service in task.own_services}
    return {"needs": full["needs"], **data}


def _service(service: Service, task: Task, of_task: Data) -> Data:
    """It leaves out what it inherits, so that an override of its task reaches it."""
    full, base = write_fields(SERVICE_KEYS, service), write_fields(SERVICE_KEYS, Service(name=""))
    for path in INHERITED if service.inherit else ():
        group, _, name = path.rpartition(".")
        inherited, own = (of_task[group], base[group]) if group else (of_task, base)
        if name in own and name != "container_mounts":
            own[name] = inherited[name]
    # On the host, beside a task in a container, it inherits no mounts.
    if service.inherit and (service.resources.container or not task.resources.container):
        config, shared = full["slurm_config"], of_task["slurm_config"]["container_mounts"]
        config["container_mounts"] = [mount for mount in config["container_mounts"] if mount not in shared]
    data = _program(service, full, base, _SHAPE if service.inherit else (*_SHAPE, "container", "mount_home"))
    if service.inherit and "docker_user" in task.cleared and "docker_user" in service.cleared:
        del data["slurm_config"]["docker_user"]
    return data
