"""Ready typed tasks: `_target_: common.ready.MergeShards`. docs/ready-tasks.md describes them.

These classes run on the launching machine. The files that they name, in `common/scripts/`, run in
the sandbox, where `launcher` is not installed.
"""

from common.ready.chat import ChatSmoke
from common.ready.distributed import TorchDistributed
from common.ready.export import MlflowExport, WandbExport
from common.ready.harness import LmEval
from common.ready.hub import HubDownload
from common.ready.merge import MergeShards
from common.ready.nemo_evaluator import NemoEvaluator
from common.ready.notify import Notify
from common.ready.serving import VllmServer

__all__ = [
    "ChatSmoke",
    "HubDownload",
    "LmEval",
    "MergeShards",
    "MlflowExport",
    "NemoEvaluator",
    "Notify",
    "TorchDistributed",
    "VllmServer",
    "WandbExport",
]
