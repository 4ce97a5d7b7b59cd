"""The behaviour suite's targets that go through nemo-run, as (name, needs, profile)."""

NEMO_TARGETS = (
    ("nemo-local", ("nemo",), {"backend": "nemo", "executor": {"_target_": "nemo_run.LocalExecutor"}}),
    (
        "nemo-slurm",
        ("nemo", "slurm"),
        {"backend": "nemo", "executor": {"_target_": "nemo_run.SlurmExecutor"}},
    ),
)


def complete_nemo_profile(profile, folder):
    """Slurm's jobs go to a folder that its tunnel names, as a nemo-run user's would."""
    if profile["executor"]["_target_"] != "nemo_run.SlurmExecutor":
        return profile
    tunnel = {"_target_": "nemo_run.LocalTunnel", "job_dir": str(folder / "jobs")}
    return profile | {"executor": profile["executor"] | {"tunnel": tunnel}}
