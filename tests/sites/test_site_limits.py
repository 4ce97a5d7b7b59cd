"""What a site limits or demands: jobs in the queue, files, a cluster's name, and room for an import."""

import os
import re
import socket
from pathlib import Path
from types import SimpleNamespace

import pytest

from launcher.agent import commands
from launcher.agent.login.limits import free_inodes
from launcher.agent.login.orders import SubmitOrders
from launcher.agent.login.submit import choose_options
from launcher.agent.wire import loads
from tests.support.targets import has


def found(report, result):
    return "\n".join(each["detail"] for each in report["checks"] if each["result"] == result)


@pytest.mark.on("strict")
@pytest.mark.parametrize(("payer", "limit"), [({"account": "small"}, 3), ({"qos": "few"}, 4)])
def test_check_counts_tasks_and_shards_against_the_submit_limit(project, payer, limit):
    def pipeline(jobs):
        shards = {"inline": "true", "slurm_config": payer | {"array": f"2-{jobs}%1"}}
        project.pipeline({"a": {"inline": "true", "slurm_config": payer}, "b": shards})

    pipeline(limit)
    project.json("check", "p.yaml")
    pipeline(limit + 1)
    assert f"queues {limit + 1} jobs at once" in found(project.json("check", "p.yaml", expect=3), "failed")
    assert "MaxSubmit" in project.launcher("run", "p.yaml", expect=3).stderr
    assert not list(project.home.glob("runs/*/records/tasks/*/*"))


@pytest.mark.on("strict")
@pytest.mark.skipif(not has("nemo"), reason="needs nemo-run")
def test_check_knows_the_submit_limit_of_a_slurm_executors_account(project):
    tunnel = {"_target_": "nemo_run.LocalTunnel", "job_dir": str(project.folder / "jobs")}
    executor = {"_target_": "nemo_run.SlurmExecutor", "account": "small", "tunnel": tunnel}
    project.profile(backend="nemo", executor=executor, slurm_config={})
    project.pipeline({name: {"inline": "true"} for name in "abcd"})
    assert "queues 4 jobs at once" in found(project.json("check", "p.yaml", expect=3), "failed")


@pytest.mark.parametrize(
    ("inodes", "quota", "expected"),
    [
        ((1000, 600), "", 600),
        ((0, 0), "", None),
        ((1000, 600), "/lustre/a-long-name\n    512 0 0 - 90 100 200 -\n", 10),
        ((1000, 600), "Disk quotas for user me (uid 1):\n /dev/a 512 0 0 0 120* 100 200 1767000000\n", 0),
        ((1000, 600), "/lustre 512 100 100 - 90 0 0 -", 600),
    ],
)
def test_free_inodes_are_the_fewest_that_any_limit_leaves(inodes, quota, expected, monkeypatch):
    monkeypatch.setattr(os, "statvfs", lambda _: SimpleNamespace(f_files=inodes[0], f_favail=inodes[1]))
    monkeypatch.setattr(commands, "run", lambda _: commands.Reply(0, quota, ""))
    assert free_inodes("/") == expected


@pytest.mark.on("slurm")
def test_check_names_an_inode_quota(project):
    project.pipeline({"a": {"inline": "true"}})
    project.stand_in("lfs", "echo /lustre 512 0 0 - 997 1000 2000 -")
    assert "room for 3 more files" in found(project.json("check", "p.yaml", expect=3), "failed")


@pytest.mark.on("pyxis")
def test_check_warns_if_enroot_unpacks_in_the_home_folder(project):
    project.pipeline({"a": {"inline": "true"}})
    assert "home folder" not in found(project.json("check", "p.yaml"), "warning")
    unconfigured = {"ENROOT_SYSCONF_PATH": str(project.folder)}
    assert "home folder" in found(project.json("check", "p.yaml", env=unconfigured), "warning")


@pytest.mark.on("strict")
def test_a_named_cluster_is_reached_where_the_default_one_is_another(project):
    conf = Path(os.environ["SLURM_CONF"]).read_text().replace("ClusterName=strict", "ClusterName=other")
    with socket.socket() as silent:  # the default cluster's controller, which refuses every connection
        silent.bind(("127.0.0.1", 0))
        conf = re.sub(r"(?<=SlurmctldPort=)\d+", f"{silent.getsockname()[1]}\nMessageTimeout=2", conf)
        project.environment["SLURM_CONF"] = str(project.write("other.conf", conf))
        project.profile(slurm_cluster="strict")
        tasks = {
            "a": {"inline": "((SANDBOX_ATTEMPT == 2))", "retries": 1},
            "b": {"inline": "echo yes >$SANDBOX_OUTPUT/on; sleep 600"},
        }
        status = project.detach(tasks)
        project.await_output(status, "b/on")
        assert project.json("cancel", status.id).states == {"a": "succeeded", "b": "cancelled"}
    project.assert_nothing_left(status.id)


@pytest.mark.on("slurm")
@pytest.mark.parametrize(
    ("profile", "refused", "expected"),
    [
        ({}, "nothing", {"time-min": "30", "cpus-per-task": "4", "mem": "16G", "qos": None}),
        ({}, "--mem", {"time-min": "30", "cpus-per-task": "4", "mem": None, "qos": None}),
        (
            {"prepare_qos": "io", "prepare_cpus": 2, "prepare_mem": "1G", "prepare_time": "3h"},
            "nothing",
            {"time-min": None, "time": "03:00:00", "cpus-per-task": "2", "mem": "1G", "qos": "io"},
        ),
    ],
)
def test_the_import_job_has_a_size_and_qos_of_its_own(project, profile, refused, expected, monkeypatch):
    project.profile(runtime="pyxis", cpu_partition="cpu", **profile)
    config = {"container": "python:3.12", "gpus_per_node": 1, "time": 5, "qos": "gpu-only"}
    project.pipeline({"a": {"inline": "true", "slurm_config": config}})
    scripts = project.json("plan", "p.yaml")["scripts"]
    project.stand_in("sbatch", f"[[ $1 == --test-only && $* != *{refused}* ]]")
    monkeypatch.setenv("PATH", project.environment["PATH"])
    chosen = " ".join(choose_options(loads(SubmitOrders, scripts["submit.json"].encode()).jobs[0]))
    options = dict(
        re.findall(r"--([\w-]+)=(\S+)", scripts["prepare+1.sbatch"].partition("\n\n")[0] + " " + chosen)
    )
    assert {name: options.get(name) for name in expected} == expected
