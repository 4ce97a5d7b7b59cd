"""Readers for the values that have a grammar of their own."""

import re

from launcher.config.fields.reader import Reader
from launcher.config.syntax.nodes import Node
from launcher.config.syntax.variables import IDENTIFIER, MISSING, AlreadyReported, check_fits_exec
from launcher.config.syntax.words import is_json_object, map_text, split_words
from launcher.errors import Mistake, quoted
from launcher.model import units
from launcher.model.pipeline import Array, EnvValue, Gate, Readiness, Word, word_text

GATE_KEYS = ("metric", "file", "min", "max")
READY_KEYS = ("http", "tcp", "command", "timeout")
_TYPESET_OPTION = re.compile(r"^[\u2013\u2014]-?[A-Za-z]|^--?[\w-]+\xa0")
_QUOTED = re.compile(r"""'[^']*'|"(?:[^"\\]|\\.)*+"|\\.""", re.DOTALL)
_MISSING_WORD = re.compile(r"([\w.+-]+=)?\?\?\?")
_REQUIREMENT_OPERATORS = ("==", "!=", "<=", ">=", "~=", "<", ">", "@", ";", ",")


def read_args(reader: Reader, node: Node) -> tuple[Word, ...]:
    def read_whole(item: Node) -> Word:
        return (check_fits_exec(reader.shard_text(item)),)

    def read_item(item: Node) -> list[Word]:
        if isinstance(item.value, list):
            return reader.each("args", item, read_whole)
        if item.plain and not item.value:  # a dash with nothing after it
            return []
        if isinstance(item.value, dict) and is_json_object(typed := item.spelling or ""):
            item = item.holding(typed)
        text = reader.unexpanded(item)
        if not item.verbatim and not text.isascii() and _TYPESET_OPTION.search(text):
            message = (
                "this option has a typeset dash or a no-break space, as in text from a web page; retype it"
            )
            reader.report.warn(item, message)
        if is_json_object(text):
            filled = check_fits_exec(reader.variables.expand(text, item))
            if filled != text and not is_json_object(filled):
                reader.report.warn(
                    item, "this is no longer JSON once its variables are in; escape their quotes"
                )
            return [(filled,)]
        words: list[Word] = split_words(text) if text else [("",)]
        unquoted = _QUOTED.sub("_", text).split() if MISSING in text and not item.verbatim else []
        if any(map(_MISSING_WORD.fullmatch, unquoted)):
            raise Mistake(
                "??? must be overridden; give this item a value, or quote it if it is meant as text"
            )
        return [
            map_text(word, lambda part: check_fits_exec(reader.variables.expand(part, item)))
            for word in words
        ]

    return tuple(word for words in reader.each("args", node, read_item) for word in words)


def read_plain_words(reader: Reader, node: Node) -> list[str]:
    """Split by shell quoting, with no `$NAME`."""
    words = split_words(reader.unexpanded(node), references=False)
    return [reader.variables.expand(word_text(word), node) for word in words]


def read_reqs(reader: Reader, node: Node) -> tuple[str, ...]:
    def read_item(item: Node) -> list[str]:
        if isinstance(item.value, list):
            return reader.each("reqs", item, reader.shard_text)
        text = reader.unexpanded(item).strip()
        if item is not node and not text.startswith(("-", "'", '"')) and _is_one_requirement(text):
            return [reader.variables.expand(text, item)]
        words = read_plain_words(reader, item)
        if stray := next((word for word in words if _has_loose_operator(word)), None):
            raise Mistake(
                f"pip would get {quoted(stray)} as a word of its own; "
                "remove the spaces, or make reqs a list with one requirement to an item"
            )
        return words

    return tuple(word for words in reader.each("reqs", node, read_item) for word in words if word)


def _has_loose_operator(word: str) -> bool:
    bare = word.replace("<<", "(").replace(">>", ")")
    return bare.startswith(_REQUIREMENT_OPERATORS) or bare.endswith(_REQUIREMENT_OPERATORS)


def _is_one_requirement(text: str) -> bool:
    """`torch >= 2`, `x @ https://...` and `x; python_version < "3.12"` have spaces of their own."""
    return ";" in text or any(map(_has_loose_operator, text.split()))


def read_env_value(reader: Reader, node: Node) -> EnvValue:
    # The prefix is read first, so that a substituted value can never turn into a reference.
    kind, colon, rest = reader.unexpanded(node).partition(":")
    if not colon or kind not in ("lit", "host", "runtime"):
        return EnvValue("lit", reader.shard_text(node))
    text = reader.variables.expand(rest, node)
    if kind == "lit":
        return EnvValue("lit", text)
    if not IDENTIFIER.fullmatch(text):
        raise Mistake(f"'{kind}:' takes a variable's name, not {quoted(text)}; for text, start with 'lit:'")
    return EnvValue("host" if kind == "host" else "runtime", text)


def read_array(reader: Reader, node: Node) -> Array:
    return units.parse_array(",".join(reader.each("array", node, reader.text)))


def read_gate(reader: Reader, node: Node) -> Gate:
    mistakes = len(reader.report.problems)
    fields = reader.fields("gate", node, GATE_KEYS)
    metric = tuple(reader.each("metric", fields["metric"], reader.text)) if "metric" in fields else ()
    file = reader.attempt("file", fields["file"], reader.shard_text) if "file" in fields else None
    low, high = (
        reader.attempt(key, fields[key], reader.number) if key in fields else None for key in ("min", "max")
    )
    if len(reader.report.problems) > mistakes:
        raise AlreadyReported
    if not metric:
        raise Mistake("the gate names no metric; write {metric: accuracy, min: 0.5}")
    if low is None and high is None:
        raise Mistake("the gate has no bound; add min, max or both")
    if low is not None and high is not None and low > high:
        raise Mistake(f"no value can pass, as min {low:g} is above max {high:g}; swap them")
    return Gate(metric, file or "metrics.json", low, high)


def read_ready(reader: Reader, node: Node) -> Readiness:
    fields = reader.fields("ready", node, READY_KEYS)
    timeout = Readiness().timeout_seconds
    if "timeout" in fields:
        timeout = units.parse_time(reader.text(fields["timeout"]), bare_unit=1)
        if not timeout:
            raise Mistake("the timeout must be more than 0; write it like 30m")
    if "tcp" in fields and not reader.boolean(fields["tcp"]):
        del fields["tcp"]
        if not fields.keys() & {"http", "command"}:
            raise Mistake("`tcp: false` leaves no way to tell that it is ready; give http or command")
    if len(fields.keys() - {"timeout"}) > 1:
        raise Mistake("give only one of http, tcp and command")
    if "command" in fields:
        return Readiness("command", reader.for_all_shards(reader.bash(fields["command"])), timeout)
    if "http" in fields:
        path = reader.text(fields["http"])
        if not path.startswith("/") or len(path.split()) > 1:
            raise Mistake(f"http takes a path with no spaces, such as /health, not {quoted(path)}")
        return Readiness("http", path, timeout)
    return Readiness("tcp", "", timeout)


def read_sweep_values(reader: Reader, node: Node) -> tuple[str, ...]:
    if not isinstance(node.value, list) or not node.value:
        reader.refuse_missing(node)
        raise Mistake("expected a list of one value or more, such as [0, 5]")
    values = tuple(reader.each("sweep", node, reader.text))
    if not values:
        raise AlreadyReported
    return values
