"""The launcher's own defaults for CPUs and memory shrink to what the nodes have."""

import pytest

from launcher.backends.slurm.nodes import nodes_of, smallest_node
from launcher.model.pipeline import Resources
from tests.holds.test_sharing import task
from tests.sites.test_placement import server, two_sockets  # noqa: F401


@pytest.mark.on("strict")
@pytest.mark.usefixtures("two_sockets")
def test_defaults_fit_a_node_of_eight_cpus_in_a_job_a_pack_and_a_hold(project):
    tasks = {
        "cpus": task("true") | {"services": {"s": server(2, gpus_per_node=1)}},
        "memory": task("true", mem="50G") | {"services": {"s": server(gpus_per_node=1)}},
    }
    project.pipeline(tasks)
    project.launcher("check", "p.yaml")
    project.run(tasks)
    project.run(tasks, "--pack=1")
    project.run({"a": task("true", cpus_per_task=9) | {"services": {"s": server(gpus_per_node=1)}}}, expect=3)
    project.run(tasks, "--in", project.start_hold("--gpus=4", "--mem=55G")["name"])


@pytest.mark.parametrize(
    ("partition", "least", "expected"),
    [
        (None, Resources(gpus_per_node=2), (8, 9000)),
        (None, Resources(gpus_per_node=8), (64, 90000)),
        (None, Resources(gpus_per_node=2, cpus_per_task=9), (64, 90000)),
        (None, Resources(gpus_per_node=2, mem_mib=20000), (8, 90000)),
        ("plain,other", Resources(gpus_per_node=2), (16, 0)),  # it manages neither GPUs nor memory
        ("nonesuch", Resources(), None),
    ],
)
def test_the_smallest_node_that_can_take_the_job_sets_the_limit(partition, least, expected):
    listing = (
        "gpu*|2|4|10000|(null)|infinite|0/2/0/2\n"
        "gpu*|2|8|10000|gpu:t4:1(S:0),gpu:a10:1(S:1)|infinite|0/2/0/2\n"
        "gpu*|1|64|100000|nic:1,gpu:8(S:0-1)|infinite|0/1/0/1\n"
        "plain|1|16|1|(null)|infinite|0/1/0/1"
    )
    assert smallest_node(nodes_of(listing, partition), least) == expected
