"""Images that act like NGC's, micromamba's and an MPI program's. `.ci/images` has their Dockerfiles."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.project import REPOSITORY

on = pytest.mark.on
PYTORCH_HOOK = Path("/usr/local/share/enroot/hooks.d/50-slurm-pytorch.sh")
SAVE_ENVIRONMENT = 'env -0 > "$SANDBOX_OUTPUT/env"'


def in_image(project, variant, inline, slurm_config=None, **keys):
    config = {"container": project.target.image(f"{variant}_"), **(slurm_config or {})}
    return {"inline": inline, "slurm_config": config, "needs": [], **keys}


def environment_of(status, task):
    return dict(each.split("=", 1) for each in status.read(f"{task}/env").split("\0") if each)


@pytest.fixture
def hooks(project):
    """enroot runs a user's hooks too. This one notes what NVIDIA's and Mellanox's would find outside."""
    folder = project.folder / "enroot/hooks.d"
    folder.mkdir(parents=True)
    (folder / "note.sh").write_text(
        "#!/bin/bash\n"
        'echo "HOOK_SAW=$NVIDIA_DISABLE_REQUIRE/$MELLANOX_MARK/$NVIDIA_DRIVER_CAPABILITIES" >>"$ENROOT_ENVIRON"\n'
    )
    (folder / "note.sh").chmod(0o755)
    if PYTORCH_HOOK.exists():
        (folder / PYTORCH_HOOK.name).symlink_to(PYTORCH_HOOK)
    project.environment["ENROOT_CONFIG_PATH"] = str(folder.parent)


@on("docker", "pyxis", "enroot")
def test_a_lone_rank_in_an_ngc_image_has_the_tasks_values_and_so_do_the_hooks(project, hooks):
    values = {"SHADOWED": "task", "NVIDIA_DISABLE_REQUIRE": "1", "MELLANOX_MARK": "it's $x"}
    inline = (
        f"grep -z ^NVIDIA_DISABLE_REQUIRE= /proc/1/environ > $SANDBOX_OUTPUT/first || :; {SAVE_ENVIRONMENT}"
    )
    status = project.run({"a": in_image(project, "NGC", inline, environment=values)})
    env = environment_of(status, "a")
    assert not {"RANK", "LOCAL_RANK", "WORLD_SIZE"} & set(env)
    assert (env["SHADOWED"], env["FROM_BASH_ENV"], env["NVIDIA_DRIVER_CAPABILITIES"]) == (
        "task",
        "yes",
        "all",
    )
    if project.target.name == "docker":  # its hook reads the first process's environment
        assert status.read("a/first") == "NVIDIA_DISABLE_REQUIRE=1\0"
    else:
        assert env["HOOK_SAW"] == "1/it's $x/"


@on("pyxis")
def test_the_driver_capabilities_get_a_default_only_where_the_image_has_none(project, hooks):
    wants = {"gpus_per_node": 1}
    plain = {"inline": SAVE_ENVIRONMENT, "slurm_config": wants}
    tasks = {"plain": plain, "ngc": in_image(project, "NGC", SAVE_ENVIRONMENT, wants)}
    status = project.run(tasks, defaults={"sandbox": {"unpack": True}})
    assert environment_of(status, "plain")["HOOK_SAW"] == "//compute,utility,video"
    assert environment_of(status, "ngc")["HOOK_SAW"] == "//"


@pytest.mark.parametrize(
    ("devices", "of_image", "added"),
    [
        ("NVIDIA_VISIBLE_DEVICES=all", "", "NVIDIA_DRIVER_CAPABILITIES=compute,utility,video\n"),
        ("NVIDIA_VISIBLE_DEVICES=all", "NVIDIA_DRIVER_CAPABILITIES=all", ""),
        ("NVIDIA_VISIBLE_DEVICES=void", "", ""),
        ("unset NVIDIA_VISIBLE_DEVICES", "", ""),
    ],
)
def test_enroot_gets_that_default_where_it_shows_gpus(tmp_path, devices, of_image, added):
    """On its own, because NVIDIA's hook fails on a node with no driver."""
    (tmp_path / "environment").write_text(of_image)
    script = f'{devices}; ENROOT_ENVIRON=environment; source "$0"; environ'
    configuration = REPOSITORY / "launcher/sandbox/containers/enroot_config.sh"
    assert subprocess.check_output(["bash", "-euc", script, configuration], cwd=tmp_path, text=True) == added


