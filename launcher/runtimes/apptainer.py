"""Apptainer or its predecessor Singularity, on a workstation or under Slurm."""

from launcher.plan.images import ImageFormat
from launcher.runtimes.unpacked import UnpackedRuntime


class ApptainerRuntime(UnpackedRuntime):
    name = "apptainer"
    install_hint = "install Apptainer, or load its module"
    detection = "hash apptainer || hash singularity"
    other_commands = ("singularity",)
    image_format = ImageFormat(tool="apptainer", suffix=".sif")
