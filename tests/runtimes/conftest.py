import os

import pytest

from tests.runtimes.tiny_image import Repository, tiny_sqsh
from tests.support.targets import require


@pytest.fixture
def repository():
    """A repository of this test's own, in the test cluster's real registry."""
    require("registry")
    return Repository(os.environ["LAUNCHER_TEST_REGISTRY"], f"tests/{os.urandom(6).hex()}")


@pytest.fixture
def tiny(project):
    """Makes a small .sqsh file the image of every task."""
    project.profile(slurm_config={"container": str(tiny_sqsh(project.folder))})
    return project
