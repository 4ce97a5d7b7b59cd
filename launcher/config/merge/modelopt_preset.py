"""The implicit defaults of Model-Optimizer's launcher, as ordinary settings.

The rest of the package knows only the `ModelOpt` object: it completes each task's settings, and
then the pipeline's code and cluster.
"""

import os
import posixpath
from functools import cached_property
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from launcher.config.fields.keys import JOB_KEYS
from launcher.config.fields.mounts import make_mount
from launcher.config.fields.reader import Reader
from launcher.config.fields.values import HF_LOCAL
from launcher.config.merge.layers import read_layer
from launcher.config.merge.settings import MOUNTS, Layer, Setting, setting, value_of
from launcher.config.profiles import check_ssh_word, settle_job_dir
from launcher.config.syntax.nodes import Node, Source
from launcher.model.pipeline import Cluster, Code, EnvValue, Mount

IMAGE = "nvcr.io/nvidia/tensorrt-llm/release:1.3.0rc20"
INSTALL_PATH = "/usr/local/lib/python3.12/dist-packages/modelopt"
_MODELOPT = "modules/Model-Optimizer"
_MEGATRON = "modules/Megatron-LM"
_SECRETS = ("HF_TOKEN", "SPECDEC_BENCH_S3_ENDPOINT", "SPECDEC_BENCH_S3_KEY_ID", "SPECDEC_BENCH_S3_SECRET")
_LAUNCH_SCRIPT = "environment.LAUNCH_SCRIPT"


class CommandLine(Struct, frozen=True):
    """The arguments of `launcher --yaml` that say where to run."""

    hf_local: str | None = None
    job_dir: str | None = None
    user: str | None = None
    identity: str | None = None
    dry_run: bool = False

    def cluster(self) -> Cluster:
        """Its login node is added once the tasks, which may name it, have been read."""
        if self.hf_local:
            return Cluster(runtime="docker", job_dir=settle_job_dir(self.job_dir, None))
        return Cluster(name="slurm", backend="slurm")


def _implied(text: str = "", name: str = "slurm_factory", layer: str = "factory") -> Node:
    return Node(text, Source(name, layer=layer), verbatim=True)


def _from_shell(variable: str, default: str = "") -> Node:
    text = os.environ.get(variable)
    return _implied(text, f"${variable}") if text else _implied(default)


def _mount_setting(mount: Mount, node: Node) -> Layer:
    return {f"{MOUNTS}.{mount.target}": setting(mount, node)}


