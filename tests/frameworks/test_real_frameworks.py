"""Real Lightning, Hydra and JAX, with programs that know nothing of the launcher but where results go."""

import json
import os
import tempfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.heavy

LIGHTNING = "torch==2.13.0 lightning==2.6.6"
PATIENCE = 3600
EMIT = """
import json, os

def emit(**metrics):
    with open(os.environ["SANDBOX_OUTPUT"] + "/metrics.json", "w") as file:
        json.dump(metrics, file)
"""
MODEL = """
import lightning, torch

class Model(lightning.LightningModule):
    '''Each step adds the rate times the batch, averaged over the ranks, to its weight.'''

    def __init__(self, rate):
        super().__init__()
        self.rate, self.weight = rate, torch.nn.Parameter(torch.zeros(1))

    def training_step(self, batch):
        return -(self.weight * batch).sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=self.rate)
"""


@pytest.fixture
def run(project):
    """Runs tasks that install their packages only once for all tests."""
    cache = Path(os.environ.get("LAUNCHER_TEST_SHARE", tempfile.gettempdir()), f"heavy-cache-{os.getuid()}")
    cache.mkdir(exist_ok=True)
    project.home.mkdir(exist_ok=True)
    (project.home / "cache").symlink_to(cache)
    project.profile(environment={"OMP_NUM_THREADS": "1"})
    project.write("emit.py", EMIT)
    project.write("model.py", MODEL)

    def run(task, *arguments):
        # An install would use up the time of a task with a limit.
        project.pipeline({"install": {"inline": "true", "reqs": task["reqs"]}, "a": task})
        return project.json("run", "p.yaml", *arguments, timeout=PATIENCE)

    return run


def metrics_of(status, shard):
    return json.loads(status.read(f"a/{shard}/metrics.json"))


@pytest.mark.on("host", "slurm")
def test_each_point_of_a_lightning_sweep_continues_from_its_own_checkpoint(project, run):
    """Lightning saves its state in the working folder at the signal, and loads whatever it finds there."""
    project.write(
        "train.py",
        """
        import os, sys, time
        import lightning, torch
        from emit import emit
        from model import Model

        class Pace(lightning.Callback):
            def on_train_start(self, trainer, model):
                self.began_at = trainer.global_step

            def on_train_batch_start(self, trainer, model, *_):
                if trainer.global_step == 3 and os.environ["SANDBOX_ATTEMPT"] == "1":
                    time.sleep(3600)

        model, pace = Model(float(sys.argv[1])), Pace()
        trainer = lightning.Trainer(max_steps=10, callbacks=[pace], logger=False, enable_checkpointing=False)
        trainer.fit(model, torch.utils.data.DataLoader(torch.ones(100)))
        emit(weight=model.weight.item(), began_at=pace.began_at)
        """,
    )
    task = {
        "script": "train.py",
        "args": ["<<sweep.rate>>"],
        "sweep": {"rate": [1, 100]},
        "reqs": LIGHTNING,
        "continuations": 2,
        "slurm_config": {"time": "80s", "signal": "USR1@30"},
    }
    status = run(task)
    assert [metrics_of(status, shard) for shard in (0, 1)] == [
        {"weight": 10 * rate, "began_at": 3} for rate in (1, 100)
    ]


@pytest.mark.on("host", "slurm")
def test_lightning_averages_over_two_nodes(project, run):
    project.write(
        "train.py",
        """
        import lightning, torch
        from emit import emit
        from model import Model

        model = Model(1)
        trainer = lightning.Trainer(accelerator="cpu", devices=1, num_nodes=2, strategy="ddp", max_epochs=1)
        trainer.fit(model, torch.utils.data.DataLoader(torch.tensor([1.0, 2.0, 4.0, 8.0])))
        if trainer.is_global_zero:
            emit(weight=model.weight.item(), ranks=trainer.world_size)
        """,
    )
    status = run({"script": "train.py", "reqs": LIGHTNING, "slurm_config": {"nodes": 2}})
    assert status.task("a")["metrics"] == {"weight": 15 / 2, "ranks": 2}


@pytest.mark.on("host", "slurm")
def test_each_point_of_a_hydra_sweep_has_its_own_outputs(project, run):
    project.write("config.yaml", "rate: 0\nhydra: {run: {dir: outputs/same-second}}\n")
    project.write(
        "train.py",
        """
        import os, pathlib, time
        import hydra, omegaconf
        from emit import emit

        @hydra.main(config_path=".", config_name="config", version_base=None)
        def main(config):
            output = pathlib.Path(os.environ["SANDBOX_OUTPUT"])
            (output / "begun").touch()
            while len(list(output.parent.glob("*/begun"))) < 2:
                time.sleep(0.1)
            (saved,) = pathlib.Path("outputs").glob("**/config.yaml")
            emit(saved_rate=omegaconf.OmegaConf.load(saved).rate)

        main()
        """,
    )
    task = {"script": "train.py", "args": ["rate=<<sweep.rate>>"], "sweep": {"rate": [1, 2]}}
    status = run(task | {"reqs": "hydra-core==1.3.8"})
    assert [metrics_of(status, shard) for shard in (0, 1)] == [{"saved_rate": 1}, {"saved_rate": 2}]


@pytest.mark.on("host", "slurm")
@pytest.mark.parametrize("ranks", [1, 2])
def test_two_shards_of_jax_each_meet_their_own_ranks(project, run, ranks):
    project.write(
        "train.py",
        """
        import os, pathlib, sys, time
        import jax
        from jax.experimental import multihost_utils
        from emit import emit

        jax.distributed.initialize(initialization_timeout=120)
        output = pathlib.Path(os.environ["SANDBOX_OUTPUT"])
        (output / "begun").touch()
        while len(list(output.parent.glob("*/begun"))) < 2:
            time.sleep(0.1)
        gathered = multihost_utils.process_allgather(jax.numpy.array(int(sys.argv[1]) + jax.process_index()))
        if jax.process_index() == 0:
            emit(total=int(gathered.sum()), ranks=jax.process_count())
        """,
    )
    task = {"script": "train.py", "args": ["<<sweep.x>>"], "sweep": {"x": [10, 1000]}, "reqs": "jax==0.10.2"}
    size = {"ntasks_per_node": ranks, "time": "10m"}
    status = run(task | {"slurm_config": size}, "--pack=2", "--time=1h")
    assert [metrics_of(status, shard) for shard in (0, 1)] == [
        {"total": sum(range(x, x + ranks)), "ranks": ranks} for x in (10, 1000)
    ]
