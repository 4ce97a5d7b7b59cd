"""`deployment` and `auxiliary_deployments`, as services."""

import math
import re
import shlex
from typing import Any, NamedTuple

from launcher.config.mistakes import unknown
from launcher.config.nel.compose import PORT, Composed
from launcher.config.nel.execution import Execution, environment_of, mounts_in
from launcher.config.nel.sections import Section
from launcher.config.syntax.nodes import Placed
from launcher.model.pipeline import shell_name

MODEL = "model"
_SIZES = ("tensor_parallel_size", "pipeline_parallel_size", "data_parallel_size")
_KEYS = (
    "type", "image", "command", "base_command", "port", "served_model_name", "endpoints", "env_vars",
    "pre_cmd", "checkpoint_path", "cache_path", "hf_model_handle", "extra_args", "gpu_memory_utilization",
    *_SIZES,
)  # fmt: skip
_AUXILIARY_KEYS = ("env_prefix", "num_nodes", "num_instances", "n_tasks", "command_template")
_REFUSED = {
    "lepton_config": "Lepton is not supported; remove it",
    "multiple_instances": "use execution.num_instances and execution.num_nodes",
}
_VLLM_OPTIONS = (*_SIZES, "port", "served_model_name")
_NIM_PORTS = ("NIM_SERVER_PORT", "NIM_HTTP_API_PORT")  # which one it reads depends on the NIM


class Server(NamedTuple):
    """`url` is for the evaluator, with variables that the sandbox expands. `prefix` is an auxiliary's."""

    name: str
    keys: Section
    service: Placed
    url: str
    prefix: str

    def endpoints(self) -> dict[str, str]:
        paths = self.keys.section("endpoints")
        return {
            kind: self.url + paths.text(kind)
            for kind, path in paths.data.items()
            if kind != "health" and path is not None
        }


def servers_of(composed: Composed, execution: Execution, machine_gpus: int) -> list[Server]:
    """`machine_gpus` is this machine's GPU count. Servers that set no parallel size share the spare ones."""
    wanted = [keys for keys in composed.servers.values() if keys.text("type", "none") != "none"]
    auxiliary = execution.mounts.section("auxiliary")
    for name in auxiliary:
        if ("auxiliary_deployments", name) not in composed.servers:
            auxiliary.refuse(name, "auxiliary_deployments has no such entry")
    main = composed.servers["deployment",]
    if main.text("type", "none") == "none":
        for key in filter(main.has, main.strays(("type",))):
            main.warn(key, "has no effect, since deployment.type is none")
    for path, keys in composed.servers.items():
        if keys is not main and keys.data.keys() - {"port"} and not keys.has("type"):
            keys.warn("type", f"is missing, so {path[-1]} is not started; set it, for example to vllm")
    unsized = [keys for keys in wanted if not _size(keys)]
    spare = max(0, machine_gpus - sum(map(_size, wanted))) // max(1, len(unsized))
    servers = [_server(keys, composed.root, execution, spare) for keys in wanted]
    for number, server in enumerate(servers):
        if any(server.name == each.name or server.prefix == each.prefix for each in servers[:number]):
            server.keys.refuse("env_prefix", "another deployment has the same name or prefix; change one")
    return servers


def _size(keys: Section) -> int:
    """The GPUs of one instance, or 0 if the keys do not tell."""
    return math.prod(map(keys.count, _SIZES)) if any(map(keys.has, _SIZES)) else 0


