"""What runs under a node's or an image's own Python, on the oldest one that such machines have."""

import os
import subprocess

import pytest

from tests.support.project import REPOSITORY
from tests.support.targets import require


@pytest.fixture
def old_python():
    require("python3.6")
    return os.environ["LAUNCHER_TEST_OLD_PYTHON"]


def test_every_shipped_module_imports(old_python):
    package = REPOSITORY / "launcher"
    modules = [
        ".".join(path.relative_to(package).with_suffix("").parts)
        for part in ("agent", "sandbox")
        for path in package.glob(f"{part}/**/*.py")
    ]
    program = f"import sys; assert sys.version_info < (3, 7); import {', '.join(modules)}"
    subprocess.run([old_python, "-B", "-c", program], cwd=package, check=True)


@pytest.mark.on("slurm")
def test_requirements_and_gates_work(project, index, old_python):
    task = {
        "reqs": "greeter==1.0",
        "inline": """greeter; python -c 'import sys; print("{\\"minor\\": %d}" % sys.version_info[1])' > "$SANDBOX_OUTPUT/metrics.json" """,
        "gates": [{"metric": "minor", "min": 6, "max": 6}],
        "environment": index.environment,
    }
    path = {"PATH": f"{os.path.dirname(old_python)}:{project.environment['PATH']}"}
    for _ in range(2):  # the second is installed from the cache
        assert project.run({"a": task}, env=path).task("a")["gates"][0]["passed"]
    assert len(index.downloads) == 1
