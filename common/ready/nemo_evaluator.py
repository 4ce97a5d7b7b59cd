"""One benchmark of NeMo Evaluator, against a service or a hosted endpoint."""

import copy
import json
import re
from dataclasses import dataclass, field
from typing import Any

from common.ready.fields import (
    check_endpoint,
    key_environment,
    literal_options,
    one_cpu_process,
    require,
    sweep_as_variables,
)
from launcher import SandboxTask, TypedTask

_SHORTCUTS = {
    "benchmark": "config.type",
    "url": "target.api_endpoint.url",
    "model": "target.api_endpoint.model_id",
    "api_key_env": "target.api_endpoint.api_key_name",
}
_ENDPOINT_TYPES = {"/chat/completions": "chat", "/completions": "completions", "/embeddings": "embedding"}
_SERVICE_URL = re.compile(r"\$\{?(SANDBOX_SERVICE_\w+_URL)\b", re.ASCII)


@dataclass
class NemoEvaluator(TypedTask):
    benchmark: str = ""
    url: str = ""
    model: str = ""
    api_key_env: str = ""
    run_config: dict[str, Any] = field(default_factory=dict)
    pre_cmd: str = ""
    post_cmd: str = ""

    def build(self) -> SandboxTask:
        key = key_environment(self.api_key_env, self.api_key_env) if self.api_key_env else {}
        # A sweep's value is put in on the node: pasted into the JSON here, a quote in it would break that.
        text = sweep_as_variables(json.dumps(self._whole_config(), ensure_ascii=False))
        # As variables in `args`, so that the launcher refuses the URL of a service that the task lacks.
        services = [f"--service=${name}" for name in dict.fromkeys(_SERVICE_URL.findall(text))]
        return SandboxTask(
            script="common/scripts/run_nemo_evaluator.sh",
            args=[literal_options(pre_cmd=self.pre_cmd, post_cmd=self.post_cmd, run_config=text), *services],
            environment={"NEMO_EVALUATOR_TELEMETRY_LEVEL": "0", **key},
            slurm_config=one_cpu_process(),
        )

    def _whole_config(self) -> dict[str, Any]:
        config = copy.deepcopy(self.run_config)
        for name, path in _SHORTCUTS.items():
            section, _, key = path.rpartition(".")
            if value := getattr(self, name):
                found = _section(config, section)
                require(found.get(key) is None, name, f"and run_config.{path} are both set; keep one")
                found[key] = value
        benchmark = _section(config, "config").get("type")
        require(benchmark, "benchmark", "is missing; `nemo-evaluator ls` in the image lists the names")
        endpoint = _section(config, "target.api_endpoint")
        url = str(endpoint.get("url") or "")
        check_endpoint(url, needs_path=not endpoint.get("type"))
        path = url.partition("?")[0].rstrip("/")
        for ending, kind in _ENDPOINT_TYPES.items():
            if path.endswith(ending) and not endpoint.get("type"):
                endpoint["type"] = kind
        return config


def _section(config: dict[str, Any], path: str) -> dict[str, Any]:
    for key in path.split("."):
        if config.get(key) is None:
            config[key] = {}
        config = config[key]
        require(isinstance(config, dict), f"run_config.{path}", "must be a mapping")
    return config
