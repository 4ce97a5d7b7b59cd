"""Run one pipeline on a laptop, in Docker or on Slurm, with the same meaning everywhere.

from launcher import load, submit

status = submit(load("pipeline.yaml"), cluster="lab").wait()
"""

from importlib import import_module
from typing import TYPE_CHECKING

from launcher.version import __version__

if TYPE_CHECKING:
    from launcher.api.holds import list_holds, release_hold, start_hold
    from launcher.api.listing import list_runs
    from launcher.api.nel import nel_to_yaml, plan_nel, submit_nel
    from launcher.api.python_api import plan_pipeline, submit, submit_many
    from launcher.api.results.differences import diff_runs
    from launcher.api.results.library import compare_runs, fetch_outputs, get_results, html_report
    from launcher.api.run import Run, open_run
    from launcher.config.classes import SandboxPipeline, SandboxTask, SlurmConfig, TypedTask
    from launcher.config.load import load
    from launcher.errors import InputError, LauncherError, TargetError

__all__ = [
    "InputError",
    "LauncherError",
    "Run",
    "SandboxPipeline",
    "SandboxTask",
    "SlurmConfig",
    "TargetError",
    "TypedTask",
    "__version__",
    "compare_runs",
    "diff_runs",
    "fetch_outputs",
    "get_results",
    "html_report",
    "list_holds",
    "list_runs",
    "load",
    "nel_to_yaml",
    "open_run",
    "plan_nel",
    "plan_pipeline",
    "release_hold",
    "start_hold",
    "submit",
    "submit_many",
    "submit_nel",
]

# Imported on first use, since every command pays for what this file imports.
_MODULES = {
    "api.run": ("Run", "open_run"),
    "api.listing": ("list_runs",),
    "api.holds": ("list_holds", "release_hold", "start_hold"),
    "api.nel": ("nel_to_yaml", "plan_nel", "submit_nel"),
    "api.python_api": ("plan_pipeline", "submit", "submit_many"),
    "api.results.library": ("compare_runs", "fetch_outputs", "get_results", "html_report"),
    "api.results.differences": ("diff_runs",),
    "errors": ("InputError", "LauncherError", "TargetError"),
    "config.load": ("load",),
    "config.classes": ("SandboxPipeline", "SandboxTask", "SlurmConfig", "TypedTask"),
}


def __getattr__(name: str) -> object:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"launcher.{module}"), name)
    raise AttributeError(f"module 'launcher' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
