"""Cluster profiles: where they are found, `extends`, and their keys."""

import os
import re
from contextlib import suppress
from typing import Any, NamedTuple

from launcher.config.fields.keys import SLURM_KEYS, TASK_KEYS
from launcher.config.fields.kinds import (
    ANY_TEXT,
    LINE,
    PORT,
    POSITIVE,
    TEXT,
    TEXT_MAP,
    TIME,
    Key,
    Kind,
    Table,
    any_of,
    choice,
    mapping,
    read_key,
    some,
)
from launcher.config.fields.reader import Reader
from launcher.config.fields.values import MEMORY, read_plain_words
from launcher.config.mistakes import Report, unknown
from launcher.config.syntax.nodes import Node, Source, guess_scalar
from launcher.config.syntax.secrets import Hider
from launcher.config.syntax.yaml_reader import read_document
from launcher.errors import InputError, Mistake, clip, quoted
from launcher.model.pipeline import Cluster

BUILT_IN = ("local", "slurm")
_SSH_FLAGS = {"-J": "ProxyJump", "-i": "IdentityFile", "-p": "Port", "-l": "User"}


def check_ssh_word(text: str) -> str:
    if not re.fullmatch(r"[^\s-]\S*", text):
        raise Mistake(f"{quoted(text)} is not a valid host or user name; put options in ssh_options")
    return text


def _read_ssh_word(reader: Reader, node: Node) -> str:
    return check_ssh_word(reader.line(node))


def _read_ssh_options(reader: Reader, node: Node) -> tuple[str, ...]:
    if isinstance(node.value, dict):
        words = [f"{key}={reader.line(child)}" for key, child in node.value.items()]
    else:

        def read_item(item: Node) -> list[str]:
            text = reader.line(item)
            return read_plain_words(reader, item) if text.startswith("-") else [text]

        words = [word for item in reader.each("ssh_options", node, read_item) for word in item]
    options = []
    remaining = iter(words)
    for word in remaining:
        if word[:2] == "-o":
            word = word[2:] or next(remaining, "")
        elif word[:2] in _SSH_FLAGS:
            word = f"{_SSH_FLAGS[word[:2]]}={word[2:] or next(remaining, '')}"
        if not (match := re.fullmatch(r"([A-Za-z][A-Za-z0-9]*)[= ] *(\S.*)", word)):
            raise Mistake(f"{quoted(word)} is not an ssh option; write Key=value, as for ssh -o")
        options.append(f"{match[1]}={match[2]}")
    return tuple(options)


def _read_untyped(reader: Reader, key: str, node: Node) -> Any:
    if isinstance(node.value, dict):
        return {name: _read_untyped(reader, name, child) for name, child in node.value.items()}
    if isinstance(node.value, list):
        return [_read_untyped(reader, "executor", child) for child in node.value]
    text = reader.attempt(key, node, reader.text)
    return guess_scalar(text or "") if node.plain else text


def _read_executor(reader: Reader, node: Node) -> Any:
    fields = node.holding(reader.mapping(node))
    return _read_untyped(reader, "executor", Hider(reader.report, [fields]).hide(fields))


def _tunnel_keys(executor: dict[str, Any]) -> dict[str, Any]:
    """A nemo-run tunnel names the login node and the job_dir. The nemo backend checks its fields."""
    tunnel = executor.get("tunnel")
    kinds = {"host": str, "user": str, "port": int, "identity": str, "job_dir": str}
    entries = tunnel.items() if isinstance(tunnel, dict) else ()
    return {key: value for key, value in entries if value and type(value) is kinds.get(key)}


_SSH_OPTIONS = Kind(_read_ssh_options, any_of(some(ANY_TEXT), mapping(ANY_TEXT)))
_HOME_PATH = Kind(lambda reader, node: os.path.expanduser(reader.line(node)))
_FOR_EVERY_TASK = "Defaults for every task on this cluster. The pipeline file overrides them"

