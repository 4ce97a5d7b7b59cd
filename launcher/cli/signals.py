"""`--cancel-on-exit`: TERM and HUP cancel the run, as Ctrl-C does."""

import functools
import os
import signal
from collections.abc import Callable
from typing import Any

import click

from launcher.cli.interrupts import handle_ctrl_c
from launcher.errors import InputError


def cancel_on_exit_option(command: Callable[..., int]) -> Callable[..., int]:
    @click.option(
        "--cancel-on-exit", is_flag=True, help="Also cancel the run if this command gets SIGTERM or SIGHUP."
    )
    @functools.wraps(command)
    def wrapped(*, cancel_on_exit: bool, **arguments: Any) -> int:
        if cancel_on_exit:
            if arguments["detach"]:
                raise InputError("--detach and --cancel-on-exit cannot be used together; choose one")
            _treat_as_interrupts()
        return command(**arguments)

    return wrapped


def _treat_as_interrupts() -> None:
    terminals = [descriptor for descriptor in (1, 2) if os.isatty(descriptor)]
    before = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)}
    has_come = False

    def interrupt(number: int, _: object) -> None:
        nonlocal has_come
        for descriptor in terminals if number == signal.SIGHUP else ():  # writing there would now fail
            os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
        if not has_come:  # a second signal must not cut the cancelling short
            has_come = True
            signal.raise_signal(signal.SIGINT)

    def restore() -> None:
        for number, handler in before.items():
            signal.signal(number, handler)

    handle_ctrl_c()  # a shell's `&` has it ignored
    signal.signal(signal.SIGTERM, interrupt)
    if before[signal.SIGHUP] is not signal.SIG_IGN:  # nohup
        signal.signal(signal.SIGHUP, interrupt)
    os.register_at_fork(after_in_child=restore)  # for the local supervisor
