"""What `reqs` install is what runs, whatever other copy is in sight."""

import os
import sys

import pytest

from tests.support.index import make_wheel

SHOW = 'cd /; python -c "import {0}; print({0}.VERSION)" > "$SANDBOX_OUTPUT/said"'
SETUPTOOLS = """
    [project]
    name = "mine"
    version = "9"
    [build-system]
    requires = ["setuptools"]
    build-backend = "setuptools.build_meta"
    [tool.setuptools]
    packages = ["wheel"]
"""


def write_wheel(project, version):
    name, data = make_wheel("greeter", version)
    project.write(name, "").write_bytes(data)
    return name


@pytest.mark.on("docker")
def test_an_editable_install_by_setuptools_beats_the_images_copy(project):
    project.write("pyproject.toml", SETUPTOOLS)
    project.write("wheel/__init__.py", "VERSION = 'mine'")
    project.write("tools/wheel.py", "VERSION = 'beside'")
    beside = project.write("tools/run.py", "import wheel; assert wheel.VERSION == 'beside'").relative_to(
        project.root
    )
    task = {
        "reqs": "--no-build-isolation --no-index -e .",
        "inline": f"python {beside}; {SHOW.format('wheel')}",
    }
    assert project.run({"a": task}).read("a/said") == "mine"


@pytest.mark.on("host")
def test_a_wheel_file_beats_the_shells_pythonpath(project):
    folder = project.write("../outside/greeter.py", "VERSION = 'other'").parent
    task = {"reqs": f"./{write_wheel(project, '2.0')}", "inline": SHOW.format("greeter")}
    assert project.run({"a": task}, env={"PYTHONPATH": str(folder)}).read("a/said") == "2.0"


@pytest.mark.on("host")
def test_a_script_sees_them_if_python_is_a_link_in_another_folder(project):
    python = os.path.realpath(sys.executable)
    tool = project.write("../bin/tool", f"#!{python}\nimport greeter; greeter.main()")
    tool.chmod(0o755)
    for name in ("python", "python3"):
        tool.with_name(name).symlink_to(python)
    task = {"reqs": f"./{write_wheel(project, '2.0')}", "inline": 'tool > "$SANDBOX_OUTPUT/said"'}
    status = project.run({"a": task}, env={"PATH": f"{tool.parent}:{project.environment['PATH']}"})
    assert status.read("a/said") == "greeter 2.0"
