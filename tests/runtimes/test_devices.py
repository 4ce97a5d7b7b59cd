"""How GPUs and the cluster's network reach a sandbox. There is neither here, so only the wiring is tested."""

import shutil
from types import SimpleNamespace

import pytest

from launcher.model.pipeline import Isolation, Resources
from launcher.plan.sandbox import Sandbox
from launcher.runtimes.base import LocalNode
from launcher.runtimes.docker.container import ContainerNode
from launcher.runtimes.docker.users import User
from tests.runtimes.test_engines import engine_like

on = pytest.mark.on
THREE_GPUS = "printf '0, GPU-aa\\n1, GPU-bb\\n2, GPU-cc\\n'"


@on("host", "nemo-local", "apptainer")
def test_local_gpus_are_named_by_number_in_the_order_of_the_bus(project):
    project.stand_in("nvidia-smi", THREE_GPUS)
    inline = 'echo "$CUDA_VISIBLE_DEVICES $CUDA_DEVICE_ORDER" > "$SANDBOX_OUTPUT/seen"'
    for allowed, expected in (("GPU-c,1", "2,1"), ("MIG-x,0", "MIG-x,GPU-aa")):
        shell = {"CUDA_VISIBLE_DEVICES": allowed, "CUDA_DEVICE_ORDER": "FASTEST_FIRST"}
        status = project.run({"a": {"inline": inline, "slurm_config": {"gpus_per_node": 2}}}, env=shell)
        assert status.read("a/seen") == f"{expected} PCI_BUS_ID"


@pytest.mark.parametrize(
    ("kernel", "expected"), [("6.6.87.2-microsoft-standard-WSL2", "1"), ("6.8.0-45-generic", None)]
)
def test_a_container_is_told_its_gpus_where_the_engine_cannot_hide_the_others(
    tmp_path, monkeypatch, kernel, expected
):
    engine, asked = engine_like(KernelVersion=kernel), {}
    engine.client.create_container = lambda image, **options: asked.update(options) or {"Id": "made"}
    engine.client.attach_socket = engine.client.start = lambda *_, **__: None
    engine.client.inspect_image = lambda image: {"Config": {}}
    sandbox = Sandbox(
        run_id="run",
        runtime="docker",
        image="image",
        binds=(),
        view=SimpleNamespace(code="/code", library="/library"),
        resources=Resources(),
        isolation=Isolation(),
        entry_arguments=(),
    )
    user = User(*engine.caller, "me", "/home/me", [], {})
    monkeypatch.setattr("launcher.runtimes.docker.container.resolve_user", lambda *_: user)
    node = LocalNode("node", 0, ("GPU-bb",), {}, tmp_path, tmp_path / "log", gpu_numbers=("1",))
    ContainerNode(engine, sandbox, node)
    assert asked["environment"].get("CUDA_VISIBLE_DEVICES") == expected
    assert asked["host_config"]["DeviceRequests"][0]["DeviceIDs"] == ["GPU-bb"]


@on("slurm-enroot", "slurm-apptainer")
def test_a_steps_network_settings_reach_its_container(project):
    project.stand_in("srun", f'exec {shutil.which("srun")} --task-prolog="${{0%/*}}/prolog" "$@"')
    project.stand_in("prolog", "echo export SLINGSHOT_VNIS=4034")
    status = project.run({"a": {"inline": 'echo "$SLINGSHOT_VNIS" > "$SANDBOX_OUTPUT/seen"'}})
    assert status.read("a/seen") == "4034"


@on("slurm-apptainer")
def test_apptainer_gets_the_sites_binds_but_not_the_users_files(project):
    fabric = project.write("../fabric/libfabric.so", "library").parent
    binds = (f"{fabric}:/opt/cray/libfabric", project.folder, "/no/such/folder", f"{fabric}:/scratchspace")
    settings = project.write("../etc/apptainer.conf", "".join(f"bind path = {bind}\n" for bind in binds))
    project.stand_in(
        "apptainer",
        f"""[[ $1 == buildcfg ]] && exec echo APPTAINER_CONFDIR={settings.parent}
        exec {shutil.which("apptainer")} "$@" """,
    )
    inline = f"""cat /opt/cray/libfabric/libfabric.so > "$SANDBOX_OUTPUT/$RANK"
        [[ ! -w /opt/cray/libfabric && ! -e {project.root} ]]"""
    status = project.run({"a": {"inline": inline, "slurm_config": {"ntasks_per_node": 2}}})
    assert status.read("a/0") == status.read("a/1") == "library"


@on("host", "docker", "hold")
def test_neighbours_get_ports_of_their_own_for_lightning_jax_and_nim(project):
    note = 'echo $MASTER_PORT $JAX_COORDINATOR_PORT $NIM_BACKEND_PORT > "$SANDBOX_OUTPUT/%s"'
    service = {
        "inline": note % "ports$SANDBOX_REPLICA" + "; sleep 300",
        "ready": {"command": 'test -s "$SANDBOX_OUTPUT/ports$SANDBOX_REPLICA"'},
        "replicas": 2,
    }
    inline = note % "ports" + '; ((SLURM_NTASKS == 1)); test -n "$SLURM_JOB_ID" -a -n "$SLURM_STEP_NODELIST"'
    status = project.run({"a": {"inline": inline, "services": {"nim": service}}})
    ports = [port for name in ("", 0, 1) for port in status.read(f"a/ports{name}").split()]
    assert len(set(ports)) == len(ports) == 8
