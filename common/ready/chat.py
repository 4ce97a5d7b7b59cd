"""A smoke test of an OpenAI-compatible chat endpoint."""

from dataclasses import dataclass, field
from typing import Literal

from common.ready.fields import (
    check_count,
    check_endpoint,
    expanding,
    key_environment,
    literal_options,
    one_cpu_process,
    require,
)
from launcher import SandboxTask, TypedTask


@dataclass
class ChatSmoke(TypedTask):
    url: str
    model: str
    api_key_env: str
    prompts: list[str] = field(default_factory=lambda: ["Reply with one short sentence: what is a cat?"])
    max_tokens: int | str = 256
    max_tokens_field: Literal["max_tokens", "max_completion_tokens"] = "max_tokens"
    timeout: float = 120
    retries: int = 3
    max_wait: float = 60

    def build(self) -> SandboxTask:
        check_endpoint(self.url)
        require(self.model.strip(), "model", "is empty; give the id that the endpoint knows the model by")
        require(self.prompts and all(self.prompts), "prompts", "needs at least one prompt, and no empty one")
        check_count("max_tokens", self.max_tokens, 1)
        check_count("retries", self.retries, 0)
        require(0 < self.timeout <= 86400, "timeout", "must be seconds above 0, and at most a day")
        require(0 <= self.max_wait <= 86400, "max_wait", "must be seconds from 0 up to a day")
        options = literal_options(
            model=self.model,
            key_name=self.api_key_env,
            prompt=self.prompts,
            max_tokens=self.max_tokens,
            max_tokens_field=self.max_tokens_field,
            timeout=self.timeout,
            retries=self.retries,
            max_wait=self.max_wait,
        )
        return SandboxTask(
            script="common/scripts/chat_smoke.py",
            args=[*expanding(literal_options(url=self.url)), options],
            environment=key_environment(self.api_key_env, "CHAT_SMOKE_KEY"),
            slurm_config=one_cpu_process(),
        )
