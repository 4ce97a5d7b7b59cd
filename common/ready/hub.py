"""Fetches models and data sets from the Hugging Face Hub into the cache, so that no GPU waits for them."""

import re
from dataclasses import dataclass, field

from common.ready.fields import is_swept, key_environment, literal_options, one_cpu_process, require
from launcher import SandboxTask, TypedTask

_NAME, _REVISION = r"[\w.-]+(/[\w.-]+)?", r"(@[^\s@]+)?"


@dataclass
class HubDownload(TypedTask):
    models: list[str] = field(default_factory=list)
    datasets: list[str] = field(default_factory=list)
    include: list[str] = field(default_factory=list)
    exclude: list[str] = field(default_factory=list)
    token_env: str = ""

    def build(self) -> SandboxTask:
        require(self.models or self.datasets, "models", "and datasets are both empty; list what to download")
        _check_names("models", self.models, _NAME + _REVISION, "OWNER/NAME@REVISION")
        _check_names("datasets", self.datasets, rf"{_NAME}(:[^@]+)?{_REVISION}", "OWNER/NAME:CONFIG@REVISION")
        for name in ("include", "exclude"):
            require(self.models or not getattr(self, name), name, "chooses the files of models; remove it")
        options = literal_options(
            model=self.models, dataset=self.datasets, include=self.include, exclude=self.exclude
        )
        return SandboxTask(
            script="common/scripts/download_from_hub.py",
            args=[options],
            reqs=["huggingface_hub>=0.26", *["datasets>=3"] * bool(self.datasets)],
            environment=key_environment(self.token_env, "HF_TOKEN", "token_env") if self.token_env else {},
            slurm_config=one_cpu_process(),
            reuse=False,  # a branch can move, and the cache can be emptied
        )


def _check_names(place: str, names: list[str], pattern: str, longest: str) -> None:
    for name in names:
        is_valid = re.fullmatch(pattern, name, re.ASCII) or is_swept(name)
        require(is_valid, place, f"has {name!r}; write OWNER/NAME, or at most {longest}")