def _server(keys: Section, root: Section, execution: Execution, spare_gpus: int) -> Server:
    is_main = keys.path == ("deployment",)
    name = MODEL if is_main else keys.path[-1]
    prefix = "" if is_main else keys.text("env_prefix", shell_name(name).upper())
    if prefix and not re.fullmatch(r"[A-Za-z_]\w*", prefix, re.ASCII):
        keys.refuse("env_prefix", "it is used in variable names; use only letters, digits and _")
    _check_keys(keys, is_main)
    keys.required("served_model_name")
    port, health = keys.count("port", 8000), keys.section("endpoints").text("health", "/health")
    replicas, nodes, ranks = _shape(keys, execution, is_main)

    mounts = [
        keys.placed(key, f"{keys.text(key)}:{target}")
        for key, target in (("checkpoint_path", "/checkpoint:ro"), ("cache_path", "/cache"))
        if keys.has(key)
    ]
    mounts += mounts_in(
        execution.mounts.section("deployment")
        if is_main
        else execution.mounts.section("auxiliary").section(name)
    )
    environment = environment_of(root, keys)
    if keys.text("type") == "nim":
        environment |= dict.fromkeys(_NIM_PORTS, keys.placed("port", f"lit:{PORT}"))
    lines = [f"source common/scripts/prepare_server.sh {shlex.quote(prefix)}"]
    for variable, value in list(environment.items()):
        if value.value.startswith("lit:") and PORT in value.value:
            del environment[variable]
            lines.append(
                f"export {shlex.quote(variable)}="
                + f'"{PORT}"'.join(shlex.quote(part) if part else "" for part in value.value[4:].split(PORT))
            )
    command = re.sub(rf"(--port[= ]+){port}\b", rf"\g<1>{PORT}", _command(keys))
    if keys.has("pre_cmd"):
        command = f"{{ :\n{keys.text('pre_cmd')}\n}} || exit\n{command}"
    command = re.sub(rf"\${PORT[1:]}(?=\w)", f"${{{PORT[1:]}}}", command)  # as in log-${deployment.port}_a
    if "ALL_NODE_IPS" in command:
        lines.append(f"gather_node_addresses {nodes * replicas}")

    variable = f"SANDBOX_SERVICE_{shell_name(name).upper()}"
    ready, url = {"http": health}, f"${{{variable}_URL}}"
    if not any(PORT[1:] in text for text in (*lines, command)):
        hint = f"pass ${{{keys.name('port')}}} to the server"
        if replicas > 1:
            keys.refuse(
                "command", f"with several instances, the launcher must choose each one's port; {hint}"
            )
        keys.warn("command", f"it names no port, so a node can run only one such server at a time; {hint}")
        lines.append(f"require_free_port {port}")
        ready = {
            "command": f"source common/scripts/prepare_server.sh ''; answers {port} {shlex.quote(health)}"
        }
        url = f"http://${{{variable}_HOST}}:{port}"

    service = execution.sandbox(keys.placed("image", keys.required("image")), mounts, environment)
    gpus: Any = execution.gpus
    if execution.request.gpus is not None:
        gpus = execution.request.gpus
    elif not (gpus or execution.is_for_slurm):
        gpus = math.ceil(_size(keys) / nodes) or (
            1 if execution.is_on_slurm else spare_gpus // (nodes * replicas)
        )
    elif not gpus:  # the site allocates whole nodes; the launcher would hide their GPUs from the service
        lines.append("unset CUDA_VISIBLE_DEVICES")
    service["slurm_config"] |= {"nodes": nodes, "ntasks_per_node": ranks, "gpus_per_node": gpus}
    if execution.is_on_slurm and nodes * ranks > 1:
        service["slurm_config"]["mpi"] = "pmix"
    service = {
        "inline": keys.placed("command", "\n".join([*lines, command.strip()]) + "\n"),
        "ready": keys.placed("endpoints", ready | {"timeout": execution.ready_timeout()}),
        "inherit": False,
        **({"own_nodes": True} if execution.is_on_slurm else {}),
        **({"replicas": replicas, "balance": True} if replicas > 1 else {}),
        **service,
    }
    return Server(name, keys, Placed(service, keys.origins.at(keys.path)), url, prefix)


def _check_keys(keys: Section, is_main: bool) -> None:
    """A deployment may have any key for its command to interpolate, so a stray one is only a warning."""
    known = _KEYS if is_main else _KEYS + _AUXILIARY_KEYS
    for key in keys.strays(known):
        if key in _REFUSED and keys.has(key):
            keys.refuse(key, _REFUSED[key])
        elif f"{{{key}}}" not in keys.text("command_template"):
            guess = unknown("key", key, known).partition("; did")
            keys.warn(key, f"has no effect, since the command does not use it{guess[1]}{guess[2]}")


def _shape(keys: Section, execution: Execution, is_main: bool) -> tuple[int, int, int]:
    """The instances, the nodes of each, and the ranks on each node."""
    sizes = execution.keys if is_main else keys
    counts = sizes.section("deployment") if is_main else keys
    nodes, instances = sizes.count("num_nodes"), sizes.count("num_instances")
    if not execution.is_for_slurm and not sizes.has("num_nodes"):
        nodes = instances
    ranks = counts.count("n_tasks", nodes)
    if nodes % instances:
        sizes.refuse("num_instances", f"{nodes} nodes cannot be divided among {instances}; change num_nodes")
    if ranks % nodes:
        counts.refuse(
            "n_tasks", f"each of the {nodes} nodes needs the same number; give a multiple of {nodes}"
        )
    return instances, max(1, nodes // instances), max(1, ranks // nodes)


def _command(keys: Section) -> str:
    if keys.has("command") or keys.path == ("deployment",):
        return keys.required("command")
    values = keys.data | {"port": PORT}
    try:
        if keys.has("command_template"):
            return keys.text("command_template").format_map(values)
        options = " ".join(f"--{key.replace('_', '-')}={values[key]}" for key in _VLLM_OPTIONS)
        memory = f"--gpu-memory-utilization {values['gpu_memory_utilization']}"
        return f"vllm serve {values['hf_model_handle']} {options} {memory} {keys.text('extra_args')}"
    except KeyError as error:
        keys.refuse(error.args[0], "is missing, and the server's command needs it; set it, or give `command`")
    except (ValueError, IndexError, AttributeError, TypeError) as error:
        keys.refuse("command_template", f"{error}; write {{key}} for a key's value, and {{{{ for a brace")
    return PORT
