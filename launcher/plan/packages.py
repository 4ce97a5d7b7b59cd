"""A step's Python packages: pip's arguments, and a key that is equal for identical installs."""

from launcher.model.locks import MANIFEST, lock_folder
from launcher.model.pipeline import Program
from launcher.sandbox.packages.requirements import BUILD_VARIABLE, LOCK_OPTION


def pip_arguments(program: Program) -> tuple[str, ...]:
    """Empty if it installs nothing."""
    if folder := lock_folder(program):
        return (LOCK_OPTION, f"{folder}/{MANIFEST}", *program.reqs)
    return ("-r", program.reqs_file, *program.reqs) if program.reqs_file else program.reqs


def install_identity(program: Program) -> str:
    """Everything that decides the install's content. It may hold `<<sweep.x>>`."""
    settings = {
        name: value
        for name, value in program.environment.items()
        # A requirements file may use any variable.
        if program.reqs_file
        or name.startswith(("PIP_", "PATH", "HOME", "PYTHON"))
        or BUILD_VARIABLE.match(name)
    }
    wants = program.resources
    sandbox = (wants.container, wants.container_mounts, wants.mount_home, program.isolation)
    return repr((sandbox, pip_arguments(program), settings))
