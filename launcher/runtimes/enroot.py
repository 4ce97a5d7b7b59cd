"""enroot by itself, on a workstation or on a cluster that has no pyxis."""

from collections.abc import Iterator

from launcher.model.pipeline import Program
from launcher.plan.images import ImageFormat
from launcher.runtimes.unpacked import UnpackedRuntime

SQUASHFS = ImageFormat(tool="enroot", suffix=".sqsh")


def refuse_sif(runtime: str, program: Program) -> Iterator[tuple[str, str]]:
    image = program.resources.container or ""
    if image.endswith(".sif"):
        yield (
            "slurm_config.container",
            f"{runtime} cannot run Apptainer's file {image}; pass --runtime apptainer, or name another image",
        )


class EnrootRuntime(UnpackedRuntime):
    name = "enroot"
    install_hint = "install enroot"
    detection = "hash enroot"
    image_format = SQUASHFS

    def refusals(self, program: Program) -> Iterator[tuple[str, str]]:
        return refuse_sif(self.name, program)