PROFILE_KEYS: Table = {
    "extends": Key(TEXT, "Another profile to inherit keys from", "local", None),
    "backend": Key(
        choice("local", "slurm", "nemo"),
        "`local`, `slurm` or `nemo`. Default: `slurm` with `host`, `nemo` with `executor`, else `local`",
        "slurm",
    ),
    "host": Key(
        Kind(_read_ssh_word),
        "The login node to reach with ssh. Your ssh config applies. Default: this machine",
        "login.example.org",
    ),
    "user": Key(Kind(_read_ssh_word), "The user on the login node", "me"),
    "port": Key(PORT, "The login node's ssh port", "2222"),
    "identity": Key(_HOME_PATH, "The private key for ssh", "~/.ssh/cluster"),
    "ssh_options": Key(
        _SSH_OPTIONS, "More ssh options, each as `Key=value`, as for `ssh -o`", "[ProxyJump=bastion]"
    ),
    "job_dir": Key(LINE, "Where runs are kept, on a file system that the nodes share", "/lustre/me/runs"),
    "runtime": Key(
        LINE, "`host`, `docker`, `podman`, `enroot`, `pyxis` or `apptainer`. Default: detected", "pyxis"
    ),
    "python": Key(
        LINE,
        "The Python for the launcher's own code on Slurm's nodes. Default: `python3`",
        "/usr/bin/python3.11",
    ),
    "cpu_partition": Key(
        LINE,
        "The partition for tasks that request no GPUs (nor do their services) and set no partition",
        "cpu",
    ),
    "prepare_on": Key(
        LINE,
        "If compute nodes are offline, where to download images and packages: `login` or a partition",
        "login",
    ),
    "prepare_account": Key(
        LINE, "The account for preparation jobs, which download images and packages", "my-team"
    ),
    "prepare_qos": Key(LINE, "The QOS for preparation jobs", "cpu"),
    "prepare_time": Key(TIME, "The time limit for preparation jobs", "3h"),
    "prepare_cpus": Key(POSITIVE, "The number of CPUs for preparation jobs", "16"),
    "prepare_mem": Key(MEMORY, "The memory for preparation jobs", "64G"),
    "slurm_cluster": Key(
        LINE, "The value of Slurm's `--clusters`, on sites that need it. Implies `backend: slurm`", "gpu"
    ),
    "gpu_option": Key(
        choice("gpus-per-node", "gres", "none"),
        "The sbatch option that requests GPUs: `gpus-per-node` (the default), `gres`, or `none` for neither",
        "gres",
    ),
    "executor": Key(
        Kind(_read_executor, mapping({})),
        "For `backend: nemo`: the nemo-run executor's class (`_target_`) and its fields",
        "{_target_: nemo_run.LocalExecutor}",
    ),
    "slurm_config": TASK_KEYS["slurm_config"]._replace(help=_FOR_EVERY_TASK, field=None),
    "environment": TASK_KEYS["environment"]._replace(help=_FOR_EVERY_TASK, field=None),
    "global_vars": Key(
        TEXT_MAP,
        "Values for global variables that the pipeline does not declare, or sets to `???`",
        "{data: /lustre/data}",
        None,
    ),
}


class Profile(NamedTuple):
    """`task_keys` holds the `slurm_config` and `environment` of each link of `extends`, weakest first."""

    cluster: Cluster
    task_keys: tuple[Node, ...] = ()
    places: dict[str, Node] = {}  # noqa: RUF012
    global_vars: dict[str, Node] = {}  # noqa: RUF012


def find_cluster(name: str | None) -> Cluster:
    """The profile of that name; with None, the `default` one, or else `local`."""
    report = Report()
    profile = Profiles(report).find(name)
    report.raise_if_any()
    return profile.cluster


def all_clusters() -> list[Cluster]:
    report = Report()
    profiles = Profiles(report)
    clusters = [profiles.find(name).cluster for name in profiles.names]
    report.raise_if_any()
    return clusters


def variables_of_any_profile() -> dict[str, Node]:
    """The default profile's win. Mistakes in profiles are reported when one is used."""
    found: dict[str, Node] = {}
    with suppress(InputError):
        profiles = Profiles(Report())
        for name in (*profiles.names, None):
            found |= profiles.find(name).global_vars
    return found


def settle_job_dir(job_dir: str | None, host: str | None) -> str | None:
    """A path on another machine is for that machine to resolve."""
    return os.path.abspath(os.path.expanduser(job_dir)) if job_dir and not host else job_dir