@on("pyxis")
def test_a_shell_in_a_cuda_image_starts_on_a_cpu_node(project):
    project.pipeline({"a": in_image(project, "NGC", "true")})
    with open(project.write("typed", "echo version $PYTORCH_VERSION\n")) as typed:
        said, errors = project.start("shell", "p.yaml", "a", stdin=typed).communicate(timeout=200)
    assert "version 2.8.0" in said, errors


@on("docker")
def test_why_names_the_images_pip_constraint_and_its_advice_works(project, index):
    index.add("greeter", "2.0")
    task = in_image(project, "NGC", "greeter", reqs="greeter==2.0", environment=index.environment)
    said = project.run({"a": task}, expect=1).stderr
    assert "pip constraints file" in said and 'PIP_CONSTRAINT: ""' in said
    project.run({"a": task | {"environment": index.environment | {"PIP_CONSTRAINT": ""}}})


@on("docker", "podman", "pyxis", "enroot", "apptainer")
def test_the_entrypoint_activates_the_environment_for_the_command_and_its_reqs(project, index):
    inline = 'greeter; env-tool > "$SANDBOX_OUTPUT/said"; python -c "import sys; print(sys.path)" >> "$SANDBOX_OUTPUT/said"; [[ $PWD == "$SANDBOX_CODE" && $TOKEN == t ]]'
    keys = {"reqs": "greeter==1.0", "environment": index.environment | {"TOKEN": "host:MY_TOKEN"}}
    task = in_image(project, "MAMBA", inline, sandbox={"entrypoint": True}, **keys)
    prefix, path = project.run({"a": task}, env={"MY_TOKEN": "t"}).read("a/said").splitlines()
    assert prefix == "/opt/conda" and "/opt/conda/lib" in path


@on("docker")
def test_why_suggests_the_entrypoint_and_one_that_drops_the_command_fails(project):
    as_its_user = {"docker_user": "mambauser"}
    tasks = {
        "dropped": in_image(project, "VENV", "true", sandbox={"entrypoint": True}),
        "user": in_image(
            project, "MAMBA", "env-tool; touch ~/mine", as_its_user, sandbox={"entrypoint": True}
        ),
    }
    status = project.run(tasks, expect=1)
    assert status.states == {"dropped": "failed", "user": "succeeded"}
    assert (
        "sandbox.entrypoint: true"
        in project.run({"a": in_image(project, "MAMBA", "env-tool")}, expect=1).stderr
    )


@on("host")
def test_the_entrypoint_is_refused_with_no_container(project):
    project.pipeline({"a": {"inline": "true", "sandbox": {"entrypoint": True}}})
    assert "the host runtime has no entrypoint" in project.launcher("plan", "p.yaml", expect=2).stderr


@on("enroot")
def test_the_entrypoint_is_refused_where_the_image_file_records_none(tiny, project):
    said = tiny.run({"a": {"inline": "true", "sandbox": {"entrypoint": True}}}, expect=1).stderr
    assert "records no entrypoint" in said


@on("pyxis")
def test_mpi4py_sums_over_two_nodes_that_have_their_own_triton_caches(project):
    project.write(
        "total.py",
        """
        import os
        from mpi4py import MPI
        world = MPI.COMM_WORLD
        total, caches = world.allreduce(world.rank + 1), world.allgather(os.environ["TRITON_CACHE_DIR"])
        with open(f"{os.environ['SANDBOX_OUTPUT']}/{world.rank}", "w") as file:
            print(total, len(set(caches)), file=file)
        """,
    )
    loopback = {"OMPI_MCA_btl": "self,tcp", "OMPI_MCA_btl_tcp_if_include": "lo", "OMPI_MCA_pml": "ob1"}
    task = in_image(project, "MPI", "python total.py", {"nodes": 2, "mpi": "pmix"}, environment=loopback)
    status = project.run({"a": task})
    assert [status.read(f"a/{rank}") for rank in (0, 1)] == ["3 2", "3 2"]


