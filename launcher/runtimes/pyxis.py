"""Slurm's container plug-in: the ranks of a node share one enroot container.

pyxis unpacks every image, unless an administrator has told it otherwise. So where a node can mount the image,
the step runs enroot without pyxis.
"""

import re
from collections.abc import Iterator

from launcher.model.pipeline import Program, Resources
from launcher.plan.sandbox import Sandbox
from launcher.plan.shell import quote
from launcher.runtimes.base import SlurmRuntime, SrunRecipe, refuse_no_network
from launcher.runtimes.daemonless import EnrootRuntime, refuse_sif

# pyxis splits its mounts at commas and colons, and then lets bash expand them in double quotes.
UNWRITABLE = re.compile(r"""[,:$`"\\\n#!]""")


class PyxisRuntime(SlurmRuntime):
    name = "pyxis"
    install_hint = "choose another with --runtime, or ask the cluster's administrators to install pyxis"
    detection = "[[ $(srun --help) == *--container-image* ]]"
    is_needed_to_submit = True
    uses_enroot = True
    image_format = EnrootRuntime.image_format

    def refusals(self, program: Program) -> Iterator[tuple[str, str]]:
        yield from refuse_no_network(self.name, program)
        yield from refuse_sif(self.name, program)
        for mount in program.resources.container_mounts:
            if character := UNWRITABLE.search(mount.target):
                yield (
                    f"slurm_config.container_mounts.{mount.target}",
                    f"pyxis cannot mount at a path that contains {character[0]!r}; choose another "
                    "destination",
                )

    def why_unpacked(self, program: Program) -> str | None:
        return super().why_unpacked(program) or _own_option(program.resources)

    def may_make_root(self) -> bool:
        return True  # a site's remap_root

    def srun(self, sandbox: Sandbox, command: list[str]) -> SrunRecipe:
        assert sandbox.image
        setup = ["export ENROOT_LOGIN_SHELL=n"]  # a login shell would overwrite the image's PATH
        setup += [f"export {name}={quote(value)}" for name, value in sandbox.hook_variables.items()]
        setup.append(f"sb_default_driver_capabilities {quote(sandbox.image)}")
        # enroot would give it the node's, which other tasks write to. The task's own mounts come after it.
        mounts = ["tmpfs:/dev/shm:x-create=dir+nosuid+nodev+mode=1777"]
        for position, bind in enumerate(sandbox.binds):
            source = "./" if bind.source == "." else bind.source
            if UNWRITABLE.search(source):
                source = f"./.mount-{sandbox.entry_arguments[1]}-{position}"
                setup.append(f"ln -sfn -- {quote(bind.source)} {quote(source)}")
            mounts.append(f"{source}:{bind.target}" + (":ro" if bind.read_only else ""))
        options = (
            f"--container-image={sandbox.image}",
            f"--container-mounts={','.join(mounts)}",
            f"--container-workdir={sandbox.view.code}",
            "--container-readonly" if sandbox.isolation.read_only else "--container-writable",
            "--no-container-mount-home",  # `mount_home` is one of the mounts, as on every runtime
            "--container-entrypoint" if sandbox.isolation.entrypoint else "--no-container-entrypoint",
        )
        needs_pyxis = sandbox.isolation.unpack or _own_option(sandbox.resources)
        mounting = None if needs_pyxis else EnrootRuntime().srun(sandbox, command).command
        if sandbox.isolation.entrypoint:
            command = ["bash", sandbox.script("containers/entrypoint.sh"), "check", *command]
        return SrunRecipe(command, options, tuple(setup), mounting)


def _own_option(wants: Resources) -> str | None:
    words = (*wants.srun_args, *(f"--{name}" for name in wants.additional_parameters))
    own = [word.partition("=")[0] for word in words if word.startswith(("--container-", "--no-container-"))]
    return f"only pyxis knows {own[0]}" if own else None
