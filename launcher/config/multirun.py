"""`run -m`: the combinations of values that are listed with commas, in Hydra's syntax."""

import itertools
import math
import re
from collections.abc import Sequence
from decimal import Decimal

from launcher.errors import InputError, Mistake, clip
from launcher.model.options import is_numeric
from launcher.model.secrets import is_secret, masked

MAX_RUNS = 1_000
_TOKEN = re.compile(r"""\\.|(?<![^,\[({:\s])(?:"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')|.""", re.DOTALL)
_CALL = re.compile(r"(range|choice|glob|interval|sort|shuffle|tag)\((.*)\)", re.DOTALL)


def combinations(overrides: Sequence[str], words: Sequence[str]) -> list[tuple[list[str], list[str]]]:
    """The overrides and words of each run. The last one varies fastest."""
    choices = [_spellings(each, is_word=False) for each in overrides]
    for before, word in zip(("", *words), words, strict=False):
        option = before if re.fullmatch(r"--?[A-Za-z][\w.-]*", before) else ""
        choices.append(_spellings(word, is_word=True, option=option))
    if (count := math.prod(map(len, choices))) > MAX_RUNS:
        raise InputError(f"-m: {count:,} combinations are over the limit of {MAX_RUNS:,} runs; use a `sweep`")
    size = len(overrides)
    return [(list(each[:size]), list(each[size:])) for each in itertools.product(*choices)]


def _spellings(text: str, *, is_word: bool, option: str = "") -> list[str]:
    key = re.match(r"[^=,\s]+=", text)
    if not key and not option:
        return [text]
    start = key[0] if key else ""
    try:
        values = _values(text[len(start) :])
    except Mistake as mistake:
        raise InputError(f"-m: {clip(masked(text))}: {mistake}") from None
    name = (start[:-1] or option).lstrip("-+")
    if sum(is_secret(name, value) for value in values) > 1:
        raise InputError(
            f"-m: {name} is a credential's name, so its values are hidden, and no result could be told from "
            "another; rename it, or put the value in quotes if it is one"
        )
    # A program that takes key=value reads quotes and escapes itself.
    is_parsed = is_word and key is not None and not start.startswith("-")
    return [start + (value if is_parsed else _unquoted(value)) for value in values]


def _values(text: str) -> list[str]:
    parts = _split(text)
    if len(parts) > 1 and not all(parts):
        raise Mistake("a value is empty; remove the spare comma, or write ''")
    if len(parts) > 1 or not (call := _CALL.fullmatch(text)):
        return parts
    if call[1] not in ("range", "choice"):
        raise Mistake(f"{call[1]}() is not supported; list the values, as in a,b,c")
    return _range(_split(call[2])) if call[1] == "range" else _values(call[2])


def _split(text: str) -> list[str]:
    """At the commas outside quotes and brackets."""
    parts, depth = [""], 0
    for token in _TOKEN.findall(text):
        depth += (token in ("(", "[", "{")) - (token in (")", "]", "}"))
        if token == "," and depth <= 0:
            parts.append("")
        else:
            parts[-1] += token
    return [each.strip() for each in parts] if len(parts) > 1 else parts


def _unquoted(value: str) -> str:
    if len(value) > 1 and value[0] == value[-1] and value[0] in "'\"":
        return value[1:-1]
    return value.replace("\\,", ",")


def _range(arguments: list[str]) -> list[str]:
    if len(arguments) > 3 or not all(map(is_numeric, arguments)):
        raise Mistake("write range(STOP), range(START,STOP) or range(START,STOP,STEP), with numbers")
    start, stop, step = map(Decimal, [*["0"] * (len(arguments) == 1), *arguments, "1"][:3])
    count = math.ceil((stop - start) / step) if step else 0
    if not 0 < count <= MAX_RUNS:
        raise Mistake(f"a range needs 1 to {MAX_RUNS:,} values, and leaves out its STOP")
    return [f"{start + number * step:f}" for number in range(count)]
