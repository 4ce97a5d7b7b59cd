"""The released code, taken from this repository's history."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support.project import REPOSITORY

RELEASES = ("de5b0e40acdb303c0c299c94d1a7b795ae356c6f", "c7e27195d4d5890603a71e62276d96f890c16d25")


@pytest.fixture(scope="session", params=RELEASES, ids=lambda commit: commit[:7])
def released(request):
    """The variables that make `python -P -m launcher` run a release."""
    try:
        archive = subprocess.run(
            ["git", "-c", f"safe.directory={REPOSITORY}", "archive", request.param, "launcher", "common"],
            cwd=REPOSITORY,
            capture_output=True,
            check=True,
        )
    except (FileNotFoundError, subprocess.CalledProcessError):
        pytest.skip(f"needs commit {request.param[:7]}, which an sdist or a shallow clone does not have")
    with tempfile.TemporaryDirectory(prefix="release-", dir=os.environ.get("LAUNCHER_TEST_SHARE")) as folder:
        Path(folder).chmod(0o755)
        subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
        subprocess.run([sys.executable, "-m", "compileall", "-q", folder], check=True)
        variables = {"PYTHONPATH": folder}
        imported = subprocess.check_output(
            [sys.executable, "-P", "-c", "import launcher; print(launcher.__file__)"],
            env=os.environ | variables,
            text=True,
        )
        assert imported.startswith(folder)
        yield variables
