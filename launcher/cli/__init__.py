"""The command line. Each command is imported only when it is the one that runs."""

import atexit
import gc as collector
import os
import signal
import sys
from contextlib import ExitStack, suppress
from importlib import import_module
from itertools import takewhile
from typing import NoReturn

import click

from launcher.cli.interrupts import handle_ctrl_c
from launcher.errors import INTERRUPTED, LauncherError, Problem, TargetError
from launcher.version import __version__

# Each command's `module:function` in commands/, and its summary, so that `--help` imports none of them.
GROUPS = {
    "Write and check a pipeline": {
        "init": ("authoring:init", "Write a starter pipeline.yaml and clusters.yaml."),
        "plan": ("plan:plan", "Show what `run` would submit, without running anything."),
        "check": ("check:check", "Check a pipeline against the real machine or cluster."),
        "shell": ("shell:shell", "Open bash in a task's sandbox, to try things by hand."),
    },
    "Start and stop runs": {
        "run": ("run:run", "Run a pipeline, show its logs and wait for it."),
        "resume": ("run:resume", "Finish a run: repeat its tasks that did not succeed."),
        "rerun": ("run:repeat", "Start a new run with the code and settings of an earlier one."),
        "cancel": ("run:cancel", "Stop a run, or one of its tasks."),
        "prune": ("run:prune", "Stop some points of a sweep, and let the rest go on."),
        "hold": ("hold:hold", "Keep a Slurm allocation, so that runs skip the queue."),
        "nel": ("nel:nel", "Run a NeMo Evaluator Launcher configuration."),
    },
    "Follow runs and read their results": {
        "ls": ("runs:ls", "List runs, newest first."),
        "status": ("runs:status", "Show the state of a run and its tasks."),
        "wait": ("run:wait", "Wait for a run to end."),
        "logs": ("logs:logs", "Print the logs of a run, or of one of its tasks."),
        "results": ("results:results", "Show and compare metrics, and fetch outputs."),
        "diff": ("diff:diff", "Show what differs between two runs."),
        "tag": ("runs:tag", "Give a run a name, which also keeps it from `gc --older-than`."),
        "usage": ("usage:usage", "Compare the resources used with those requested."),
    },
    "Debug a run": {
        "why": ("why:why", "Explain the first failure of a run, and suggest a fix."),
        "top": ("live:top", "Show the current CPU, memory and GPU use of each rank."),
        "stacks": ("live:stacks", "Show the stack trace of each rank, to find a hang."),
        "exec": ("live:exec_command", "Run a command, or bash, inside a running task."),
        "forward": ("live:forward", "Forward a port of a running task to this machine."),
    },
    "Set up and clean up": {
        "doctor": ("check:doctor", "Show which tools and runtimes work on this machine."),
        "image": ("image:image", "Pull, build, list and delete cached container images."),
        "gc": ("gc:gc", "Free disk space by deleting caches and old runs."),
        "schema": ("authoring:schema", "Print the JSON Schema of pipeline files, for editors."),
        "completion": ("completion:completion", "Print the tab completion script for your shell."),
    },
}
COMMANDS = {name: place for commands in GROUPS.values() for name, (place, _) in commands.items()}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, COMMANDS))
        for title, commands in GROUPS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(width), summary) for name, (_, summary) in commands.items()])

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module, _, name = COMMANDS[cmd_name].partition(":")
        command: click.Command = getattr(import_module(f"launcher.cli.commands.{module}"), name)
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name = args[0]
        if name not in COMMANDS and not name.startswith("-") and not ctx.resilient_parsing:
            from difflib import get_close_matches

            guesses = (
                [f"run {name}"]
                if name.endswith((".yaml", ".yml"))
                else get_close_matches(name, COMMANDS, n=1)
            )
            ctx.fail(
                f"No such command {name!r}."
                + "".join(f" Did you mean `launcher {each}`?" for each in guesses)
            )
        return super().resolve_command(ctx, args)


