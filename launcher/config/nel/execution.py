"""`execution`: the cluster, and what each job asks for."""

import math
import re
import shlex
from typing import Any

from launcher.config.nel.compose import Request
from launcher.config.nel.sections import Section
from launcher.config.syntax.nodes import Placed
from launcher.errors import Mistake, quoted
from launcher.model.units import format_time, parse_time

_KEYS = (
    "type", "output_dir", "mode", "extra_docker_args", "endpoint_readiness_timeout", "hostname", "username",
    "account", "partition", "cpu_partition", "num_nodes", "num_instances", "ntasks_per_node", "gres",
    "gpus_per_node", "walltime", "max_walltime", "subproject", "sbatch_comment", "sbatch_extra_flags",
    "deployment", "mounts", "proxy", "auto_export", "evaluation_gpu_visible",
)  # fmt: skip
_REFUSED = {"env_vars": "move these to the top-level env_vars, or to that of deployment or evaluation"}
_ALREADY_SET = {"--shm-size": ".*", "--ipc": "host", "--network": "host", "--net": "host"}
_DEFAULT_MAX_WALLTIME = 120 * 3600
_MOST_CONTINUATIONS = 10_000  # stands for `max_walltime: null`
_ROOTS_HF_HOME = "/root/.cache/huggingface"


