"""From a file and `-o` overrides to plain values, by Hydra's rules."""

import os
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, cast

import hydra
import yaml
from hydra.core.global_hydra import GlobalHydra
from omegaconf import DictConfig, ListConfig, OmegaConf, open_dict
from omegaconf.errors import InterpolationToMissingValueError, OmegaConfBaseException

from launcher.config.mistakes import Report, unknown
from launcher.config.nel import package
from launcher.config.nel.sections import Origins, Section
from launcher.config.syntax.secrets import hide_in_text
from launcher.config.syntax.yaml_reader import read_document
from launcher.errors import InputError, Problem, clip

PORT = "$SANDBOX_PORT"
_BY_TASK_NAME = re.compile(r"(\+{0,2}|~)evaluation\.tasks\.(?!-?\d+(?:[.=]|$))([^=]*)(?:=(.*))?", re.DOTALL)
_DELETES_BY_NUMBER = re.compile(r"~evaluation\.tasks\.-?\d+")  # Hydra crashes on deleting a list's item
_FROM_SHELL = re.compile(r"lit:\$\{oc\.env:(\w+)(,[^{}]*)?\}")


class Request(NamedTuple):
    """What `launcher nel` was asked to translate."""

    config: str | None = None
    overrides: Sequence[str] = ()
    tasks: Sequence[str] = ()
    config_mode: str = "hydra"
    env_file: str | None = None
    cluster: str | None = None
    runtime: str | None = None
    gpus: int | str | None = None
    hold: str | None = None
    share_servers: bool = False
    only_shows: bool = False  # a dry run


class Composed(NamedTuple):
    """`servers` has each deployment by its path, interpolated a second time with `PORT` as its port."""

    root: Section
    servers: dict[tuple[str, ...], Section]


def compose(request: Request, report: Report) -> Composed:
    file = None
    if request.config is not None and not (file := read_document(request.config, report)):
        report.raise_if_any()
    origins = Origins(file, request.overrides, report)
    with _explained(request.config or "-o"):
        config = _load(request)
        OmegaConf.set_struct(config, False)
        origins.interpolated = {
            name.strip(".")
            for inside in re.findall(r"\$\{([^}]*)", str(OmegaConf.to_container(config)))
            for name in re.findall(r"[\w.-]+", inside)
        }
        if OmegaConf.select(config, "execution.type") == "lepton":
            origins.refuse(("execution", "type"), "lepton is not supported; use `local` or `slurm/default`")
            report.raise_if_any()
        _keep_tasks(config, request.tasks, origins)
        _drop_unneeded(config, has_profile=request.cluster is not None)
        _keep_secrets_out(config, report)
        _aim_auxiliary_commands(config)
        root = Section(_resolved(config, (), origins), (), origins)
        report.raise_if_any()
        paths = [
            ("deployment",),
            *(("auxiliary_deployments", name) for name in root.section("auxiliary_deployments")),
        ]
        return Composed(root, {path: _on_free_port(config, path, origins) for path in paths})


@contextmanager
def _explained(place: str) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):  # Hydra's notes on its own future versions
            yield
    except (hydra.errors.HydraException, OmegaConfBaseException, yaml.YAMLError, ValueError) as error:
        said = str(error).partition("Config search path")[0]
        said = f"{said}: {error.__cause__}" if error.__cause__ and str(error.__cause__) not in said else said
        said += "; save the file as UTF-8" * isinstance(error, UnicodeError)
        raise InputError([Problem(clip(" ".join(said.split()).lstrip(": "), 600), place)]) from None


def _select_not_null(key: str, default: str, *, _root_: DictConfig) -> Any:
    found = OmegaConf.select(_root_, key, throw_on_resolution_failure=False)
    return default if found is None else found