class ModelOpt:
    def __init__(self, reader: Reader, cluster: Cluster, root: str, command: CommandLine | None) -> None:
        self.reader = reader
        self.cluster = cluster
        self.root = root
        self.command = command
        self.hf_local = command and command.hf_local
        self.used = command is not None
        self.login: Layer = {}

    def complete(self, settings: Layer, *, service: bool) -> Layer:
        """`settings` has every stronger layer in it."""
        self._note_login(settings)
        has_factory = bool(value_of(settings, "slurm_config._factory_"))
        if has_factory:
            self.used = True
            replaced = (MOUNTS,) if MOUNTS in settings else ()
            shared = tuple(f"slurm_config.{key}" for key in JOB_KEYS) if service else ()
            factory = {
                key: found for key, found in self._factory.items() if not key.startswith(replaced + shared)
            }
            by_override = replaced and settings[MOUNTS].origin.layer == "override"
            if by_override and not self.hf_local and f"{MOUNTS}.{HF_LOCAL}" not in settings:
                message = (
                    f"these mounts replace the factory's, so there is no {HF_LOCAL}; add it if it is used"
                )
                self.reader.report.warn(settings[MOUNTS].node, message)
            settings = factory | settings
        in_container = bool(value_of(settings, "slurm_config.container"))
        if self.hf_local:
            settings = self._for_local_docker(settings, self.hf_local, in_container)
        if has_factory or (self.command and in_container):
            settings = self._environment | settings
            settings |= {key: found for key, found in self._mounts(settings).items() if key not in settings}
            self._settle_launch_script(settings)
            if not in_container or not self.cluster.runs_containers:
                settings = {
                    key: found for key, found in settings.items() if not _is_implied_mount(key, found)
                }
            if not self.cluster.runs_containers or not (
                in_container or service
            ):  # a service keeps its task's
                settings = {key: found for key, found in settings.items() if not _is_implied_cache(found)}
        return settings

    @cached_property
    def _factory(self) -> Layer:
        hf_local = _from_shell("SLURM_HF_LOCAL", HF_LOCAL)
        keys = {
            "container": _implied(IMAGE),
            "container_mounts": hf_local.holding({"source": hf_local, "target": _implied(HF_LOCAL)}),
            "gpus_per_node": _implied("1"),
            "time": _implied("04:00:00"),
            "mem": _from_shell("SLURM_MEM", "0"),
            "partition": _from_shell("SLURM_PARTITION", "batch"),
            "account": _from_shell("SLURM_ACCOUNT"),
            "qos": _from_shell("SLURM_QOS"),
        }
        task = _implied().holding({"slurm_config": _implied().holding(keys)})
        layer = read_layer(self.reader, task, "factory")
        return {key: found for key, found in layer.items() if found.value is not None}

    @cached_property
    def _environment(self) -> Layer:
        texts = {
            "HF_HOME": _from_shell("HF_HOME", "/cicd/hf-cache"),
            "TRITON_CACHE_DIR": _from_shell("TRITON_CACHE_DIR", "/cicd/triton-cache"),
            "MLM_SKIP_INSTALL": _implied("1"),
        }
        layer = {
            f"environment.{name}": setting(EnvValue("lit", text), node)
            for name, node in texts.items()
            if (text := self.reader.attempt(name, node, self.reader.text))
        }
        for name in filter(os.environ.get, _SECRETS):
            layer[f"environment.{name}"] = setting(EnvValue("host", name), _implied())
        return layer

    def _settle_launch_script(self, settings: Layer) -> None:
        given = settings.get(_LAUNCH_SCRIPT)
        if self.cluster.backend == "slurm":
            if not given or given.origin.layer != "override":
                settings[_LAUNCH_SCRIPT] = setting(EnvValue("lit", "python"), _implied())
        elif given and given.value and "torchrun" in given.value.text:
            ranks = value_of(settings, "slurm_config.ntasks_per_node", 1)
            if ranks > 1:
                message = f"each of the {ranks} ranks will start a torchrun; override LAUNCH_SCRIPT"
                self.reader.report.warn(
                    given.node, message + " with python, or use `--yaml FILE hf_local=DIR`"
                )

    def _mounts(self, settings: Layer) -> Layer:
        layer = _mount_setting(Mount("cicd", "/cicd", base="job_dir"), _implied())
        given = settings.get("slurm_config.modelopt_install_path")
        path = posixpath.normpath(value_of(settings, "slurm_config.modelopt_install_path", INSTALL_PATH))
        beside = posixpath.join(posixpath.dirname(path), "modelopt_recipes")
        for package, target in (("modelopt", path), ("modelopt_recipes", beside)):
            if f"{_MODELOPT}/{package}" in self._modules:
                with self.reader.report.catching(given.node if given else _implied()):
                    layer |= _mount_setting(make_mount(f"<code>/{_MODELOPT}/{package}", target), _implied())
        return layer

    def _for_local_docker(self, settings: Layer, hf_local: str, in_container: bool) -> Layer:
        at = _implied(name=f"hf_local={hf_local}", layer="flag")
        if not value_of(settings, "slurm_config.local"):
            settings = {
                key: found
                for key, found in settings.items()
                if not key.startswith(MOUNTS)
                or (found.value and found.origin.layer == "factory" and found.value.base)
            }
        settings = settings | {
            "slurm_config.nodes": setting(1, at),
            "slurm_config.ntasks_per_node": setting(1, at),
        }
        if in_container:
            settings |= _mount_setting(Mount(os.path.abspath(os.path.expanduser(hf_local)), HF_LOCAL), at)
        return settings

    @cached_property
    def _modules(self) -> dict[str, str]:
        """The parts of `modules/` that are shipped, and where each really is."""
        modelopt, megatron = Path(self.root, _MODELOPT), Path(self.root, _MEGATRON)
        is_in_checkout = self.root.endswith("/tools/launcher") and not os.path.isdir(modelopt)
        if is_in_checkout and os.path.isdir((checkout := Path(self.root).parents[1]) / "modelopt"):
            modelopt = checkout
        scripts = sorted(path.name for path in megatron.glob("*.py"))
        paths = {
            **{
                f"{_MODELOPT}/{name}": modelopt / name
                for name in ("modelopt", "modelopt_recipes", "examples")
            },
            **{f"{_MEGATRON}/{name}": megatron / name for name in ("megatron", "examples", *scripts)},
        }
        return {inside: os.path.realpath(path) for inside, path in paths.items() if os.path.exists(path)}

    def complete_code(self, code: Code) -> Code:
        if not self.used or not self._modules:
            return code
        # Only the named parts go, as the rest is large. The user's own patterns come last, and win.
        patterns = [f"/{_MODELOPT}/*", f"/{_MEGATRON}/*", *(f"!/{inside}" for inside in self._modules)]
        exclude = tuple(dict.fromkeys([*patterns, *code.exclude]))
        return replace(code, extra=self._modules | code.extra, exclude=exclude)

    def _note_login(self, settings: Layer) -> None:
        for key in ("host", "port", "user"):
            found = settings.get(f"slurm_config.{key}")
            if found and found.value and self.login.setdefault(key, found).value != found.value:
                self.reader.report.add(
                    found.node,
                    f"the tasks set different values of {key}, but a run has one cluster; use one value",
                )

    def complete_cluster(self) -> Cluster:
        cluster, command = self.cluster, self.command
        if cluster.backend != "slurm":
            return cluster
        job_dir = os.environ.get("SLURM_JOB_DIR") if self.used else None
        if command is None:
            for key, found in self.login.items():
                if found.value != getattr(cluster, key) and found.value not in (22, "localhost"):
                    self.reader.report.warn(
                        found.node, f"{key} has no effect: the cluster profile decides it"
                    )
            user = cluster.user or (
                os.environ.get("SLURM_USER") or None if self.used and cluster.host else None
            )
            return replace(
                cluster, job_dir=cluster.job_dir or settle_job_dir(job_dir or None, cluster.host), user=user
            )
        host = self._ssh_word("host", _from_shell("SLURM_HOST"))
        if host is None:
            at = _implied(name="$SLURM_HOST")
            message = "not set; export it (localhost on a login node), or add hf_local=DIR to run in Docker"
            (self.reader.report.warn if command.dry_run else self.reader.report.add)(at, message)
        job_dir = command.job_dir or job_dir or "~/experiments"
        if host in (None, "localhost", "127.0.0.1"):
            return replace(cluster, job_dir=settle_job_dir(job_dir, None))
        if command.user:
            self.login["user"] = setting(command.user, _implied(command.user, "user=", "flag"))
        return replace(
            cluster,
            host=host,
            user=self._ssh_word("user", _from_shell("SLURM_USER")),
            port=value_of(self.login, "port"),
            identity=os.path.expanduser(command.identity) if command.identity else None,
            job_dir=job_dir,
        )

    def _ssh_word(self, key: str, fallback: Node) -> str | None:
        given = self.login.get(key)
        if text := str((given or fallback).value):
            with self.reader.report.catching(given.node if given else fallback, f"{key}: "):
                return check_ssh_word(text)
        return None


def _is_implied_mount(key: str, found: Setting) -> bool:
    return key.startswith(MOUNTS) and found.origin.layer == "factory"


def _is_implied_cache(found: Setting) -> bool:
    is_in_mount = isinstance(found.value, EnvValue) and found.value.text.startswith("/cicd/")
    return is_in_mount and found.origin.layer == "factory"