class Profiles:
    """Every profile file. Where two define a name, the one that is looked at first wins."""

    def __init__(self, report: Report, given: dict[str, Node] | None = None) -> None:
        """With `given` profiles, no file is read."""
        self.report = report
        self.reader = Reader(report)
        self.nodes = given or {}
        self.default: Node | None = None
        self.complete = True
        if given:
            return
        named = os.environ.get("LAUNCHER_CLUSTERS")
        if named:
            self._read_file(os.path.expanduser(named), may_set_default=True)
        for path in ("clusters.yaml", os.path.expanduser("~/.config/launcher/clusters.yaml")):
            if os.path.exists(path):
                self._read_file(path, may_set_default=not named)

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys([*BUILT_IN, *self.nodes]))

    def _read_file(self, path: str, *, may_set_default: bool) -> None:
        mistakes = len(self.report.problems)
        if root := read_document(path, self.report):
            for key, node in self.reader.entries("profiles", root).items():
                if key == "clusters":
                    self.nodes = self.reader.entries(key, node) | self.nodes
                elif key == "default":
                    self.default = self.default or (node if may_set_default and not node.is_empty else None)
                elif not key.startswith(("x-", ".")):
                    hint = " (profiles go under `clusters:`)" if isinstance(node.value, dict) else ""
                    self.report.add(node, unknown("top-level key", key, ["default", "clusters"]) + hint)
        self.complete &= len(self.report.problems) == mistakes

    def find(self, name: str | None) -> Profile:
        at = Node("", Source(f"--cluster {clip(name or '')}", layer="flag"))
        if name is None and self.default:
            at, name = self.default, self.reader.attempt("default", self.default, self.reader.text)
        name = "local" if name is None else name
        chain = self._chain(name, at)
        values: dict[str, Any] = {}
        places: dict[str, Node] = {}
        task_keys = []
        variables: dict[str, Node] = {}
        for link in reversed(chain):
            if link in BUILT_IN and "backend" not in values:
                values["backend"] = link
            if link in self.nodes:
                task_keys.append(self._read_profile(self.nodes[link], values, places, variables))
        if values.get("host") or values.get("slurm_cluster"):
            values.setdefault("backend", "slurm")
        values.setdefault("backend", "nemo" if values.get("executor") else "local")
        if values["backend"] == "nemo":
            values = _tunnel_keys(values.get("executor") or {}) | {k: v for k, v in values.items() if v}
        values["job_dir"] = settle_job_dir(values.get("job_dir"), values.get("host"))
        cluster = Cluster(name=name, **{key: value for key, value in values.items() if value is not None})
        self._check(cluster, places)
        return Profile(cluster, tuple(task_keys), places, variables)

    def _chain(self, name: str, at: Node) -> list[str]:
        """The profile, the one that it extends, and so on."""
        chain: dict[str, None] = {}
        link: str | None = name
        while link is not None:
            if link in chain:
                circle = " -> ".join(map(clip, [*chain, link]))
                self.report.add(at, f"profiles extend each other in a circle ({circle}); break it")
                break
            if link not in self.nodes and link not in BUILT_IN:
                if self.complete:
                    self.report.add(at, unknown("cluster", link, self.names))
                break
            chain[link] = None
            keys = self.nodes[link].entries() if link in self.nodes else {}
            if "extends" not in keys or keys["extends"].is_empty:
                break
            at = keys["extends"]
            link = self.reader.attempt("extends", at, self.reader.text)
        return list(chain)

    def _read_profile(
        self, node: Node, values: dict[str, Any], places: dict[str, Node], variables: dict[str, Node]
    ) -> Node:
        task_keys = {}
        for key, child in self.reader.entries("profile", node).items():
            if key in ("slurm_config", "environment"):
                task_keys[key] = child
            elif key == "global_vars":
                variables |= self.reader.entries(key, child)
            elif key not in PROFILE_KEYS:
                moved = f"{key} belongs under slurm_config; move it there"
                self.report.add(
                    child, moved if key in SLURM_KEYS else unknown("profile key", key, PROFILE_KEYS)
                )
            elif PROFILE_KEYS[key].field is not None:
                value = read_key(self.reader, PROFILE_KEYS, key, child)
                values[key] = (
                    values[key] | value if key == "executor" and values.get(key) and value else value
                )
                places[key] = child
        return node.holding(task_keys)

    def _check(self, cluster: Cluster, places: dict[str, Node]) -> None:
        if cluster.host and "host" in places and cluster.backend != "slurm" and not self.report.problems:
            self.report.add(
                places["host"], f"the {cluster.backend} backend cannot use host; set `backend: slurm`"
            )
        if cluster.slurm_cluster and cluster.backend != "slurm":
            self.report.add(places["slurm_cluster"], "slurm_cluster needs `backend: slurm`")
        elif cluster.slurm_cluster == "all" or "," in (cluster.slurm_cluster or ""):
            self.report.add(
                places["slurm_cluster"], "name one cluster, since jobs cannot depend on jobs of another"
            )
        if cluster.backend == "nemo" and not (cluster.executor or {}).get("_target_"):
            at = places.get("executor") or places["backend"]
            self.report.add(at, "the nemo backend needs `executor: {_target_: nemo_run.<Executor>, ...}`")
