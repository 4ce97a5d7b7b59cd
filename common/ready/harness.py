"""lm-evaluation-harness against a service or a hosted endpoint."""

import json
from dataclasses import dataclass, field
from typing import Any

from common.ready.fields import (
    check_count,
    check_endpoint,
    expanding,
    is_swept,
    key_environment,
    literal_options,
    one_cpu_process,
    require,
)
from launcher import SandboxTask, TypedTask

_OWN_MODEL_ARGS = {"base_url": "url", "model": "model", "api_key": "api_key_env", "auth_token": "api_key_env"}


@dataclass
class LmEval(TypedTask):
    url: str
    model: str
    tasks: list[str]
    api_key_env: str = ""
    min_accuracy: float | None = None
    metric: str = "acc"
    include_path: str | None = None
    num_fewshot: int | str | None = None
    limit: int | str | None = None
    model_args: dict[str, Any] = field(default_factory=dict)
    extra_args: list[str] = field(default_factory=list)
    max_empty_share: float = 0.05
    reasoning: bool = False

    def build(self) -> SandboxTask:
        self._check()
        options = literal_options(
            model=self.model,
            api="reasoning" if self.reasoning else "chat" if self._is_chat else "completions",
            max_empty_share=self.max_empty_share,
            task=self.tasks,
            model_args=json.dumps(self.model_args),
        )
        passed_on = literal_options(
            extra=[
                f"--{name}={value}"
                for name in ("include_path", "num_fewshot", "limit")
                if (value := getattr(self, name)) is not None
            ]
            + self.extra_args
        )
        bounded = self.tasks if self.min_accuracy is not None else []
        return SandboxTask(
            script="common/scripts/run_lm_eval.py",
            args=[options, *expanding([*literal_options(url=self.url), *passed_on])],
            # Scoring by likelihood needs the model's tokenizer on this side.
            reqs=["lm_eval[api]==0.4.13", *([] if self._is_chat else ["transformers==5.27.1"])],
            environment=key_environment(self.api_key_env, "OPENAI_API_KEY"),
            slurm_config=one_cpu_process(),
            gates=[{"metric": [task, self.metric], "min": self.min_accuracy} for task in bounded] or None,
        )

    @property
    def _path(self) -> str:
        return self.url.partition("?")[0].rstrip("/")

    @property
    def _is_chat(self) -> bool:
        return self._path.endswith("/chat/completions")

    def _check(self) -> None:
        check_endpoint(self.url)
        require(self._path.endswith("/completions"), "url", "must end in /chat/completions or /completions")
        require(self.model.strip(), "model", "is empty; give the id that the endpoint knows the model by")
        require(self.tasks and all(self.tasks), "tasks", "needs at least one of lm-eval's task names")
        require(0 <= self.max_empty_share <= 1, "max_empty_share", "must be from 0 to 1; 0.05 is 5%")
        require(
            self._is_chat or not self.reasoning, "reasoning", "needs a url that ends in /chat/completions"
        )
        check_count("num_fewshot", self.num_fewshot, 0)
        check_count("limit", self.limit, 1)
        for name, own_field in _OWN_MODEL_ARGS.items():
            require(name not in self.model_args, f"model_args.{name}", f"cannot be set; use {own_field}")
        if self.min_accuracy is None:
            require(self.metric == "acc", "metric", "has no effect without min_accuracy; set that too")
            return
        require(self.min_accuracy >= 0, "min_accuracy", "must not be below 0; 0.5 means 50%")
        require("_stderr" not in self.metric, "metric", "is a standard error; name a score, such as acc")
        require(
            not any(is_swept(task) or set(task) & set("*?,") for task in self.tasks),
            "min_accuracy",
            "needs each task listed by name in config.tasks, with no pattern, comma or <<sweep.x>>",
        )
