"""A torch.distributed job. The launcher starts the ranks, so there is no torchrun."""

from dataclasses import dataclass, field
from typing import Literal

from common.ready.fields import check_count, expanding, require
from launcher import SandboxTask, SlurmConfig, TypedTask


@dataclass
class TorchDistributed(TypedTask):
    nodes: int
    ranks_per_node: int
    backend: Literal["gloo", "nccl"]
    script: str = "common/scripts/check_all_reduce.py"
    args: list[str] = field(default_factory=list)

    def build(self) -> SandboxTask:
        check_count("nodes", self.nodes, 1)
        check_count("ranks_per_node", self.ranks_per_node, 1)
        require(
            self.nodes * self.ranks_per_node > 1,
            "ranks_per_node",
            "and nodes are both 1, but a distributed job needs at least two ranks; "
            "raise one of them, or use a plain script task",
        )
        return SandboxTask(
            script=self.script,
            args=expanding(self.args),
            environment={"DISTRIBUTED_BACKEND": self.backend},
            slurm_config=SlurmConfig(
                nodes=self.nodes,
                ntasks_per_node=self.ranks_per_node,
                gpus_per_node=self.ranks_per_node if self.backend == "nccl" else 0,
            ),
        )
