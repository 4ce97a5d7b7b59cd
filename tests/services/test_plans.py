"""What is decided about shared services before anything runs."""

import re

import pytest
import yaml
from msgspec.structs import replace

from launcher import load, plan_pipeline
from launcher.api.submit.planning import make_plan, preview
from launcher.backends import backend_for
from launcher.config.amend import amend
from launcher.config.resolve import resolve_file
from launcher.errors import InputError

LLM = {"inline": "serve"}
USER = {"inline": "score", "uses": ["llm"], "needs": []}
NODES = "batch*|3|32|64000|gpu:8|4:00:00|0/3/0/3"


@pytest.fixture
def resolve(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LAUNCHER_CLUSTERS", str(tmp_path / "clusters.yaml"))
    clusters = {
        "lab": {"backend": "slurm"},
        "whole": {"backend": "slurm", "gpu_option": "none"},
        "cloud": {"backend": "nemo", "executor": {"_target_": "nemo_run.LocalExecutor"}},
    }
    (tmp_path / "clusters.yaml").write_text(yaml.safe_dump({"clusters": clusters}))

    def resolved(tasks, services, *overrides, cluster="lab", **flags):
        document = {"pipeline": {"services": services, "tasks": tasks}}
        (tmp_path / "p.yaml").write_text(yaml.safe_dump(document, sort_keys=False))
        return resolve_file("p.yaml", overrides, cluster=cluster, **flags)

    return resolved


@pytest.mark.parametrize(
    ("tasks", "llm", "message"),
    [
        ({"a": USER | {"uses": ["lmm"]}}, {}, "uses: unknown service 'lmm'"),
        ({"a": USER}, {"needs": ["b"]}, "needs: unknown task 'b'"),
        ({"a": USER, "b": {"inline": "x"}}, {"needs": ["b"]}, "llm waits for a, which uses it"),
        ({"a": USER | {"needs": ["llm"]}}, {}, "llm is a service; write"),
        ({"llm": USER}, {}, "a task and a service are both named 'llm'"),
        ({"a": USER | {"services": {"llm": LLM}}}, {}, "has a service 'llm' of its own"),
        ({"a": USER | {"sweep": {"x": [1]}}}, {"inline": "serve <<sweep.x>>"}, "unknown sweep variable 'x'"),
        ({"a": USER}, {"inline": "serve models/$SANDBOX_SHARD"}, "it has no .SANDBOX_SHARD"),
        (
            {"b": {"inline": "x", "sweep": {"x": [1, 2]}}, "a": USER | {"needs_each": ["b"]}},
            {"needs": ["b"]},
            "llm needs all of b",
        ),
        ({"a": USER | {"sandbox": {"network": "none"}}}, {}, "would cut the task off"),
        ({"a": USER}, {"retries": 1}, "retries is a key of tasks"),
        (
            {"a": USER | {"slurm_config": {"qos": "x"}}, "b": USER | {"slurm_config": {"qos": "y"}}},
            {},
            "one qos",
        ),
        (
            {
                n: USER | {"slurm_config": {"additional_parameters": {"comment": n, "exclude": n}}}
                for n in "ab"
            },
            {},
            "one --exclude, but a asks for a and b asks for b",
        ),
    ],
)
def test_a_mistake_is_named(resolve, tasks, llm, message):
    with pytest.raises(InputError, match=message):
        preview(resolve(tasks, {"llm": LLM | llm}))


@pytest.mark.parametrize(
    ("cluster", "message"), [("cloud", "cannot share a service"), ("whole", "separate GPUs")]
)
def test_a_cluster_that_cannot_share_refuses(resolve, cluster, message):
    if cluster == "cloud":
        pytest.importorskip("nemo_run")
    with pytest.raises(InputError, match=message):
        preview(resolve({"a": USER}, {"llm": LLM | {"slurm_config": {"gpus_per_node": 1}}}, cluster=cluster))


def test_it_survives_resume_and_python_and_only(resolve):
    tasks = {"first": {"inline": "x"}, "second": {"inline": "x"}, "a": USER}
    services = {"llm": LLM | {"needs": ["second"], "replicas": 2}, "spare": LLM}
    resolution = resolve(tasks, services, "llm.environment.A=1")
    assert "no task uses spare" in str(resolution.warnings[0])
    assert amend(resolution.pipeline, []) == resolution.pipeline
    assert resolution.feeds.of("a").overrides == {"services.llm.environment.A": "1"}
    assert plan_pipeline(load("p.yaml"))["services"][0]["replicas"] == 2
    chosen = resolve(tasks, services, only=["first", "a"]).pipeline
    assert chosen.tasks[1].needs == chosen.tasks[1].services[0].needs == ("first",)


def requests(resolution):
    backend = backend_for(resolution)
    plan = make_plan(resolution, replace(backend.assume(), node_kinds=NODES))
    return [group.users for group in plan.groups], {
        job.task.name: job for job in backend.as_queued(plan).jobs
    }


def test_a_pack_with_a_service_has_time_for_continuations_and_does_not_guess_for_items(resolve):
    def time_limits(tasks):
        resolution = resolve(tasks, {"llm": LLM}, pack=1)
        backend = backend_for(resolution)
        files = backend.render(make_plan(resolution, backend.assume()))
        return re.findall("#SBATCH --time=(.*)", "".join(files.values()))

    hour = {"slurm_config": {"time": "1h", "signal": "USR1@60"}}
    assert time_limits({"a": USER | hour | {"continuations": 2}}) == ["03:01:00"]
    assert (
        time_limits(
            {"a": USER | hour, "b": {"inline": "x", "for_each": {"task": "a", "files": "*.pt"}} | hour}
        )
        == []
    )


def test_a_user_that_waits_for_other_work_is_in_another_job(resolve):
    tasks = {"train": {"inline": "x"}, "a": USER, "b": USER | {"needs": ["a"]}}
    tasks |= {"c": USER | {"needs": ["train"]}, "report": {"inline": "x", "needs": ["a"]}}
    groups, jobs = requests(resolve(tasks, {"llm": LLM}))
    assert groups == [("a", "b"), ("c",)]
    assert {name: (job.after_success, job.after_end) for name, job in jobs.items()} == {
        "train": ((), ()),
        "serve+1": ((), ()),
        "serve+2": (("train",), ()),
        "report": ((), ("serve+1",)),
    }


def test_a_job_has_no_gpus_for_a_service_whose_users_must_wait(resolve):
    services = dict.fromkeys(("llm", "other", "judge"), LLM | {"slurm_config": {"gpus_per_node": 3}})
    first, second = (USER | {"uses": [name, "judge"]} for name in ("llm", "other"))
    for needs, expected in (
        (["a"], [("a",), ("b",)]),
        ([], [("a", "b")]),
    ):  # a node is too small for all three
        groups, jobs = requests(resolve({"a": first, "b": second | {"needs": needs}}, services))
        assert groups == expected
        assert {job.allocation.gpus_per_node for job in jobs.values()} == {6}


@pytest.mark.parametrize(
    ("server_gpus", "wants", "size"),
    [
        (4, {"array": "0-7", "time": 60}, (1, 16 + 8, 4, 3600)),
        (4, {"array": "0-99", "time": 60}, (1, 32, 4, 4 * 3600)),
        (4, {"array": "0-99%2"}, (1, 16 + 2, 4, None)),
        (4, {"array": "0-99", "gpus_per_node": 1}, (1, 32, 8, None)),
        (8, {"array": "0-1", "gpus_per_node": 1}, (2, 32, 8, None)),
    ],
)
def test_the_job_has_room_for_as_many_users_as_fit(resolve, server_gpus, wants, size):
    llm = LLM | {"slurm_config": {"gpus_per_node": server_gpus}}
    asked = requests(resolve({"a": USER | {"slurm_config": wants}}, {"llm": llm}))[1]["serve+1"].allocation
    assert (asked.nodes, asked.cpus_per_task, asked.gpus_per_node, asked.time_seconds) == size
