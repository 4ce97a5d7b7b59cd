"""Docker, through its SDK: one container for each node. The SDK is slow to import, so only on use."""

from collections.abc import Iterator

from launcher.errors import Notify
from launcher.model.pipeline import Program
from launcher.plan.images import is_image_file
from launcher.plan.sandbox import Sandbox
from launcher.runtimes.base import LocalNode, LocalRuntime, RunningNode
from launcher.store.runs import Image, RunRecord


class DockerRuntime(LocalRuntime):
    name = "docker"
    install_hint = "install Docker and start its engine"
    creation_lag = 3

    def refusals(self, program: Program) -> Iterator[tuple[str, str]]:
        image = program.resources.container or ""
        if is_image_file(image):
            yield "slurm_config.container", f"Docker cannot run the file {image}; name an image, with --image"

    def why_unavailable(self) -> str | None:
        from launcher.runtimes.docker.engine import why_unavailable

        return why_unavailable()

    def fetch_image(self, name: str, notify: Notify) -> Image:
        from launcher.runtimes.docker.engine import fetch_image

        return fetch_image(name, notify)

    def start(self, sandbox: Sandbox, node: LocalNode) -> RunningNode:
        from launcher.runtimes.docker.container import ContainerNode

        return ContainerNode(sandbox, node)

    def clear(self, run: RunRecord) -> None:
        from launcher.runtimes.docker.container import remove_containers

        remove_containers(run.run_id)
