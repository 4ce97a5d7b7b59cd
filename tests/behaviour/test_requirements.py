"""Requirements and their barrier."""

import pytest

from tests.support.index import make_wheel
from tests.support.project import eventually

TWO_BY_THREE = {"nodes": 2, "ntasks_per_node": 3}
KILL_ABOVE_PIP = """
    pid=$(pgrep --newest --full "$0.*/pi[p] install|/uv pi[p] install.*$0")
    for ((up = 0; up < $1; up++)); do read -r _ _ _ pid _ < "/proc/$pid/stat"; done
    kill -KILL "$pid"
"""
MARK_START = 'touch "$SANDBOX_OUTPUT/started-$SANDBOX_RANK"'


@pytest.mark.essential
def test_one_install_per_node_serves_every_rank_and_no_other_task(project, index):
    status = project.run(
        {
            "with": {
                "reqs": "greeter<2",
                "inline": """
                    python -c 'import greeter; print(greeter.VERSION)' > "$SANDBOX_OUTPUT/$RANK"
                    bash -lc 'greeter >> "$SANDBOX_OUTPUT/$RANK"'  # /etc/profile resets PATH
                    if ((RANK == 5)); then pip freeze > "$SANDBOX_OUTPUT/frozen"; fi
                """,
                "slurm_config": TWO_BY_THREE,
            },
            "without": {"inline": "if python -c 'import greeter' || command -v greeter; then exit 9; fi"},
        },
        "--no-cache",  # or the slower node could take the quicker one's install
        defaults={"environment": index.environment},
    )
    assert [status.read(f"with/{rank}") for rank in range(6)] == ["1.0\ngreeter 1.0"] * 6
    assert "greeter==1.0" in status.read("with/frozen").split()
    assert len(index.downloads) == 2
    assert "greeter==1.0" in status.task("with")["packages"]


def test_no_command_starts_until_the_slowest_node_is_done(project, index):
    index.hold_from = 2
    task = {
        "reqs": "greeter",
        "inline": MARK_START,
        "environment": index.environment,
        "slurm_config": TWO_BY_THREE,
    }
    status = project.detach({"a": task}, "--no-cache")
    eventually(lambda: list(status.scratch.parent.glob("records/tasks/a/0/1/barrier/*.node-*")), "one node")
    eventually(lambda: len(index.downloads) == 2, "the other node's download")
    assert project.json("status", status.id)["state"] == "running"
    assert list(status.scratch.glob("a/*")) == []
    index.release.set()
    project.json("wait", status.id)
    assert len(list(status.scratch.glob("a/started-*"))) == 6


@pytest.mark.essential
def test_a_failed_install_starts_no_command_and_skips_dependents(project, index):
    task = {"reqs": "nonesuch", "inline": f"{MARK_START}; true", "slurm_config": TWO_BY_THREE}
    status = project.run(
        {"a": task, "b": {"inline": MARK_START}}, defaults={"environment": index.environment}, expect=1
    )
    assert status.states == {"a": "failed", "b": "skipped"}
    assert (status.task("a")["exit_code"], status.task("a")["reason"][:14]) == (1, "install failed")
    assert list(status.scratch.glob("*/started-*")) == []
    assert "pip found no such package" in status.stderr
    project.assert_nothing_left(status.id)


@pytest.mark.parametrize("victim", ["pip", "rank"])
def test_a_killed_installer_fails_every_rank_while_the_other_node_still_installs(project, index, victim):
    index.hold_from = 1
    task = {
        "reqs": "greeter",
        "inline": MARK_START,
        "environment": index.environment,
        "slurm_config": TWO_BY_THREE,
    }
    status = project.detach({"a": task})
    eventually(lambda: len(index.downloads) == 2, "both downloads")
    steps_up = 3 if victim == "rank" else 0  # from pip: the installer, the worker, entry.sh
    project.beside_the_ranks(status, "bash", "-ec", KILL_ABOVE_PIP, status.id, str(steps_up))
    status = project.json("wait", status.id, expect=1)
    assert (status.task("a")["exit_code"], status.task("a")["reason"][:14]) == (137, "install failed")
    assert list(status.scratch.glob("a/*")) == []
    project.assert_nothing_left(status.id)


def test_pinned_requirements_are_installed_once_with_what_they_pulled_in(project, index):
    index.add("app", "1.0", requires=["greeter"])
    project.write("requirements.txt", b"\xef\xbb\xbfapp==1.0  # pinned\r\n")
    task = {
        "reqs_file": "requirements.txt",
        "inline": '{ app; greeter; } > "$SANDBOX_OUTPUT/said"',
        "environment": index.environment,
    }
    assert project.run({"a": task}).read("a/said") == "app 1.0\ngreeter 1.0"
    index.add("greeter", "2.0")
    assert project.run({"a": task}).read("a/said") == "app 1.0\ngreeter 1.0"
    assert len(index.downloads) == 2
    assert project.run({"a": task}, "--no-cache").read("a/said") == "app 1.0\ngreeter 2.0"