def _load(request: Request) -> DictConfig:
    if not OmegaConf.has_resolver("select_not_null"):
        OmegaConf.register_new_resolver("select_not_null", _select_not_null)
    if request.config_mode == "raw":
        if request.config is None or request.overrides:
            raise InputError("--config-mode raw needs --config, and takes no -o")
        with open(request.config, "rb") as file:
            config = OmegaConf.create(yaml.safe_load(file))
        if not isinstance(config, DictConfig):
            raise ValueError("expected a mapping with the keys execution, deployment and evaluation")
        return config
    groups = [folder / "configs" for folder in package.folders()]
    folder, name = os.path.split(os.path.abspath(request.config or groups[0] / "default.yaml"))
    if not name.endswith(".yaml"):
        raise ValueError("Hydra reads only files whose name ends in .yaml; rename it")
    search = ",".join(f"'file://{each}'" for each in groups)
    plain = [each for each in request.overrides if not _BY_TASK_NAME.fullmatch(each)]
    for each in filter(_DELETES_BY_NUMBER.fullmatch, plain):
        fix = "write ~evaluation.tasks.NAME, or choose tasks with -t"
        raise InputError([Problem(f"a task cannot be deleted by its number; {fix}", f"-o {clip(each, 200)}")])
    state = GlobalHydra.instance()
    callers, state.hydra = state.hydra, None  # a Python caller may be a Hydra program itself
    try:
        with hydra.initialize_config_dir(folder, version_base=None):
            config = hydra.compose(name, [*plain, f"hydra.searchpath=[{search}]"])
    finally:
        GlobalHydra.instance().hydra = callers
    for match in filter(None, map(_BY_TASK_NAME.fullmatch, request.overrides)):
        with _explained(f"-o {clip(match[0].partition('=')[0], 200)}"):
            _override_task(config, *match.groups())
    return config


def _task_names(config: DictConfig) -> list[str]:
    tasks = (
        OmegaConf.select(config, "evaluation.tasks") if OmegaConf.is_dict(config.get("evaluation")) else None
    )
    if not OmegaConf.is_list(tasks):
        return []
    return [str(task.get("name")) if OmegaConf.is_dict(task) else "" for task in tasks or ()]


def _override_task(config: DictConfig, prefix: str, path: str, text: str | None) -> None:
    """`evaluation.tasks.NAME.KEY=VALUE`, where NAME may leave out the harness."""
    names, parts = _task_names(config), path.split(".")
    length = 2 if ".".join(parts[:2]) in names else 1
    wanted = ".".join(parts[:length])
    found = [n for n, name in enumerate(names) if name == wanted]
    found = found or [n for n, name in enumerate(names) if name.endswith(f".{wanted}")]
    if not found:
        raise ValueError(unknown("task", wanted, names))
    if len(found) > 1:
        raise ValueError(f"several tasks have this name; give a number, as in evaluation.tasks.{found[0]}")
    key = ".".join(["evaluation.tasks", str(found[0]), *parts[length:]])
    if prefix == "~":
        around, _, last = key.rpartition(".")
        parent = OmegaConf.select(config, around)
        try:
            with open_dict(parent):
                del parent[int(last) if OmegaConf.is_list(parent) else last]
        except (LookupError, TypeError, AttributeError, OmegaConfBaseException):
            raise ValueError("there is no such key to delete") from None
        return
    value: Any = text
    with suppress(yaml.YAMLError):
        if text:  # not PyYAML's own loader, which reads 1e-5 as text
            value = cast(dict[str, Any], OmegaConf.to_container(OmegaConf.from_dotlist([f"v={text}"])))["v"]
    OmegaConf.update(config, key, value, force_add=bool(prefix))


def _keep_tasks(config: DictConfig, wanted: Sequence[str], origins: Origins) -> None:
    """Each of `wanted` is NAME, or NAME.NUMBER for one of several tasks with that name."""
    if not wanted:
        return
    spellings = [(name, f"{name}.{number}") for number, name in enumerate(_task_names(config))]
    known = dict.fromkeys(each for pair in spellings for each in pair)
    if problems := [Problem(unknown("task", each, known), "-t") for each in wanted if each not in known]:
        raise InputError(problems)
    kept = [number for number, pair in enumerate(spellings) if set(pair) & set(wanted)]
    origins.task_numbers = {str(new): str(old) for new, old in enumerate(kept)}
    config.evaluation.tasks = [config.evaluation.tasks[number] for number in kept]


