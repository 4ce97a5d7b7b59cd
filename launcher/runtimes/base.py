"""The interfaces that runtimes implement for the backends."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, Protocol

from launcher.errors import Notify
from launcher.model.pipeline import Program
from launcher.plan.images import ImageFormat
from launcher.plan.sandbox import Sandbox
from launcher.store.runs import Image, RunRecord


class LocalNode(NamedTuple):
    """One of a step's nodes, simulated on this machine. `gpus` are the devices reserved for it."""

    name: str
    number: int
    gpus: tuple[str, ...]
    environment: dict[str, str]
    attempt: Path
    log: Path
    is_interactive: bool = False  # for `launcher shell`: one rank, on the caller's terminal
    gpu_numbers: tuple[str, ...] = ()  # of `gpus`, among all of this machine's

    @property
    def gpu_variables(self) -> dict[str, str]:
        """For a sandbox that shows every GPU. By default, CUDA would number the fastest first."""
        order = {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"} if self.gpus else {}
        return order | {"CUDA_VISIBLE_DEVICES": ",".join(self.gpu_numbers)}

    def command(self, sandbox: Sandbox) -> list[str]:
        ranks, arguments = sandbox.resources.ntasks_per_node, sandbox.entry_arguments
        if self.is_interactive:
            return sandbox.entry_command("interactive")
        if ranks == 1:
            return sandbox.entry_command("alone", str(self.number))
        return ["bash", sandbox.script("rank/node.sh"), str(self.number), str(ranks), *arguments]


class RunningNode(Protocol):
    def send(self, data: bytes) -> None:
        """Writes to the node's standard input. A node that has ended ignores it."""

    def wait(self) -> int:
        """Waits until the node has exited and is cleaned up, and returns its exit code."""

    def kill(self) -> None:
        """Kills the node by force, for one that does not react to the `kill` order."""


class SrunRecipe(NamedTuple):
    """How a batch script starts a step: `setup` lines of bash, then `srun OPTIONS COMMAND`.

    On a node that can mount images, `mounting` is the command instead, with no setup and no options.
    """

    command: list[str]
    options: tuple[str, ...] = ()
    setup: tuple[str, ...] = ()
    mounting: list[str] | None = None


class Runtime:
    """A subclass is a `LocalRuntime`, a `SlurmRuntime`, or both."""

    name: str
    install_hint = ""
    runs_images = True
    uses_enroot = False  # so enroot's own folders on the nodes need room
    image_format: ImageFormat | None = None  # if set, its images come from the launcher's image cache

    def refusals(self, program: Program) -> Iterator[tuple[str, str]]:
        """Yields (key, message) for each setting of `program` that this runtime does not support."""
        return iter(())

    def why_unpacked(self, program: Program) -> str | None:
        """For a runtime with an `image_format`: the setting that keeps any node from mounting the image."""
        return "sandbox.unpack is set" if program.isolation.unpack else None

    def may_make_root(self) -> bool:
        """Whether a task may be root in its container although it did not ask for that."""
        return False


class LocalRuntime(Runtime, ABC):
    """Starts a node on this machine."""

    creation_lag = 0  # seconds for which the engine may still create a container after its client died

    @abstractmethod
    def start(self, sandbox: Sandbox, node: LocalNode) -> RunningNode: ...

    def why_unavailable(self) -> str | None:
        return None

    def can_limit(self, controller: str) -> bool:
        """Whether it enforces a task's request for `memory` or `cpu`."""
        return True

    def limitations(self) -> Iterator[str]:
        """For `launcher doctor`: what this runtime cannot do because of how this machine is set up."""
        return iter(())

    def fetch_image(self, name: str, notify: Notify, pinned: Image | None = None) -> Image:
        """Pulls the image if necessary. Called only for a runtime with no `image_format`."""
        return Image(name)

    def enter(self, node: str, command: list[str], *, terminal: bool) -> list[str] | None:
        """The command line that runs `command` in the node's container, or None to use nsenter instead."""
        return None

    def clear(self, run: RunRecord) -> None:
        """Removes the containers that a dead supervisor left behind for `run`."""


class SlurmRuntime(Runtime, ABC):
    """Tells a batch script how to start a step."""

    detection = "true"  # bash that succeeds on a login node that has this runtime
    is_needed_to_submit = False  # otherwise it may be installed on the compute nodes alone

    @abstractmethod
    def srun(self, sandbox: Sandbox, command: list[str]) -> SrunRecipe: ...


def refuse_no_network(runtime: str, program: Program) -> Iterator[tuple[str, str]]:
    if program.isolation.network == "none":
        yield (
            "sandbox.network",
            f"the {runtime} runtime cannot cut off the network; "
            "use a container under docker, podman, enroot or apptainer, or remove this key",
        )
