"""A second user of the test cluster, reached through its sshd."""

import os
import subprocess

from tests.support.targets import require, ssh_settings


def teammates_settings():
    require("ssh")
    return ssh_settings(os.environ["LAUNCHER_TEST_SSH_TCSH_USER"])


def as_teammate(script):
    """What the script prints, without the login's banner."""
    ssh = teammates_settings()
    options = [*(f"-o{each}" for each in ssh["ssh_options"]), "-i", ssh["identity"], "-p", ssh["port"]]
    command = ["ssh", *options, f"{ssh['user']}@127.0.0.1", "bash -s"]
    done = subprocess.run(
        command, input=f"echo begin; exec 2>&1; {script}", capture_output=True, text=True, errors="replace"
    )
    _, began, said = done.stdout.partition("begin\n")
    assert began, done.stderr
    return said
