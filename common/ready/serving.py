"""vLLM's OpenAI-compatible server, as a service."""

from dataclasses import dataclass, field

from common.ready.fields import check_count, literal_options, require
from launcher import SandboxTask, SlurmConfig, TypedTask

_HUB_MOUNT = "/hf-hub"
_OWN_OPTIONS = {
    "--port": "the launcher picks a free port",
    "--tensor-parallel-size": "set gpus",
    "-tp": "set gpus",
}


@dataclass
class VllmServer(TypedTask):
    model: str
    image: str = "vllm/vllm-openai:latest"
    gpus: int = 1
    max_model_len: int | str | None = None
    toggles: dict[str, str] = field(default_factory=dict)
    hf_home: str | None = None
    extra_args: list[str] = field(default_factory=list)
    ready_timeout: str = "30m"

    def build(self) -> SandboxTask:
        self._check()
        environment = {name: f"lit:{value}" for name, value in self.toggles.items()}
        mounts = None
        if self.hf_home:
            # `hub` itself, since it is often a link to a larger disk, which would dangle in a mounted
            # parent. The launcher resolves the source's links on the node. The token stays outside.
            mounts = [{"source": f"{self.hf_home.rstrip('/')}/hub", "target": _HUB_MOUNT}]
            environment["HF_HUB_CACHE"] = _HUB_MOUNT
        options = literal_options(tensor_parallel_size=self.gpus, max_model_len=self.max_model_len)
        return SandboxTask(
            script="common/scripts/serve_vllm.sh",
            args=[[self.model, *options, *self.extra_args]],
            environment=environment,
            slurm_config=SlurmConfig(
                container=self.image,
                container_mounts=mounts,
                nodes=1,
                ntasks_per_node=1,
                gpus_per_node=self.gpus,
            ),
            ready={"http": "/health", "timeout": self.ready_timeout},
        )

    def _check(self) -> None:
        require(self.model.strip(), "model", "is empty; give a Hugging Face id, or a path in the container")
        check_count("gpus", self.gpus, 1)
        check_count("max_model_len", self.max_model_len, 1)
        for name in self.toggles:
            require(
                name.startswith("VLLM_"),
                f"toggles.{name}",
                "does not start with VLLM_; set it in environment",
            )
        for word in self.extra_args:
            option = word.partition("=")[0].replace("_", "-")
            require(option not in _OWN_OPTIONS, "extra_args", f"has {option}; {_OWN_OPTIONS.get(option)}")
