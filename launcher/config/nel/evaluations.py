"""Each entry of `evaluation.tasks`, as a task that runs `common.ready.NemoEvaluator`."""

import os
import re
import shlex
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

from launcher.config.mistakes import nearest
from launcher.config.nel import package
from launcher.config.nel.execution import Execution, environment_of, mounts_in
from launcher.config.nel.package import Benchmark
from launcher.config.nel.sections import Section
from launcher.config.nel.servers import Server
from launcher.config.syntax.nodes import Placed
from launcher.errors import quoted

_SHARED_KEYS = ("nemo_evaluator_config", "config", "env_vars", "pre_cmd", "post_cmd")
_TASK_KEYS = ("name", "container", "endpoint_type", "dataset_dir", "dataset_mount_path", *_SHARED_KEYS)
_REFUSED = {"overrides": "write these values under nemo_evaluator_config, nested"}
_TELEMETRY = tuple(f"NEMO_EVALUATOR_TELEMETRY_{name}" for name in ("LEVEL", "ENDPOINT", "SESSION_ID"))
_TRUST = "NEMO_EVALUATOR_TRUST_UNLISTED_TASKS"


class Evaluation(NamedTuple):
    benchmark: Benchmark
    task: Placed


def evaluations_of(root: Section, execution: Execution, servers: list[Server]) -> dict[str, Evaluation]:
    shared = root.section("evaluation")
    shared.only(("tasks", *_SHARED_KEYS), _REFUSED)
    entries = shared.sections("tasks")
    if not entries:
        shared.refuse("tasks", "lists nothing; add a benchmark, as in `tasks: [{name: gsm8k}]`")
    builder = _Builder(root, execution, servers)
    names = [re.sub(r"[^A-Za-z0-9_-]", "_", entry.required("name"))[:100] for entry in entries]
    uses = Counter(names)
    found: dict[str, Evaluation] = {}
    for number, (name, entry) in enumerate(zip(names, entries, strict=True)):
        entry.only(_TASK_KEYS, _REFUSED)
        if not name or not (benchmark := _look_up(entry, execution)):
            continue
        before = list(found)[-1:] if execution.is_sequential else []
        order = {"needs": before} | ({"when": "always"} if before else {})
        name = f"{name}-{number}" if uses[name] > 1 else name
        while name in found or (
            execution.request.share_servers and any(name == each.name for each in servers)
        ):
            name += "_"
        found[name] = Evaluation(benchmark, entry.placed("name", order | builder.task(entry, benchmark)))
    return found


def _look_up(entry: Section, execution: Execution) -> Benchmark | None:
    """A benchmark that is not in the table keeps the name HARNESS.TASK, so that the evaluator finds it."""
    query = entry.text("name")
    table, images = package.benchmarks()
    harness, _, name = query.rpartition(".")
    matches = [each for each in table if each.name == name and harness in ("", each.harness)]
    image = entry.text("container")
    if len(matches) > 1 and image:
        matches = [each for each in matches if each.image.rpartition(":")[0] in image]
    if "." in harness:
        entry.refuse("name", f"{quoted(query)} has more than one dot; write TASK or HARNESS.TASK")
        return None
    if len(matches) > 1:
        choices = " or ".join(f"{each.harness}.{name}" for each in matches)
        entry.refuse("name", f"several harnesses have {quoted(name)}; write {choices}")
        return None
    if not matches and not image:
        close = nearest(query, (f"{each.harness}.{each.name}" if harness else each.name for each in table))
        message = f"{quoted(query)} is not a known benchmark" + (f" (did you mean {close}?)" if close else "")
        if harness not in images:
            entry.refuse("name", f"{message}; for one of your own, give its `container`")
            return None
        if os.environ.get(_TRUST) != "1":
            say = entry.warn if execution.request.only_shows else entry.refuse
            say("name", f"{message}; if the image of {harness} has it, export {_TRUST}=1")
    known = matches[0] if matches else Benchmark(harness, query, images.get(harness, ""), "chat")
    return known._replace(
        image=image or known.image, endpoint_type=entry.text("endpoint_type", known.endpoint_type)
    )