@pytest.mark.on("host")
def test_a_package_with_a_python_file_among_its_scripts_is_cached(project, index):
    """pip compiles such a script into bin/__pycache__."""
    script = {"app-1.0.data/scripts/tool.py": "#!python\nprint('tool')\n"}
    index.wheels.update([make_wheel("app", "1.0", more_files=script)])
    task = {
        "reqs": "app==1.0",
        "inline": 'python "$VIRTUAL_ENV/bin/tool.py" > "$SANDBOX_OUTPUT/said"',
        "environment": index.environment,
    }
    for _ in range(2):
        assert project.run({"a": task}).read("a/said") == "tool"
    assert len(index.downloads) == 1


@pytest.mark.on("host", "docker")
def test_unpinned_requirements_get_what_is_current_and_another_index_has_its_own_installs(project, index):
    def version(reqs, **more):
        task = {
            "reqs": reqs,
            "inline": 'greeter > "$SANDBOX_OUTPUT/said"',
            "environment": index.environment | more,
        }
        return project.run({"a": task}).read("a/said")

    assert version("greeter==1.*") == version("greeter==1.0") == "greeter 1.0"
    index.add("greeter", "1.1")
    assert version("greeter==1.*") == "greeter 1.1"
    assert version("greeter==1.0", PIP_INDEX_URL=index.url + "/other") == "greeter 1.0"
    assert index.downloads == [f"greeter-{each}-py3-none-any.whl" for each in ("1.0", "1.1", "1.0")]


@pytest.mark.on("host", "docker", "pyxis")
def test_a_local_package_is_built_from_a_copy_that_no_other_node_shares(project, index):
    project.write(
        "pkg/pyproject.toml", '[build-system]\nrequires = []\nbuild-backend = "build"\nbackend-path = ["."]'
    )
    project.write("pkg/greeter-1.0-py3-none-any.whl", index.wheels["greeter-1.0-py3-none-any.whl"])
    project.write(
        "pkg/build.py",
        """
        import os, shutil

        def build_wheel(folder, *settings, **more):
            os.mkdir("building")  # fails in a folder that another build has used
            return os.path.basename(shutil.copy("greeter-1.0-py3-none-any.whl", folder))
        """,
    )
    task = {"reqs": "./pkg", "inline": 'test ! -e pkg/building; greeter > "$SANDBOX_OUTPUT/$RANK"'}
    status = project.run({"a": task | {"environment": index.environment, "slurm_config": {"nodes": 2}}})
    assert status.read("a/0") == status.read("a/1") == "greeter 1.0"


@pytest.mark.on("container")
@pytest.mark.essential
def test_the_image_keeps_its_packages_and_its_scripts_see_the_new_ones(project, index):
    """The image's Python is a venv with no pip, and its root is read-only."""
    index.add("app", "1.0", requires=["image_tool"])
    task = {
        "reqs": "app",
        "inline": 'image-tool app > "$SANDBOX_OUTPUT/said"; if touch /var/tmp/x; then exit 9; fi',
        "environment": index.environment,
        "sandbox": {"read_only": True},
        "slurm_config": {"container": project.target.image("VENV_")},
    }
    assert project.run({"a": task}).read("a/said") == "app"
    assert index.downloads == ["app-1.0-py3-none-any.whl"]


def test_a_retry_has_its_requirements_and_finds_its_earlier_files(project, index):
    task = {
        "reqs": "greeter",
        "retries": 1,
        "inline": 'greeter >> "$SANDBOX_OUTPUT/$RANK"; ((SANDBOX_ATTEMPT == 2 || RANK == 1))',
        "environment": index.environment,
        "slurm_config": {"ntasks_per_node": 2},
    }
    status = project.run({"a": task, "b": {"inline": "true"}})
    assert (status.task("a")["attempts"], len(index.downloads)) == (2, 1)
    assert status.read("a/0") == "greeter 1.0\ngreeter 1.0"
    assert status.states == {"a": "succeeded", "b": "succeeded"}