def _drop_unneeded(config: DictConfig, *, has_profile: bool) -> None:
    """Replaces ??? with null in the keys that this run does not use, so that they need no value."""
    unneeded = ["execution.hostname", "execution.account", "execution.output_dir"] * has_profile
    if OmegaConf.select(config, "deployment.type", default="none") != "none":
        unneeded += ["target.api_endpoint.url", "target.api_endpoint.model_id"]
    if OmegaConf.select(config, "deployment.hf_model_handle"):
        unneeded.append("deployment.checkpoint_path")
    for around, _, key in (each.rpartition(".") for each in unneeded):
        parent = OmegaConf.select(config, around)
        if OmegaConf.is_dict(parent) and OmegaConf.is_missing(parent, key):
            parent[key] = None
    if OmegaConf.is_dict(execution := config.get("execution")):
        try:
            execution.get("username")
        except OmegaConfBaseException:  # the default is $USER, and without it ssh has its own
            execution.username = None


def _keep_secrets_out(config: Any, report: Report, is_variables: bool = False) -> None:
    """Before Hydra copies them into other values. `lit:${oc.env:NAME}` becomes `host:NAME`."""
    raw: Any = OmegaConf.to_container(config)
    for key, value in raw.items() if isinstance(raw, dict) else enumerate(raw):
        if isinstance(value, dict | list):
            _keep_secrets_out(config[key], report, key == "env_vars")
        elif isinstance(value, str):
            match = _FROM_SHELL.fullmatch(value) if is_variables else None
            if match and (not match[2] or match[1] in os.environ):
                config[key] = f"host:{match[1]}"
            elif (hidden := hide_in_text(value, str(key), report)) != value:
                config[key] = hidden


def _aim_auxiliary_commands(config: DictConfig) -> None:
    """A packaged command names `deployment.*`, so a judge built from it would serve the model under test."""
    servers = config.get("auxiliary_deployments")
    raw: Any = OmegaConf.to_container(servers) if OmegaConf.is_dict(servers) else {}
    packaged = package.packaged_commands() if raw else set()
    for name, server in raw.items():
        for key in ("command", "base_command") if isinstance(server, dict) else ():
            if isinstance(server.get(key), str) and server[key] in packaged:
                own = f"auxiliary_deployments.{name}."
                servers[name][key] = re.sub(r"(?<=[{:])deployment\.", own, server[key])


def _resolved(config: Any, path: tuple[str, ...], origins: Origins) -> Any:
    """Reports every value that is missing or cannot be interpolated, not only the first."""
    if not isinstance(config, DictConfig | ListConfig):
        return config
    values: dict[Any, Any] = {}
    secondary = []
    for key in list(config) if isinstance(config, DictConfig) else range(len(config)):
        at = (*path, str(key))
        if OmegaConf.is_missing(config, key):
            origins.refuse(at, f"??? must be filled in; pass -o {'.'.join(at)}=VALUE")
            continue
        try:
            values[key] = _resolved(config[key], at, origins)
        except InterpolationToMissingValueError:
            secondary.append(at)
        except OmegaConfBaseException as error:
            origins.refuse(at, str(error).partition("\n")[0])
    for at in () if origins.report.problems else secondary:
        origins.refuse(at, "it uses a value that is ???")
    return values if isinstance(config, DictConfig) else list(values.values())


def _on_free_port(config: DictConfig, path: tuple[str, ...], origins: Origins) -> Section:
    server: Any = config
    for key in path:
        server = server.get(key)
    if not isinstance(server, DictConfig):
        return Section({}, path, origins)
    port, server.port = server.get("port"), PORT
    values = _resolved(server, path, origins)
    server.port = port
    return Section(values | {"port": port}, path, origins)
