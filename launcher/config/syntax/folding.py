"""Without `|`, YAML joins lines. A command then becomes the arguments of the one before, and never runs."""

import re

_SIMPLE = r"(python3?|echo|printf|source|cd|mkdir|cp) |pip install |set [-+]|export \w+="
_BEGINNING = re.compile(rf"{_SIMPLE}|(bash|torchrun|accelerate launch) |\./\S+\.sh\b")
_WHOLE = re.compile(rf"(\w+=\S* )*({_SIMPLE}|(bash|torchrun|accelerate) .*?\.(py|sh)\b|\./\S+\.sh\b)")
_TAKES_MORE = re.compile(r"([-&\\]|no.python|^(bash |\./)\S*(env|wrap|with|entry)\S*)$")
_QUOTED = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*\"""")
_MOST_LINES = 200  # each is looked at with all before it


def folding_mistake(written: str, joined: str) -> str | None:
    """A wrapper, such as `uv run` or `timeout 60`, is meant to take the next line."""
    before = ""
    for line in map(str.strip, written.splitlines()[:_MOST_LINES]):
        if not before or f"{before} {line}" not in joined:
            before = line
            continue
        bare = _QUOTED.sub("_", before)
        is_open = re.search("['\"]", bare.partition(" #")[0]) and not bare.startswith("#")
        if re.search(r"(^|\s)#", bare) and line[:1] not in ("", "#") and not is_open:
            return f"`{line.split()[0]}` would be part of a comment; remove that, or write `inline: |`"
        last = re.split(r"&&|[;|({]|& ", re.sub(r"\$\([^()]*\)|\$\{", "$", bare))[-1].strip()
        is_whole = _WHOLE.match(last) and not _TAKES_MORE.search(last) and not is_open
        if is_whole and _BEGINNING.match(line):
            fix = "write `inline: |` for several commands, or use one line"
            return f"`{line.split()[0]}` would be a mere argument; {fix}"
        before = f"{before} {line}"
    return None