def _evaluator_config(level: Section) -> dict[Any, Any]:
    """`config` is the key's older name."""
    if level.has("config") and level.has("nemo_evaluator_config"):
        level.warn("config", "has no effect beside nemo_evaluator_config; move its values there")
    return level.mapping("nemo_evaluator_config") or level.mapping("config")


def _merged(weaker: Any, stronger: Any) -> Any:
    if not (isinstance(weaker, dict) and isinstance(stronger, dict)):
        return stronger
    return weaker | {key: _merged(weaker.get(key), value) for key, value in stronger.items()}


def _with_texts(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: _with_texts(child, change) for key, child in value.items()}
    if isinstance(value, list):
        return [_with_texts(child, change) for child in value]
    return change(value) if isinstance(value, str) else value


class _Builder:
    def __init__(self, root: Section, execution: Execution, servers: list[Server]) -> None:
        self.root, self.execution, self.servers = root, execution, servers
        self.shared = root.section("evaluation")
        self.model = next((each for each in servers if not each.prefix), None)
        self.auxiliary = [each for each in servers if each.prefix]
        target = root.section("target")
        target.only(("api_endpoint",))
        self.endpoint = target.section("api_endpoint")
        advice = "move it to evaluation.nemo_evaluator_config.target.api_endpoint"
        moved = dict.fromkeys(("adapter_config", "type", "stream"), advice)
        self.endpoint.only(("url", "model_id", "api_key_name"), moved | {"api_key": "use api_key_name"})
        for key in filter(self.endpoint.has, ("url", "model_id")) if self.model else ():
            self.endpoint.refuse(key, "the deployment sets this value; remove it, or use `deployment: none`")
        self.gpus = self._evaluator_gpus()

    def _evaluator_gpus(self) -> Any:
        keys = self.execution.keys
        visible = keys.data.get("evaluation_gpu_visible")
        if visible and (self.servers or visible not in (True, "all")):
            message = "the evaluator cannot share a server's GPUs, or pick GPUs by number; remove this key"
            keys.refuse("evaluation_gpu_visible", message)
        for key in () if self.model else ("num_nodes", "num_instances"):
            if keys.count(key) > 1:
                keys.refuse(key, "without a deployment there is only the evaluator, on one node; set it to 1")
        if keys.count("ntasks_per_node") > 1:
            keys.warn(
                "ntasks_per_node", "has no effect: execution.deployment.n_tasks counts the server's ranks"
            )
        if self.servers:
            return 0
        # With no server the job still asks for them, since a GPU partition may refuse one that does not.
        return self.execution.gpus if self.execution.request.gpus is None else self.execution.request.gpus

    def task(self, entry: Section, benchmark: Benchmark) -> dict[str, Any]:
        mounts = mounts_in(self.execution.mounts.section("evaluation"))
        environment = {
            name: entry.placed("name", f"lit:{os.environ[name]}")
            for name in _TELEMETRY
            if os.environ.get(name)
        }
        environment |= environment_of(self.root, self.shared, entry)
        if key := self.endpoint.text("api_key_name"):
            if re.fullmatch(r"[A-Za-z_]\w*", key, re.ASCII):
                environment.setdefault(key, self.endpoint.placed("api_key_name", f"host:{key}"))
            else:  # it may be the key itself, so it is not shown
                self.endpoint.refuse(
                    "api_key_name", "give the name of the variable that holds the key, or null"
                )
        if entry.has("dataset_dir"):
            inside = entry.text("dataset_mount_path", "/datasets")
            mounts.append(entry.placed("dataset_dir", f"{entry.text('dataset_dir')}:{inside}"))
            environment["NEMO_EVALUATOR_DATASET_DIR"] = entry.placed("dataset_dir", f"lit:{inside}")
        # Without a container, no mount makes the folder that stands for /results.
        setup = [] if self.execution.has_containers else ['mkdir -p "$SANDBOX_OUTPUT/artifacts"']
        for server in self.auxiliary:
            served = f"lit:{server.keys.text('served_model_name')}"
            environment[f"{server.prefix}_MODEL_ID"] = server.keys.placed("served_model_name", served)
            for kind, url in server.endpoints().items():
                path = shlex.quote(url.removeprefix(server.url))
                setup.append(
                    f'export {shlex.quote(f"{server.prefix}_{kind.upper()}_URL")}="{server.url}"{path}'
                )
        before, after = (
            self._aimed(entry.text(key) or self.shared.text(key)) for key in ("pre_cmd", "post_cmd")
        )
        config = {
            "run_config": entry.placed("nemo_evaluator_config", self._run_config(entry, benchmark)),
            "pre_cmd": "\n".join(filter(None, [*setup, before])),
            "post_cmd": after,
        }
        task = {
            "_target_": "common.ready.NemoEvaluator",
            "config": {key: value for key, value in config.items() if value},
            **self.execution.sandbox(entry.placed("container", benchmark.image), mounts, environment),
        }
        task["slurm_config"] |= self.execution.job()
        if self.gpus is not None or self.execution.is_for_slurm:
            task["slurm_config"]["gpus_per_node"] = self.gpus
        if continuations := self.execution.continuations():
            task["continuations"] = continuations
        if self.servers and self.execution.request.share_servers:
            task["uses"] = [server.name for server in self.servers]
        elif self.servers:
            task["services"] = {server.name: server.service for server in self.servers}
        return task

    def _run_config(self, entry: Section, benchmark: Benchmark) -> dict[str, Any]:
        key = "nemo_evaluator_config"
        given = _merged(_evaluator_config(self.shared), _evaluator_config(entry))
        own = Section(given, (*entry.path, key), entry.origins).section("target").section("api_endpoint")
        kind = benchmark.endpoint_type
        endpoint = {"type": kind}
        if self.model:
            urls = self.model.endpoints()
            if kind not in urls and not own.has("url"):
                self.model.keys.section("endpoints").refuse(
                    kind, f"is missing, and {benchmark.name} needs it"
                )
            endpoint |= {"url": urls.get(kind, ""), "model_id": self.model.keys.text("served_model_name")}
        else:
            endpoint |= {each: own.text(each) or self.endpoint.required(each) for each in ("url", "model_id")}
        if self.endpoint.has("api_key_name"):
            endpoint["api_key_name"] = self.endpoint.text("api_key_name")
        filled = _merged({"config": {"type": benchmark.name}, "target": {"api_endpoint": endpoint}}, given)
        return dict(_with_texts(filled, lambda text: self._aimed(self._with_references(text))))

    def _with_references(self, text: str) -> str:
        """Fills in `auxiliary_deployments.judge.chat_url` and the like."""
        for server in self.auxiliary:
            start = f"auxiliary_deployments.{server.name}"
            text = text.replace(f"{start}.model_id", server.keys.text("served_model_name"))
            for kind, url in server.endpoints().items():
                text = text.replace(f"{start}.{kind}_url", url)
                text = text.replace(f"${{{server.prefix}_{kind.upper()}_URL}}", url)
        if stray := re.fullmatch(r"auxiliary_deployments\.[\w-]+\.(\w+_url|model_id)", text):
            message = f"{stray[0]} names no endpoint of a deployment; add it under auxiliary_deployments"
            self.shared.refuse("nemo_evaluator_config", message)
        return text

    def _aimed(self, text: str) -> str:
        """A URL with the model's configured port is pointed at the port that the server really gets."""
        if self.model:
            proxy = self.execution.keys.section("proxy").section("config").count("haproxy_port", 5009)
            ports = f"{self.model.keys.count('port', 8000)}|{proxy}"
            text = re.sub(rf"http://(127\.0\.0\.1|localhost|0\.0\.0\.0):({ports})\b", self.model.url, text)
        if not self.execution.has_containers:
            text = re.sub(r"(?<![\w./}-])/results(?![\w.-])", "${SANDBOX_OUTPUT}/artifacts", text)
        return text
