"""The places that the behaviour suite runs on, and whether this machine has them."""

import importlib.util
import os
import shutil
from dataclasses import dataclass, field

import pytest

from tests.support.nemo import NEMO_TARGETS, complete_nemo_profile

# What `.ci/cluster env` exports for each part.
EVIDENCE = {
    "docker": "LAUNCHER_TEST_IMAGE",
    "podman": "LAUNCHER_TEST_PODMAN",
    "slurm": "LAUNCHER_TEST_SHARE",
    "ssh": "LAUNCHER_TEST_SSH_PORT",
    "pyxis": "LAUNCHER_TEST_PYXIS",
    "strict": "LAUNCHER_TEST_STRICT",
    "strict-pyxis": "LAUNCHER_TEST_STRICT_PYXIS",
    "apptainer": "LAUNCHER_TEST_SIF",
    "fuse": "LAUNCHER_TEST_FUSE",
    "python3.6": "LAUNCHER_TEST_OLD_PYTHON",
    "registry": "LAUNCHER_TEST_REGISTRY",
    "hosts": "LAUNCHER_TEST_HOSTS",
}


def has(part):
    if part == "enroot":
        return bool(shutil.which("enroot") and os.environ.get("LAUNCHER_TEST_SQSH"))
    if part == "nemo":
        return importlib.util.find_spec("nemo_run") is not None
    if part == "nel":
        return importlib.util.find_spec("nemo_evaluator_launcher") is not None
    return bool(os.environ.get(EVIDENCE[part]))


def require(*parts):
    """Skips without them, or fails where LAUNCHER_TEST_REQUIRE says that they must be there."""
    for part in parts:
        if not has(part):
            stop = (
                pytest.fail if part in os.environ.get("LAUNCHER_TEST_REQUIRE", "").split(",") else pytest.skip
            )
            stop(f"needs {part}: see docs/testing.md for the test cluster")


def ssh_settings(user=None):
    return {
        "host": "127.0.0.1",
        "port": os.environ["LAUNCHER_TEST_SSH_PORT"],
        "identity": os.environ["LAUNCHER_TEST_SSH_KEY"],
        "ssh_options": [
            "StrictHostKeyChecking=no",
            "UserKnownHostsFile=/dev/null",
            "LogLevel=ERROR",
            "ControlPersist=5",
        ],
        **({"user": user} if user else {}),
    }


@dataclass(frozen=True)
class Target:
    """`image_kind` ends the name of the variable that holds its image: IMAGE, SQSH or SIF.

    `like` names the same target on the lenient Slurm site, or under Docker.
    """

    name: str
    needs: tuple = ()
    profile: dict = field(default_factory=dict)
    image_kind: str | None = None
    like: str | None = None
    hold: tuple = ()  # with these options of `hold start`, its runs go into a hold

    @property
    def traits(self):
        """What `@pytest.mark.on` matches. `NAME-only` leaves out the targets that are like it."""
        kinds = [self.profile["backend"] + "-backend", *(["container"] if self.image_kind else [])]
        if self.hold:  # it has no job for each task, which the tests of a backend look for
            kinds = kinds[1:]
        return {self.name, f"{self.name}-only", *kinds}

    @property
    def is_slurm(self):
        return "slurm" in self.needs

    def environment(self):
        """What leads Slurm's commands to this target's site."""
        if "strict" not in self.needs:
            return {}
        site = os.environ["LAUNCHER_TEST_STRICT"]
        return {
            "PATH": f"{site}/bin:{os.environ['PATH']}",
            "SLURM_CONF": f"{site}/etc/slurm.conf",
            "LAUNCHER_TEST_SLURM_CONF_NO_ACCOUNTING": f"{site}/etc/slurm-no-accounting.conf",
            "LAUNCHER_TEST_NODE_TMP": os.environ["LAUNCHER_TEST_STRICT_NODE_TMP"],
        }

    def enter(self, folder):
        """What goes before a command. A test sees the NFS server's own disk, and the launcher a client's."""
        if "hosts" not in self.needs:
            return []
        view = f"--mount={os.environ['LAUNCHER_TEST_HOSTS']}"
        return ["/usr/local/bin/enter-view", view, "/usr/bin/env", f"--chdir={folder}"]

    def image(self, variant=""):
        return os.environ[f"LAUNCHER_TEST_{variant}{self.image_kind}"] if self.image_kind else None

    def cluster(self, folder):
        profile = dict(self.profile)
        if "ssh" in self.needs:
            profile |= ssh_settings() | {"job_dir": str(folder / "jobs")}
        if self.image_kind:
            profile["slurm_config"] = {"container": self.image()}
        return complete_nemo_profile(profile, folder) if "nemo" in self.needs else profile


HOLD = ("--nodes=3", "--cpus=8", "--idle=2m")
TARGETS = {
    target.name: target
    for target in (
        Target("host", (), {"backend": "local"}),
        Target("docker", ("docker",), {"backend": "local", "runtime": "docker"}, "IMAGE"),
        Target("podman", ("podman",), {"backend": "local", "runtime": "podman"}, "IMAGE", like="docker"),
        Target("slurm", ("slurm",), {"backend": "slurm"}),
        Target("pyxis", ("slurm", "pyxis"), {"backend": "slurm", "runtime": "pyxis"}, "SQSH"),
        Target("enroot", ("enroot",), {"backend": "local", "runtime": "enroot"}, "SQSH"),
        Target("slurm-enroot", ("slurm", "enroot"), {"backend": "slurm", "runtime": "enroot"}, "SQSH"),
        Target("apptainer", ("apptainer",), {"backend": "local", "runtime": "apptainer"}, "SIF"),
        Target(
            "slurm-apptainer", ("slurm", "apptainer"), {"backend": "slurm", "runtime": "apptainer"}, "SIF"
        ),
        Target("ssh", ("slurm", "ssh"), {"backend": "slurm"}),
        Target("strict", ("slurm", "strict"), {"backend": "slurm"}, like="slurm"),
        Target(
            "strict-pyxis",
            ("slurm", "strict", "strict-pyxis"),
            {"backend": "slurm", "runtime": "pyxis"},
            "SQSH",
            like="pyxis",
        ),
        Target("hold", ("slurm",), {"backend": "slurm"}, hold=HOLD),
        Target("strict-hold", ("slurm", "strict"), {"backend": "slurm"}, like="hold", hold=HOLD),
        Target("pyxis-hold", ("slurm", "pyxis"), {"backend": "slurm", "runtime": "pyxis"}, "SQSH", hold=HOLD),
        Target("hosts", ("slurm", "hosts"), {"backend": "slurm"}, like="slurm"),
        Target(
            "hosts-enroot",
            ("slurm", "hosts", "enroot"),
            {"backend": "slurm", "runtime": "enroot"},
            "SQSH",
            like="slurm-enroot",
        ),
        *(Target(name, needs, profile) for name, needs, profile in NEMO_TARGETS),
    )
}