@pytest.mark.on("host", "slurm")
def test_tasks_and_runs_on_one_node_each_wait_for_their_own_install(project, index):
    index.add("greeter", "2.0")
    index.hold_from = 1

    def task(reqs):
        config = {"partition": "cpu", "ntasks_per_node": 2}
        inline = 'greeter > "$SANDBOX_OUTPUT/$RANK"'
        return {
            "reqs": reqs,
            "inline": inline,
            "needs": [],
            "environment": index.environment,
            "slurm_config": config,
        }

    slow = project.detach({"a": task("greeter<2"), "b": task("greeter>1")})
    eventually(lambda: len(index.downloads) == 2, "both downloads")
    index.hold_from = None
    assert project.run({"a": task("greeter>1")}).read("a/1") == "greeter 2.0"
    assert list(slow.scratch.glob("*/*")) == []
    index.release.set()
    project.json("wait", slow.id)
    assert (slow.read("a/1"), slow.read("b/1")) == ("greeter 1.0", "greeter 2.0")


@pytest.mark.on("host")
def test_a_named_requirement_beats_the_shells_pythonpath_but_not_the_tasks(project, index):
    folder = str(project.write("../outside/greeter.py", "def main(): print('other')").parent)
    project.write("../outside/helper.py", "")
    task = {"reqs": "greeter==1.0", "inline": 'python -c "import helper"; greeter > "$SANDBOX_OUTPUT/said"'}
    own = task | {"environment": {"PYTHONPATH": f"{folder}:."}}
    status = project.run(
        {"a": task, "b": own}, defaults={"environment": index.environment}, env={"PYTHONPATH": folder}
    )
    assert (status.read("a/said"), status.read("b/said")) == ("greeter 1.0", "other")


@pytest.mark.on("host")
def test_the_cache_is_not_misled_by_pythonpath_or_by_a_long_temporary_folder(project, index):
    project.write(
        "vendor/greeter-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: greeter\nVersion: 1.0\n"
    )
    task = {"reqs": "greeter==1.0", "inline": 'greeter > "$SANDBOX_OUTPUT/said"'}
    vendored = task | {"inline": "true", "environment": {"PYTHONPATH": "vendor"}}
    temporary = project.folder / ("long" * 15)
    temporary.mkdir()
    status = project.run(
        {"a": vendored, "b": task, "c": task},
        defaults={"environment": index.environment},
        env={"TMPDIR": str(temporary)},
    )
    assert (status.read("b/said"), status.read("c/said"), len(index.downloads)) == (
        "greeter 1.0",
        "greeter 1.0",
        1,
    )


@pytest.mark.on("host", "docker")
def test_a_build_from_source_is_reused_only_with_the_same_settings(project, index):
    task = {"reqs": "built==1.0", "inline": 'built > "$SANDBOX_OUTPUT/said"'}
    settings = {"a": "-DCUDA=on", "b": "-DCUDA=off", "c": "-DCUDA=on"}
    status = project.run(
        {name: task | {"environment": {"CMAKE_ARGS": value}} for name, value in settings.items()},
        defaults={"environment": index.environment},
    )
    assert {name: status.read(f"{name}/said") for name in settings} == settings
    assert len(index.downloads) == 2


@pytest.mark.on("docker")
def test_a_build_serves_one_image_and_no_cache_builds_again(project, index):
    def built(mark, *flags, image=""):
        task = {
            "reqs": "built==1.0 --no-build-isolation",
            "inline": 'built > "$SANDBOX_OUTPUT/said"',
            "environment": index.environment | {"BUILT_AS": mark},
            "slurm_config": {"container": project.target.image(image)},
        }
        status = project.run({"a": task}, *flags)
        return status.read("a/said"), "already installed" in status.stderr

    assert [built("first"), built("second")] == [("first", False), ("first", True)]
    assert built("elsewhere", image="VENV_") == ("elsewhere", False)
    assert built("afresh", "--no-cache") == ("afresh", False)


@pytest.mark.on("host")
@pytest.mark.parametrize(
    "reqs",
    ["-e pkg", "-epkg", "--editable pkg", "--editable=pkg[x]", "-rlocal.txt", "--requirement=local.txt"],
)
def test_every_spelling_of_a_local_package_is_built_from_a_private_copy(project, index, reqs):
    project.write("local.txt", "-e pkg")
    project.write(
        "pkg/pyproject.toml", '[build-system]\nrequires = []\nbuild-backend = "b"\nbackend-path = ["."]'
    )
    project.write("pkg/greeter-1.0-py3-none-any.whl", index.wheels["greeter-1.0-py3-none-any.whl"])
    project.write(
        "pkg/b.py",
        """
        import os, shutil

        def build_editable(folder, *settings, **more):
            os.mkdir("building")
            return os.path.basename(shutil.copy("greeter-1.0-py3-none-any.whl", folder))
        """,
    )
    task = {"reqs": reqs, "inline": 'test ! -e pkg/building; greeter > "$SANDBOX_OUTPUT/said"'}
    assert project.run({"a": task | {"environment": index.environment}}).read("a/said") == "greeter 1.0"
