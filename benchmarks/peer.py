"""The same work through nemo-run, for comparison: peer.py plan|docker|slurm|submit|status."""

import os
import sys

import docker
import nemo_run as run


def slurm_executor(**more: object) -> object:
    return run.SlurmExecutor(
        account="bench",
        nodes=1,
        ntasks_per_node=1,
        time="00:05:00",
        tunnel=run.LocalTunnel(job_dir=""),
        **more,
    )


def main(work: str) -> None:
    script = run.Script(inline="true")
    if work == "status":
        run.Experiment.from_title("submit").status()
        return
    with run.Experiment(work) as experiment:
        if work == "docker":
            # By id, or nemo-run would first try to pull it.
            image = docker.from_env().images.get(os.environ["LAUNCHER_TEST_IMAGE"]).id
            executor = run.DockerExecutor(container_image=image, network="host")
            experiment.add(script, executor=executor, name="task")
            experiment.run(detach=False)
        elif work == "slurm":
            executor = slurm_executor(container_image=os.environ["LAUNCHER_TEST_SQSH"])
            experiment.add(script, executor=executor, name="task")
            experiment.run(detach=False)
        else:
            for number in range(5 if work == "plan" else 100):
                executor = slurm_executor(additional_parameters={"begin": "now+1hour"})
                experiment.add(script, executor=executor, name=f"bench{number}")
            if work == "plan":
                experiment.dryrun()
            else:
                experiment.run(detach=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
