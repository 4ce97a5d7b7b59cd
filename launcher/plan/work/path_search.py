"""Finds the paths that a command, a script or a file of settings spells out."""

import os
import re

from launcher.agent.reuse.inputs import NO_DATA
from launcher.agent.specs import CODE, SCRATCH

_HOME = re.compile(r"(?:\$HOME|\$\{HOME\})\"?(?=/)")
_CLOSED_EXPANSION = re.compile(r"""(\$\w+|[})])["']+(?=/)""")  # as in "$OUT"/model
_DEFAULT = re.compile(r"\$\{(?:\w+:?[-=]|oc\.env:\w+, *)(~?/[^{}\n]*)\}(?=/)")  # as in ${DATA:-/data}/x
_PYTHONS_HOME = (
    r"""(?:(?:pathlib\.)?Path\.home\(\)|(?:os\.)?(?:path\.expanduser\(["']~["']\)|"""
    r"""(?:environ(?:\.get)?|getenv)[(\[]["']HOME["'][)\]]))"""
)
_HOME_IN_PYTHON = re.compile(
    _PYTHONS_HOME + r"""(?:\}(?=/)|((?:\)?(?: *[/,+] *|\.joinpath\()(?:"[^"\n]+"|'[^'\n]+'))+))"""
)
_HOME_ALIAS = re.compile(rf"""(?m)\b(\w+) ?= ?(?:(?:Path\()?{_PYTHONS_HOME}\)?|"?\$HOME"?|~) *(?:;|$)""")
_LEADING_PLACEHOLDER = re.compile(r"(?<![\w/.>-])<<sweep\.[^<>\n]*>>")
_START = r"(?:(?<![\w.~$})/*\]@+%-])|(?<=:-)|(?<=\s-\w)|(?<=file://))(?!//)~?/"
_UNQUOTED = re.compile(_START + r"""(?:<<sweep\.[^<>\n]*>>|\\.|[^\s'"`;&|<>()=,:\\])*""")
_WHOLE_WORD = re.compile(_UNQUOTED.pattern.replace("=,:", ""))  # as in /data/date=1/x
_ONE_PATH = re.compile(r"~?/[^\n$*?\[{%]*|~?/\S*")  # an argument or a value, which may have spaces
_QUOTED = re.compile(r"""(["'])(~?/[^"'\n]*)\1""")
_NOT_LITERAL = re.compile(r"[$*?\[{%]")
IN_PROJECT, IN_CACHE = "$SANDBOX_CODE/", "$SANDBOX_CACHE/"
# How a text may name one of the launcher's folders, and how the paths in it begin here.
_FOLDERS = {
    "SANDBOX_CODE": IN_PROJECT,
    CODE: IN_PROJECT,
    "SANDBOX_SCRATCH": f"{SCRATCH}/",
    "SANDBOX_CACHE": IN_CACHE,
    "/cache": IN_CACHE,
    "HF_HOME": f"{IN_CACHE}huggingface/",
}
# As bash or Python joins a name to it.
_IN_FOLDER = re.compile(
    rf"""(?<![\w.)}}~-])({"|".join(_FOLDERS)})["'\])}}]*(?:/| *[/,+] *f?["']/?)(\w(?:[\w./-]*\w)?)"""
)
_KERNELS = ("/dev/", "/proc/", "/sys/")


def paths_in(text: str) -> set[str]:
    """It errs towards too many, because one that does not exist costs nothing.

    Of a path with a wildcard or a variable in it, this is the folder before that.
    """
    text = _spelled_from_home(text)
    if "/" not in text:
        return set()
    text = text.replace('\\"', '"')  # as in python -c "open(\"/data/a\")"
    text = _CLOSED_EXPANSION.sub(r"\1", _HOME.sub("~", _LEADING_PLACEHOLDER.sub("$V", text)))
    text = _DEFAULT.sub(r"\1", text)
    whole = (each for each in (text, text.partition("=")[2]) if _ONE_PATH.fullmatch(each))
    found = {*whole, *(match[2] for match in _QUOTED.finditer(text))}
    words = (each for pattern in (_UNQUOTED, _WHOLE_WORD) for each in pattern.findall(text))
    found |= {re.sub(r"\\(.)", r"\1", each).rstrip("}]") for each in words}
    literal = {
        os.path.dirname(each[: end.start()]) if (end := _NOT_LITERAL.search(each)) else each for each in found
    }
    paths = {
        os.path.normpath(each).replace("//", "/")
        for each in literal
        if each.strip("/") and len(each) < 4096 and "\0" not in each
    }
    return {path for path in paths - {"/"} if not f"{path}/".startswith(_KERNELS)}


def _spelled_from_home(source: str) -> str:
    """With "~/a/b" for `Path.home() / "a" / "b"`, and for the other ways to say that in Python."""

    def spelled(found: re.Match[str]) -> str:
        parts = re.findall(r"""["']([^"'\n]+)["']""", found[1] or "")
        return f'"~/{"/".join(parts)}"' if parts else " ~"

    if not ("HOME" in source or "home()" in source or "expanduser" in source or "=~" in source):
        return source
    for name in set(_HOME_ALIAS.findall(source)):  # as after `ROOT=$HOME`
        source = re.sub(rf"\$(?:{name}\b|\{{{name}\}})", "$HOME", source)
        source = re.sub(rf"(?<![\w.$/]){name}(?=\)? *[/,+] *[\"']|\}}/|\.joinpath)", "Path.home()", source)
    return _HOME_IN_PYTHON.sub(spelled, source)


def data_paths_in(source: str) -> set[str]:
    """Of a module or a file of settings, which also says where tools are, or where to put its own files."""
    lines = "".join(f"{line}\n" for line in _spelled_from_home(source).splitlines() if "/" in line)
    return {path for path in paths_in(lines) if not NO_DATA.match(f"{path}/")}


def paths_in_own_folders(text: str) -> set[str]:
    """In the launcher's, however the text spells those."""
    has_any = any(each in text for each in _FOLDERS)  # much quicker than the search
    return {_FOLDERS[folder] + rest for folder, rest in _IN_FOLDER.findall(text)} if has_any else set()