@on("host", "docker", "slurm")
def test_a_task_reaches_its_own_services_past_a_proxy(project):
    fetch = "python3 -c 'import sys, urllib.request as web; web.urlopen(sys.argv[1])'"
    proxy = {"http_proxy": "http://127.0.0.1:9", "no_proxy": "", "NO_PROXY": "inside.example"}
    service = {
        "inline": 'exec python3 -m http.server --bind 127.0.0.1 "$SANDBOX_PORT"',
        "ready": {"command": f'{fetch} "http://localhost:$SANDBOX_PORT"', "timeout": 60},
    }
    inline = f'{fetch} "$SANDBOX_SERVICE_WEB_URL"; {SAVE_ENVIRONMENT}'
    status = project.run({"a": {"inline": inline, "environment": proxy, "services": {"web": service}}})
    env = environment_of(status, "a")
    assert env["no_proxy"] == env["NO_PROXY"] == "inside.example,localhost,127.0.0.1"


@on("apptainer")
def test_singularity_stands_in_for_apptainer_and_egl_finds_the_driver(tiny, project):
    programs = project.folder / "programs"
    programs.mkdir()
    (programs / "singularity").symlink_to(os.path.realpath(shutil.which("apptainer")))
    project.environment["PATH"] = f"{programs}:/usr/bin:/bin"
    if shutil.which("apptainer", path=project.environment["PATH"]):
        pytest.skip("Apptainer is one of the system's programs, so it cannot be hidden")
    project.stand_in("nvidia-smi", "echo 0, GPU-pretend")
    file = "share/glvnd/egl_vendor.d/10_nvidia.json"
    project.write(f"../{file}", "vendor")
    task = {"inline": f'cat /usr/{file} > "$SANDBOX_OUTPUT/said"', "slurm_config": {"gpus_per_node": 1}}
    status = project.run({"a": task}, env={"XDG_DATA_DIRS": str(project.folder / "share")})
    assert status.read("a/said") == "vendor"


@on("enroot")
def test_the_container_goes_where_only_a_writer_gets_an_exclusive_lock(tiny, project):
    """That is the rule on NFS."""
    project.stand_in(
        "flock",
        """
        if [[ $1 != --shared && ${*: -1} =~ ^[0-9]+$ ]] && grep -q '^flags:.*0$' "/proc/$$/fdinfo/${*: -1}"; then exit 65; fi
        exec /usr/bin/flock "$@"
        """,
    )
    (temporary := project.folder / "tmp").mkdir()
    project.run({"a": {"inline": "true"}}, env={"TMPDIR": str(temporary)})
    assert not list(temporary.glob("sandbox-enroot-*"))


@on("docker", "pyxis", "enroot", "apptainer")
@pytest.mark.parametrize("unpack", [False, True])
def test_an_images_variables_hold_and_so_does_its_home_unless_yours_is_mounted(project, unpack):
    inline = f'echo "$HOME" > "$SANDBOX_OUTPUT/home"; {SAVE_ENVIRONMENT}'
    tasks = {
        "a": in_image(project, "MAMBA", inline),
        "b": in_image(project, "MAMBA", inline, {"mount_home": True}),
    }
    status = project.run(tasks, defaults={"sandbox": {"unpack": unpack}})
    assert (status.read("a/home"), status.read("b/home")) == ("/opt/home", os.path.expanduser("~"))
    assert environment_of(status, "a")["AWKWARD"] == '{"rpath": "$ORIGIN/`lib`"}'


@on("docker")
def test_ranks_that_mpi_cannot_join_are_refused(project):
    project.pipeline({"a": in_image(project, "MPI", "true", {"ntasks_per_node": 2, "mpi": "pmix"})})
    assert "only Slurm can join ranks by MPI" in project.launcher("run", "p.yaml", expect=2).stderr
    project.launcher("run", "p.yaml", "a.slurm_config.mpi=none")
