"""`<<global_vars.x>>`, `${oc.env:NAME}` and `???`; and what may be a variable's name."""

import os
import re
from collections.abc import Container

from launcher.config.mistakes import AlreadyReported, Report, unknown
from launcher.config.syntax.nodes import MAX_DEPTH, Node
from launcher.errors import Mistake, clip, quoted
from launcher.model import secrets, sweeps
from launcher.model.pipeline import shell_name

PLACEHOLDER = (
    r"<<(?P<space> ?(?i:global[_-]?vars?|globals?))\.(?P<name>[^<>\n]*)>>"
    r"|\$\{oc\.env:(?P<env>(?:[^{}]|\{[^{}]*\})*+)\}"
)
SWEEP = sweeps.PLACEHOLDER
_HALF_BRACKETED = (  # <sweep.csv>> is more likely a pair of redirections
    r"(?<!<)(?:<<((?:global_vars|sweep)\.[\w.-]++)>(?!>)|<(global_vars\.[\w.-]++)>>)"
)
IDENTIFIER = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_MAX_TEXT = 64 << 20
_OVERHEAD = 32  # for each text, so that a flood of tiny ones is stopped too
MAX_WORD_BYTES = 128 << 10  # Linux's MAX_ARG_STRLEN, with the closing NUL
SHELL_SPECIAL = r"""[\x00-\x20\x7f!"#$&'()*;<>?\[\\\]`{|}~]"""
_UNSENDABLE = re.compile(r"[\x00\ud800-\udfff]")
_BASH_OWNS = frozenset(
    "_ BASHOPTS BASHPID BASH_ALIASES BASH_ARGC BASH_ARGV BASH_CMDS BASH_COMMAND BASH_LINENO BASH_SOURCE "  # noqa: SIM905
    "BASH_SUBSHELL BASH_VERSINFO DIRSTACK EPOCHREALTIME EPOCHSECONDS EUID FUNCNAME GROUPS HISTCMD LINENO "
    "OPTIND PIPESTATUS PPID RANDOM SECONDS SHELLOPTS SRANDOM UID".split()
)


def warn_of_bare_names(text: str, space: str, declared: Container[str], node: Node, report: Report) -> None:
    for name in re.findall(r"<<([\w.-]++)>>", text):
        if name in declared:
            report.warn(node, f"<<{name}>> stays text; write <<{space}.{name}>>", near=f"<<{name}>>")


def check_sendable(text: str) -> str:
    if bad := _UNSENDABLE.search(text):
        what = "a NUL character" if bad[0] == "\0" else "bytes that are not UTF-8"
        raise Mistake(f"the text has {what}, which cannot be passed on; remove that, or use a file")
    return text


def check_fits_exec(text: str, prefix: str = "") -> str:
    """A longer argument or variable would fail every command in the sandbox, after the queue."""
    if len(text) > MAX_WORD_BYTES // 8 and len((prefix + text).encode()) >= MAX_WORD_BYTES:
        raise Mistake("over the limit of 128 KiB that Linux sets on one argument or variable; use a file")
    return text


def check_exportable(name: str) -> None:
    if not IDENTIFIER.fullmatch(name) or len(name) > 200:
        raise Mistake(
            f"{quoted(name)} is not a valid variable name; use up to 200 letters, digits and _, "
            "and do not start with a digit"
        )
    if name in _BASH_OWNS:
        raise Mistake(f"bash reserves {name}, so it cannot be set; use another name, such as MY_{name}")
    if name.startswith("sb_"):
        raise Mistake(f"names that start with sb_ belong to the sandbox's entry script; rename {name}")


