"""lm-eval's own command, with one change that it has no option for.

adapt_lm_eval.py whole-prompts|reasoning LM_EVAL_ARGUMENT...
"""

import sys
from pathlib import Path
from typing import Any

from lm_eval.__main__ import cli_evaluate
from lm_eval.models.openai_completions import LocalChatCompletion, LocalCompletionsAPI

# Thinking counts against the limit, so a task's own, often 256 tokens, would end before the answer begins.
LEAST_REASONING_TOKENS = 16384


def send_whole_prompts() -> None:
    """lm-eval cuts prompts to max_length. Lift that, except where it is the window of a perplexity task."""

    def unlimited(method: Any) -> Any:
        def call(model: Any, *arguments: Any, **options: Any) -> Any:
            usual, model.max_length = model.max_length, sys.maxsize
            try:
                return method(model, *arguments, **options)
            finally:
                model.max_length = usual

        return call

    for name in ("generate_until", "loglikelihood"):
        setattr(LocalCompletionsAPI, name, unlimited(getattr(LocalCompletionsAPI, name)))


def suit_reasoning_models() -> None:
    """Hosted ones refuse max_tokens, stop and temperature. lm-eval's OpenAI class guesses by the name."""
    usual = LocalChatCompletion._create_payload

    def create_payload(*arguments: Any, **options: Any) -> Any:
        payload = usual(*arguments, **options)
        payload.setdefault("max_completion_tokens", max(payload.pop("max_tokens"), LEAST_REASONING_TOKENS))
        del payload["stop"], payload["temperature"]
        return payload

    LocalChatCompletion._create_payload = create_payload


if __name__ == "__main__":
    sys.path[0] = str(Path.cwd())  # as under `python -m lm_eval`, for task files that import the project
    {"whole-prompts": send_whole_prompts, "reasoning": suit_reasoning_models}[sys.argv.pop(1)]()
    cli_evaluate()
