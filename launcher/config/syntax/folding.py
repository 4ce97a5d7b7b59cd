"""Without `|`, YAML joins lines. A command then becomes the arguments of the one before, and never runs."""

import re

_SIMPLE = r"(python3?|echo|printf|set|export|source|cd|mkdir|cp|pip) "
_BEGINNING = re.compile(rf"{_SIMPLE}|(bash|torchrun|accelerate) |\./\S+\.sh\b")
_WHOLE = re.compile(rf"(\w+=\S* )*({_SIMPLE}|(bash|torchrun|accelerate) .*?\.(py|sh)\b|\./\S+\.sh\b)")
_QUOTED = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*\"""")
_MOST_LINES = 200  # each is looked at with all before it


def swallowed_command(written: str, joined: str) -> str | None:
    """Its first word. A wrapper, such as `uv run` or `timeout 60`, is meant to take the next line."""
    before = ""
    for line in map(str.strip, written.splitlines()[:_MOST_LINES]):
        if not before or f"{before} {line}" not in joined:
            before = line
            continue
        bare = _QUOTED.sub("_", before)
        last = re.split(r"&&|[;|({]|& ", bare.replace("${", "$"))[-1].strip()
        is_whole = _WHOLE.match(last) and not last.endswith(("-", "&", "\\")) and not re.search("['\"]", bare)
        if is_whole and _BEGINNING.match(line):
            return line.split()[0]
        before = f"{before} {line}"
    return None