class Variables:
    """Substitutes in one pass, so a placeholder inside a substituted value is not expanded."""

    def __init__(self, declared: dict[str, Node], report: Report) -> None:
        self._declared = declared
        self._report = report
        self._values: dict[str, str | None] = {}  # None: its mistake is already reported
        self._pending: list[str] = []
        self._characters = 0
        self.filled_in: set[str] = set()

    def values(self) -> dict[str, str]:
        return {name: self._value(name) or "" for name in self._declared}

    def expand(self, text: str, node: Node, *, for_shell: bool = False) -> str:
        """Raises `Mistake`, or `AlreadyReported`. `text` is `node`'s, or a part of it."""
        self._charge(text, node)
        if "<" in text and not node.verbatim:
            self._warn_of_lost_brackets(text, node)
        if node.verbatim or ("<<" not in text and "${oc.env:" not in text):
            return check_sendable(text)
        failed = False

        def substitute(match: re.Match[str]) -> str:
            nonlocal failed
            with self._report.catching(node, near=match[0]):
                return self._charge(self._look_up(match, node, for_shell), node)
            failed = True
            return ""

        expanded = re.sub(PLACEHOLDER, substitute, text)
        if failed:
            raise AlreadyReported
        return check_sendable(expanded)

    def _warn_of_lost_brackets(self, text: str, node: Node) -> None:
        if match := re.search(_HALF_BRACKETED, text):
            meant = f"<<{clip(match[1] or match[2])}>>"
            message = f"{quoted(match[0])} lacks a bracket, so it stays text; write {meant}"
            self._report.warn(node, message, near=match[0])
        warn_of_bare_names(text, "global_vars", self._declared, node, self._report)

    def _charge(self, text: str, node: Node) -> str:
        self._characters += len(text) + _OVERHEAD
        if self._characters > _MAX_TEXT:
            self._report.stop(node, "over the limit of 64 MiB of text once expanded; keep data in files")
        return text

    def _look_up(self, match: re.Match[str], node: Node, for_shell: bool) -> str:
        if match["env"] is not None:
            name, value = self._from_environment(match["env"], node)
            instead = f'add `{name}: "{clip(match[0])}"` to environment, and write "${name}"'
        else:
            name = match["name"]
            if match["space"] != "global_vars":
                raise Mistake(f"{quoted(match[0])} is misspelled; write <<global_vars.{clip(name.strip())}>>")
            if name not in self._declared:
                raise Mistake(unknown("global variable", name, self._declared))
            if (found := self._value(name)) is None:
                raise AlreadyReported
            self.filled_in.add(name)
            value, instead = found, f'write "$SANDBOX_VAR_{shell_name(name)}" instead'
        # A secret's own value is checked whenever it is sent.
        if for_shell and (special := re.search(SHELL_SPECIAL, re.sub(secrets.PLACEHOLDER, "", value))):
            raise Mistake(f"the shell would interpret the {special[0]!r} in {clip(match[0])}; {instead}")
        return value

    def _from_environment(self, reference: str, node: Node) -> tuple[str, str]:
        name, comma, default = (part.strip() for part in reference.partition(","))
        if not IDENTIFIER.fullmatch(name):
            raise Mistake(f"{quoted(name)} is not a variable's name; write ${{oc.env:NAME,default}}")
        if name in os.environ:
            return name, os.environ[name]
        if not comma:
            raise Mistake(f"{name} is not set in this shell; export it, or write ${{oc.env:{name},default}}")
        if len(default) > 1 and default[0] == default[-1] and default[0] in "'\"":
            default = default[1:-1]
        return name, self.expand(default, node)

    def _value(self, name: str) -> str | None:
        if name in self._pending:
            chain = " -> ".join(map(clip, [*self._pending[self._pending.index(name) :], name]))
            raise Mistake(f"global variables refer to each other in a circle ({chain}); break it")
        if len(self._pending) >= MAX_DEPTH:
            raise Mistake(f"over the limit of {MAX_DEPTH} levels of variables in variables; flatten them")
        if name not in self._values:
            self._pending.append(name)
            self._values[name] = self._evaluate(name, self._declared[name])
            self._pending.pop()
        return self._values[name]

    def _evaluate(self, name: str, node: Node) -> str | None:
        with self._report.catching(node):
            if not isinstance(node.value, str):
                raise Mistake(f"the variable {quoted(name)} is {node.shape}; quote it to make it text")
            if node.is_missing:
                raise Mistake(f"??? must be overridden; add pipeline.global_vars.{clip(name)}=VALUE")
            value = check_fits_exec(self.expand(node.value, node), "SANDBOX_VAR_=" + name)
            if SWEEP.search(value):
                raise Mistake(
                    "<<sweep.x>> differs from shard to shard; use it in the task, not in global_vars"
                )
            return value
        return None
