"""The values that reach a task from outside its file. All but credentials count, by a salted hash."""

import os
import re
import sys
from collections.abc import Collection, Iterable, Mapping

from launcher.model.names import short_hash
from launcher.model.pipeline import EnvValue
from launcher.model.secrets import ESSENTIAL, MASK, is_credential, replace_in_text

# A rank sets these itself, so the launching shell's value is not the one that a task gets.
_SET_ON_THE_NODE = re.compile(r"(SLURM|PMI|CUDA_|ROCR_|SANDBOX_|MASTER_).*|HOSTNAME|.*(RANK|WORLD_SIZE)")
# These differ from one terminal or login to the next, and say nothing about the work.
_OF_THE_TERMINAL = re.compile(
    r"_|(OLD)?PWD|SHLVL|COLUMNS|LINES|DISPLAY|STY|WINDOW(ID)?|(COLOR)?TERM(_.*)?|(SSH_|TMUX|XDG_SESSION|DBUS_).*"
)
# The shell's variables that say where programs and downloads are, and not where data is.
_NOT_DATA = re.compile(r"PYTHON.*|VIRTUAL_ENV|CONDA_.*|SHELL|XDG_.*|(HF|CUDA|TORCH)_HOME|.*CACHE.*")
_IMPORTED = re.compile(r"""(?m)(?:^|[;"'])[ \t]*(?:from|import) (\w+)""")
# Python reads these although no code names them.
_FOR_PYTHON = ("PYTHONHASHSEED", "PYTHONOPTIMIZE", "PYTHONUTF8")


def hashed(value: str, salt: bytes) -> str:
    """A password in a URL is left out."""
    return short_hash(salt + os.fsencode(replace_in_text(value, lambda *_: MASK)))


def outside_value(name: str, value: EnvValue, salt: bytes, *, is_one_machine: bool) -> str | None:
    """For a `host:` or `runtime:` value. None if it is known only on the node."""
    if is_credential(name) or is_credential(value.text):
        return "a credential"
    if value.kind == "runtime" and (not is_one_machine or _SET_ON_THE_NODE.fullmatch(value.text)):
        return None
    known = os.environ.get(value.text)
    return "not set" if known is None else hashed(known, salt)


def is_not_data(variable: str) -> bool:
    return variable in ESSENTIAL or bool(_NOT_DATA.fullmatch(variable))


def is_a_setting(variable: str) -> bool:
    """Whether a task that inherits it may take it for one, and not for a fact about the machine."""
    is_local = _OF_THE_TERMINAL.fullmatch(variable) or _SET_ON_THE_NODE.fullmatch(variable)
    return not (
        is_local or is_not_data(variable) or is_credential(variable) or variable.startswith("LAUNCHER_")
    )


def is_named(variable: str, names: Collection[str], prefixes: tuple[str, ...]) -> bool:
    return variable in names or variable.startswith(prefixes)


def prefixes_among(names: Collection[str]) -> tuple[str, ...]:
    """Code that mentions CONFIG_ may build any name that starts so."""
    return tuple(name for name in names if name.endswith("_") and name.strip("_"))


def prefixes_of_libraries(code: Iterable[str], reqs: Iterable[str]) -> set[str]:
    """A library's variables begin with its name, as OPENAI_BASE_URL does."""
    names = {name for text in code for name in _IMPORTED.findall(text)} - sys.stdlib_module_names
    names |= {found[0] for each in reqs if (found := re.match(r"[A-Za-z][A-Za-z0-9]*", each))}
    return {f"{name.upper()}_" for name in names}


def inherited_values(shell: Mapping[str, str], names: Collection[str], *, installs: bool) -> dict[str, str]:
    """The shell's variables that count for a task with no container. Its keys and code have the `names`."""
    prefixes = (*prefixes_among(names), *["PIP_"] * installs)
    return {
        name: value
        for name, value in shell.items()
        if is_named(name, names, prefixes) or name in _FOR_PYTHON
        if not _OF_THE_TERMINAL.fullmatch(name) and not is_credential(name)
    }
