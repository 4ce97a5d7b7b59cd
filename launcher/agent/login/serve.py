"""Answers the launcher's questions on a login node that it reaches over ssh. See transport/questions.py."""

import importlib
import json
import os
import sys
from typing import Any, Callable, List

from .. import wire

MARK = b"\0launcher-answers\0"  # it separates the answers from a login banner


def call(function: Callable[..., Any], arguments: List[Any]) -> Any:
    names = function.__code__.co_varnames
    return function(
        *(wire.typed(function.__annotations__[name], each) for name, each in zip(names, arguments))
    )


def serve(request: bytes) -> None:
    """The request is a list of [module, function, arguments]."""
    answers, error = [], None
    try:
        for module, name, arguments in json.loads(os.fsdecode(request)):
            answers.append(call(getattr(importlib.import_module(module), name), arguments))
    except OSError as complaint:
        error = str(complaint)
    sys.stdout.buffer.write(MARK + os.fsencode(wire.dumps([answers, error])) + b"\0")