_EPILOG = """\b
`launcher COMMAND --help` explains a command and its options.
Exit codes: 0 success, 1 a task failed or the run was cancelled, 2 bad input,
3 a problem with the machine or cluster, 130 interrupted.
Model-Optimizer's syntax works too: launcher --yaml FILE [KEY=VALUE]... --yes
"""


@click.group(
    cls=_Commands,
    epilog=_EPILOG,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, prog_name="launcher", message="%(prog)s %(version)s")
def group() -> None:
    """Run one YAML pipeline on this machine, in Docker or on a Slurm cluster."""


def _dispatch(arguments: list[str]) -> int:
    if arguments and arguments[0] not in COMMANDS:
        from launcher.cli.commands import modelopt

        if modelopt.is_upstream_spelling(arguments):
            return modelopt.main(arguments)
    return group.main(arguments, prog_name="launcher", standalone_mode=False) or 0


def _exit_code(arguments: list[str]) -> int:
    try:
        return _dispatch(arguments)
    except (KeyboardInterrupt, click.Abort):
        return INTERRUPTED
    except click.ClickException as error:
        error.show()
        problems, code = [Problem(error.format_message())], error.exit_code
    except LauncherError as error:
        problems, code = _shown(error.problems), error.exit_code
    except OSError as error:  # a full disk, a folder that is not ours
        place = f"{error.filename}: " if error.filename else ""
        problems, code = _shown([Problem(f"{place}{error.strerror or error}")]), TargetError.exit_code
    if "--json" in takewhile("--".__ne__, arguments):  # a usage error leaves no parsed options to ask
        from launcher.cli.render.output import show_json

        show_json({"errors": [problem.describe() for problem in problems]})
    return code


# Python allocates its call stack in 16 kB blocks, and frees a block as soon as it is empty. Recursion that
# keeps crossing a block's edge, as in the import of Docker's SDK, then makes thousands of system calls. A
# large first frame gets one block of 512 kB, half of which is left for the calls below it.
_exit_code.__code__ = _exit_code.__code__.replace(co_stacksize=1 << 15)


def _shown(problems: list[Problem]) -> list[Problem]:
    for problem in problems:
        click.echo(problem if problem.place else f"launcher: {problem}", err=True)
    return problems


def _open_closed_streams() -> None:
    """After `<&-` or `>&-`, the next file that is opened would take the place of that stream."""
    for descriptor, name in enumerate(("stdin", "stdout", "stderr")):
        try:
            os.fstat(descriptor)
        except OSError:
            os.set_inheritable(os.open(os.devnull, os.O_RDWR), True)  # it gets the lowest free number
            setattr(sys, name, os.fdopen(descriptor, "w" if descriptor else "r", closefd=False))


def _exit_at_once(code: int) -> None:
    """Spares Python the freeing of every module, which takes a twentieth of a short command's time."""
    with suppress(OSError, ValueError):  # Python's own exit reports output that was lost
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(code)


def main() -> NoReturn:
    ending = ExitStack()
    atexit.register(ending.close)  # first, so that it runs after the handlers of whatever a command imports
    if signal.getsignal(signal.SIGINT) is not signal.SIG_IGN:
        handle_ctrl_c()
    _open_closed_streams()
    collector.set_threshold(200_000)  # imports make many objects and no garbage
    # An engine behind ssh is refused, so Docker's SDK need not load paramiko, which doubles its import.
    sys.modules["docker.transport.sshconn"] = None  # type: ignore[assignment]
    for stream in (sys.stdout, sys.stderr):
        if reconfigure := getattr(stream, "reconfigure", None):
            reconfigure(errors="backslashreplace")
    code = _exit_code(sys.argv[1:])
    try:
        sys.stdout.flush()
    except BrokenPipeError:  # `| head` has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    ending.callback(_exit_at_once, code)
    sys.exit(code)
