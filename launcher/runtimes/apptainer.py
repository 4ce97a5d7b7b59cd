"""Apptainer, on a workstation or under Slurm."""

from launcher.plan.images import ImageFormat
from launcher.runtimes.unpacked import UnpackedRuntime


class ApptainerRuntime(UnpackedRuntime):
    name = "apptainer"
    install_hint = "install Apptainer, or load its module"
    detection = "hash apptainer"
    image_format = ImageFormat(tool="apptainer", suffix=".sif")
