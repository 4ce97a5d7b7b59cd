"""The options in a program's arguments: `key=value` as Hydra takes them, and `--key value`."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

from launcher.errors import InputError

_ASSIGNMENT = re.compile(r"(?:--|\+{1,2})?(~?[A-Za-z_][\w.@/-]*)=(.*)", re.DOTALL)
_FLAG = re.compile(r"--([A-Za-z][\w.-]*)")
_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,3})?")
_DIGITS = re.compile(r"(?!0\.)[0-9]+(\.[0-9]+)?")  # it may be a version or an id, whose zeros count


class Option(NamedTuple):
    """`places` are the numbers of its words. A flag with no value has `true`."""

    name: str
    value: str
    places: range

    @property
    def key(self) -> str:
        """Many parsers take --batch_size for --batch-size."""
        return self.name.replace("-", "_")


def is_numeric(text: str) -> bool:
    return bool(_NUMBER.fullmatch(text))


def options_in(words: Sequence[str]) -> Iterator[Option]:
    at = 0
    while at < len(words):
        start, at = at, at + 1
        if assignment := _ASSIGNMENT.fullmatch(words[start]):
            yield Option(assignment[1], assignment[2], range(start, at))
        elif flag := _FLAG.fullmatch(words[start]):
            if at < len(words) and _is_value(words[at]):
                at += 1
                while at < len(words) and is_numeric(words[at - 1]) and is_numeric(words[at]):  # --size 64 32
                    at += 1
            yield Option(
                flag[1], " ".join(words[start + 1 : at]) if at > start + 1 else "true", range(start, at)
            )


def last_values(words: Sequence[str]) -> Iterable[tuple[str, str]]:
    """What each option ends up as, under its first spelling. `--no-amp` undoes an earlier `--amp`."""
    found: dict[str, tuple[str, str]] = {}
    for option in options_in(words):
        key, value = option.key, option.value
        opposite = key.removeprefix("no_") if key.startswith("no_") else f"no_{key}"
        if opposite in found and value == "true":
            key, value = opposite, "false"
        found[key] = found.get(key, option)[0], value
    return found.values()


def _is_value(word: str) -> bool:
    return is_numeric(word) or not (word.startswith("-") or _ASSIGNMENT.fullmatch(word))


def other_words(words: Sequence[str]) -> list[str]:
    """Those that are part of no option, such as `-n 3` or a file's name."""
    taken = {place for option in options_in(words) for place in option.places}
    return [word for place, word in enumerate(words) if place not in taken]


def text_of(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def is_same(one: Any, other: Any) -> bool:
    """`3e-4` is 0.0003, `True` is true, and `[1,2]` is [1, 2]. The texts `1.10` and `1.1` differ."""
    if one is other:
        return True
    if all(isinstance(each, str) and _DIGITS.fullmatch(each) for each in (one, other)):
        return bool(one.removesuffix(".0") == other.removesuffix(".0"))
    return _comparable(one) == _comparable(other)


def _comparable(value: Any) -> object:
    text = text_of(value)
    if is_numeric(text):
        return Decimal(text)
    if text.lower() in ("true", "false", "null"):
        return text.lower()
    return text.replace(", ", ",") if text.startswith("[") else text


def as_words(args: Sequence[object]) -> list[str]:
    """From Python, where one text would be taken apart letter by letter."""
    if isinstance(args, str):
        raise InputError(f"args is a list of words; write {args.split()!r}")
    return list(map(str, args))


def spellings(name: str, params: Mapping[str, Any]) -> list[str]:
    """The parameters such as train.NAME and global_vars.NAME."""
    return [key for key in params if key.partition(".")[2] == name]