class Execution:
    def __init__(self, keys: Section, request: Request, profile_is_slurm: bool | None) -> None:
        """`profile_is_slurm` is None without --cluster."""
        self.keys, self.request = keys, request
        keys.only(_KEYS, _REFUSED)
        if keys.required("type") not in ("local", "slurm", ""):
            keys.refuse("type", f"{quoted(keys.text('type'))} is not supported; use local or slurm")
        self.is_for_slurm = keys.text("type") == "slurm"
        self.is_on_slurm = self.is_for_slurm if profile_is_slurm is None else profile_is_slurm
        if keys.text("mode") not in ("sequential", "parallel", ""):
            keys.refuse("mode", "expected sequential or parallel")
        self.is_sequential = keys.text("mode") == "sequential"
        self.has_containers = True
        self.mounts = keys.section("mounts")
        self.mounts.only(("deployment", "evaluation", "auxiliary", "mount_home"))
        keys.section("deployment").only(("n_tasks",))
        self.sbatch = {
            name.replace("_", "-"): value for name, value in keys.section("sbatch_extra_flags").data.items()
        }
        self.gpus, self.gpu_option = self._read_gpus()
        self.walltime = self._seconds("walltime", 60)
        self.docker_mounts: list[Placed] = []
        self.docker_environment: dict[str, Placed] = {}
        self.docker_user = "root"  # the benchmarks' images expect it
        self._read_docker_arguments()
        self._check_proxy()

    def profile(self) -> dict[str, Placed]:
        keys = self.keys
        profile = {"backend": keys.text("type"), "job_dir": keys.required("output_dir")}
        if self.is_for_slurm:
            if keys.required("hostname") not in ("localhost", "127.0.0.1"):
                profile |= {"host": keys.text("hostname"), "user": keys.text("username")}
            profile |= {"cpu_partition": keys.text("cpu_partition"), "gpu_option": self.gpu_option}
        spelled = {"backend": "type", "job_dir": "output_dir", "host": "hostname", "user": "username"}
        return {key: keys.placed(spelled.get(key, key), value) for key, value in profile.items() if value}

    def queue(self, *partitions: str) -> dict[str, Placed]:
        """The account, and the first of these keys that names a partition."""
        named = [key for key in partitions if self.keys.has(key)]
        if self.request.cluster:  # the profile's partition replaces the package's default, `batch`
            named = [key for key in named if self.keys.is_written(key) or self.keys.text(key) != "batch"]
        sources = {"account": "account", "partition": named[0] if named else ""}
        return {
            name: self.keys.placed(key, self.keys.text(key))
            for name, key in sources.items()
            if self.keys.has(key)
        }

    def job(self) -> dict[str, Any]:
        """The keys of `slurm_config` for an evaluation's allocation."""
        config: dict[str, Any] = dict(self.queue("partition"))
        if self.walltime:
            config["time"] = self.keys.placed("walltime", format_time(self.walltime))
        flags = self.keys.section("sbatch_extra_flags")
        options = {
            name: flags.placed(name, value)
            for name, value in self.sbatch.items()
            if value is not None and value is not False
        }
        if self.keys.has("sbatch_comment"):
            options["comment"] = self.keys.placed("sbatch_comment", self.keys.text("sbatch_comment"))
        is_chosen = options.keys() & {"requeue", "no-requeue"} or self.sbatch.get("requeue") is False
        if self.is_for_slurm and not is_chosen:
            config["requeue"] = True
        return config | ({"additional_parameters": options} if options else {})

    def continuations(self) -> int:
        """A further job starts as long as the earlier ones have not used up max_walltime."""
        most = self._seconds("max_walltime", 1) if "max_walltime" in self.keys else _DEFAULT_MAX_WALLTIME
        if not self.walltime:
            return 0
        return min(math.ceil(most / self.walltime) - 1, _MOST_CONTINUATIONS) if most else _MOST_CONTINUATIONS

    def ready_timeout(self) -> str:
        """By default it ends before the walltime, or a server that never starts would be continued."""
        default = max(1, self.walltime * 9 // 10) if self.walltime else 3600 if self.is_for_slurm else 600
        return f"{self.keys.count('endpoint_readiness_timeout', default)}s"

    def sandbox(self, image: Placed, mounts: list[Placed], environment: dict[str, Placed]) -> dict[str, Any]:
        """The `environment` and `slurm_config` of an evaluator or a server."""
        mounts, environment = [*self.docker_mounts, *mounts], self.docker_environment | environment
        targets = [mount.value.split(":")[1].rstrip("/") for mount in mounts]
        for mount, target in zip(mounts, targets, strict=True):
            # The launcher would point HF_HOME at its own cache, and the mounted one would go unused.
            if f"{_ROOTS_HF_HOME}/".startswith(f"{target}/") or target == f"{_ROOTS_HF_HOME}/hub":
                environment.setdefault("HF_HOME", Placed(f"lit:{_ROOTS_HF_HOME}", mount.at))
        results = ["<output>/artifacts:/results"] * (self.has_containers and "/results" not in targets)
        config: dict[str, Any] = {"container": image, "container_mounts": [*results, *mounts]}
        if self.is_for_slurm and self.has_containers:
            config["mount_home"] = self.mounts.placed("mount_home", self.mounts.flag("mount_home", True))
        if not self.is_on_slurm:
            config["docker_user"] = self.docker_user
        return {"environment": environment, "slurm_config": config}

    def _seconds(self, key: str, bare_unit: int) -> int:
        text = self.keys.text(key)
        node, is_written = self.keys.origins.nearest((*self.keys.path, key))
        if node and is_written and re.fullmatch(r"[0-9]+(:[0-9]+)+", str(node.value)) and text.isdecimal():
            text = str(node.value)  # to YAML 1.1, an unquoted 12:00:00 is the number 43200
        try:
            return parse_time(text, bare_unit) if text else 0
        except Mistake as mistake:
            self.keys.refuse(key, str(mistake))
            return 0

    def _read_gpus(self) -> tuple[Placed | None, str]:
        """The GPUs of each node, if they are asked for by count, and the sbatch option that does it."""
        keys = self.keys
        gres = str(self.sbatch.pop("gres", None) or keys.text("gres")).split(",")
        by_gres = next((each[4:] or "1" for each in gres if each.partition(":")[0] == "gpu"), "")
        if by_gres and not by_gres.rpartition(":")[2].isdecimal():
            by_gres += ":1"
        if others := [each for each in gres if each and each.partition(":")[0] != "gpu"]:
            self.sbatch["gres"] = ",".join(others)
        by_count = str(self.sbatch.pop("gpus-per-node", None) or keys.text("gpus_per_node"))
        if by_count and by_gres not in ("", by_count) and keys.is_written("gres"):
            keys.refuse("gpus_per_node", "conflicts with execution.gres; set one of them to null")
        if by_count:
            return keys.placed("gpus_per_node", by_count), "gpus-per-node"
        return keys.placed("gres", by_gres) if by_gres else None, "gres"

    def _read_docker_arguments(self) -> None:
        key = "extra_docker_args"
        try:
            words = iter(shlex.split(self.keys.text(key)))
        except ValueError as error:
            self.keys.refuse(key, f"{error}; check its quotes")
            return
        for word in words:
            option, equals, value = word.partition("=")
            value = value if equals else next(words, "")
            if option in ("-v", "--volume") and ":" in value:
                self.docker_mounts.append(self.keys.placed(key, value))
            elif option in ("-e", "--env"):
                name, equals, text = value.partition("=")
                variable = re.fullmatch(r"\$\{?(\w+)\}?", text)
                meant = (
                    f"host:{variable[1] if variable else name}" if variable or not equals else f"lit:{text}"
                )
                self.docker_environment[name] = self.keys.placed(key, meant)
            elif option in ("-u", "--user") and "$" not in value:
                self.docker_user = value
            elif not re.fullmatch(_ALREADY_SET.get(option, "(?!)"), value):
                fix = "only -v SRC:DST, -e, --user, --shm-size, --ipc host and --network host are allowed"
                self.keys.refuse(key, f"{quoted(option)} is not supported as written; {fix}")
                return

    def _check_proxy(self) -> None:
        """The launcher's balancer takes HAProxy's place."""
        proxy = self.keys.section("proxy")
        proxy.only(("type", "image", "config"))
        config = proxy.section("config")
        config.only(("haproxy_port", "health_check_path", "health_check_status"))
        if proxy.text("type", "haproxy") != "haproxy":
            proxy.refuse("type", "only haproxy is known, and the launcher's own balancer replaces it")
        if config.count("health_check_status", 200) != 200:
            config.refuse("health_check_status", "a server is ready only when it answers 200")
        if proxy.text("image", "haproxy:latest") != "haproxy:latest":
            proxy.warn("image", "has no effect: the launcher's own balancer replaces HAProxy")
        if config.text("health_check_path", "/health") != "/health":
            config.warn("health_check_path", "has no effect: deployment.endpoints.health is used instead")


def environment_of(*levels: Section) -> dict[str, Placed]:
    """The `env_vars` of each level, weakest first. The prefixes mean the same in a pipeline."""
    found = {}
    for variables in (level.section("env_vars") for level in levels):
        for name, value in variables.data.items():
            if isinstance(value, str) and value.startswith(("lit:", "host:", "runtime:")):
                found[name] = variables.placed(name, value)
            else:  # the value may be a secret, so it is not shown
                fix = "host:NAME for a variable of this shell, lit:TEXT, or runtime:NAME for one of the node"
                variables.refuse(name, f"the value needs a prefix; write {fix}")
    return found


def mounts_in(section: Section) -> list[Placed]:
    return [section.placed(source, f"{source}:{section.required(source)}") for source in section]
