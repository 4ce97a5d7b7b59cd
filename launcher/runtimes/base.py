"""What a backend asks of a runtime."""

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
    """One of a step's nodes, played by this machine. `gpus` are the devices that are its alone."""

    name: str
    number: int
    gpus: tuple[str, ...]
    environment: dict[str, str]
    attempt: Path
    log: Path
    is_interactive: bool = False  # for `launcher shell`: one rank, on the caller's terminal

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
        """The exit code, once nothing of the node is left."""

    def kill(self) -> None:
        """For a node that ignores its orders."""


class SrunRecipe(NamedTuple):
    """How a batch script starts a step: `setup` lines of bash, then `srun OPTIONS COMMAND`."""

    command: list[str]
    options: tuple[str, ...] = ()
    setup: tuple[str, ...] = ()


class Runtime(ABC):
    """A subclass is a `LocalRuntime`, a `SlurmRuntime`, or both."""

    name: str
    install_hint = ""
    image_format: ImageFormat | None = None  # with one, its images come from the image cache

    @property
    def backends(self) -> list[str]:
        kinds = {"local": LocalRuntime, "slurm": SlurmRuntime}
        return [name for name, kind in kinds.items() if isinstance(self, kind)]

    @abstractmethod
    def refusals(self, program: Program) -> Iterator[tuple[str, str]]:
        """(key, message) for each thing asked of it that it cannot honour."""


class LocalRuntime(Runtime):
    """Starts a node on this machine."""

    creation_lag = 0  # seconds for which it may go on making a container whose client has died

    @abstractmethod
    def start(self, sandbox: Sandbox, node: LocalNode) -> RunningNode: ...

    def why_unavailable(self) -> str | None:
        return None

    def can_limit(self, controller: str) -> bool:
        """Whether it enforces a task's request for `memory` or `cpu`."""
        return True

    def limitations(self) -> Iterator[str]:
        """For `doctor`: what it cannot do on this machine, though it can on others."""
        return iter(())

    def fetch_image(self, name: str, notify: Notify) -> Image:
        """For a runtime that has no `image_format`."""
        return Image(name)

    def enter(self, node: str, command: list[str], *, terminal: bool) -> list[str] | None:
        """How to run `command` in that node's live container. None if joining its namespaces will do."""
        return None

    def clear(self, run: RunRecord) -> None:
        """Removes what a supervisor that died has left of `run`."""


class SlurmRuntime(Runtime):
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
