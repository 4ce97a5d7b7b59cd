"""The kinds of value that have a grammar of their own."""

import os
import posixpath
import re
from typing import Any

from launcher.config.fields.kinds import (
    ANY_TEXT,
    PLACEHOLDER,
    TEXT_MAP,
    Data,
    Kind,
    any_of,
    list_of,
    mapping,
    parsed,
    some,
)
from launcher.config.fields.reader import Reader
from launcher.config.mistakes import AlreadyReported
from launcher.config.syntax.nodes import MISSING, Node
from launcher.config.syntax.variables import IDENTIFIER, check_fits_exec, check_sendable
from launcher.config.syntax.words import is_json_object, map_text, quote_text, quote_word, split_words
from launcher.errors import Mistake, clip, quoted
from launcher.model import sweeps, units
from launcher.model.pipeline import (
    OUTPUT,
    Array,
    EnvValue,
    ForEach,
    Gate,
    Readiness,
    Resources,
    Reuse,
    Stall,
    Word,
    word_text,
)

NAME = re.compile(r"[A-Za-z0-9_-]{1,128}")
NUMBERED_TASK = re.compile(r"task_[0-9]{1,9}")
HF_LOCAL = "/hf-local"
_SHELL_VARIABLE = r"\$\{?[A-Z][A-Z0-9_]+\}?"
_TYPESET_OPTION = r"^[\u2013\u2014]-?[A-Za-z]|^--?[\w-]+\xa0"
_QUOTED = r"""(?s)'[^']*'|"(?:[^"\\]|\\.)*+"|\\."""
_MISSING_WORD = r"([\w.+-]+=)?\?\?\?"
_COMMENT = r"(?<!\S)#( +\S|-)"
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
        if not item.verbatim and not text.isascii() and re.search(_TYPESET_OPTION, text):
            message = (
                "this option has a typeset dash or a no-break space, as in text from a web page; retype it"
            )
            reader.report.warn(item, message)
        if is_json_object(text):
            filled = check_fits_exec(reader.variables.expand(text, item))
            if filled != text and not is_json_object(filled):
                reader.report.warn(
                    item,
                    "this is no longer valid JSON after its variables are filled in; escape their quotes",
                )
            return [(filled,)]
        words: list[Word] = split_words(text) if text else [("",)]
        unquoted = re.sub(_QUOTED, "_", text).split() if MISSING in text and not item.verbatim else []
        if any(re.fullmatch(_MISSING_WORD, word) for word in unquoted):
            raise Mistake(
                "??? must be overridden; give this item a value, or quote it if it is meant as text"
            )
        if "#" in text and not item.verbatim and re.search(_COMMENT, re.sub(_QUOTED, "_", text)):
            raise Mistake("# starts no comment inside an item; remove it and what follows, or quote it")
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
                "remove the spaces, or make reqs a list with one requirement per item"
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
        if not node.verbatim and (match := re.search(_SHELL_VARIABLE, reader.unexpanded(node))):
            fix = "export the variable in `inline` or your script, or start the value with lit: to keep the $"
            reader.report.warn(node, f"{match[0]} is not expanded in environment, so it stays text; {fix}")
        return EnvValue("lit", reader.shard_text(node))
    text = reader.variables.expand(rest, node)
    if kind == "lit":
        return EnvValue("lit", text)
    if not IDENTIFIER.fullmatch(text):
        raise Mistake(f"'{kind}:' takes a variable's name, not {quoted(text)}; for text, start with 'lit:'")
    return EnvValue("host" if kind == "host" else "runtime", text)


def read_array(reader: Reader, node: Node) -> Array:
    return units.parse_array(",".join(reader.each("array", node, reader.text)))


def write_env_value(value: EnvValue) -> str:
    is_plain = value.kind == "lit" and not value.text.startswith(("lit:", "host:", "runtime:"))
    return value.text if is_plain and "$" not in value.text else f"{value.kind}:{value.text}"


def write_words(words: tuple[str, ...]) -> list[Any]:
    """A word that would not come back as it is goes in a nested list."""
    return [
        word if quote_text(word) == word and word[0] not in "=@," and word[-1] not in "=@," else [word]
        for word in words
    ]


def read_gpus(reader: Reader, node: Node) -> int | str:
    text = reader.text(node).strip()
    if not (match := re.fullmatch(r"(?:(\w[\w.+-]*):)?\+?([0-9]{1,6})|(?i:none)", text, re.ASCII)):
        raise Mistake(
            f"expected a whole number such as 2, or a type and a count such as h100:2, not {quoted(text)}"
        )
    count = int(match[2] or 0)
    return f"{match[1]}:{count}" if count and match[1] not in (None, "gpu") else count


def read_memory(reader: Reader, node: Node) -> int:
    size = units.parse_mebibytes(text := reader.text(node).strip())
    if 0 < size < 1024 and text[-1].isdigit():
        reader.report.warn(
            node, f"mem: {text} means {text} MiB; write {text}G for GiB, or {text}M to keep it"
        )
    return size


def make_resources(gpus: int | str = 0, **fields: Any) -> Resources:
    gpu_type, _, count = str(gpus).rpartition(":")
    return Resources(gpus_per_node=int(count) or None, gpu_type=gpu_type or None, **fields)


def make_gate(metric: tuple[str, ...] = (), file: str = "", **fields: Any) -> Gate:
    gate = Gate(metric, file or "metrics.json", **fields)
    if not metric:
        raise Mistake("the gate names no metric; write {metric: accuracy, min: 0.5}")
    has_margin = gate.max_drop is not None or gate.max_rise is not None
    if has_margin and not gate.baseline:
        raise Mistake("max_drop and max_rise are measured from another task's value; add `baseline: TASK`")
    if gate.baseline and not has_margin:
        raise Mistake("the gate has a baseline but no allowed difference; add max_drop, max_rise or both")
    if gate.min is None and gate.max is None and not has_margin:
        raise Mistake("the gate has no bound; add min, max or both")
    if gate.min is not None and gate.max is not None and gate.min > gate.max:
        raise Mistake(f"no value can pass, as min {gate.min:g} is above max {gate.max:g}; swap them")
    return gate


def read_margin(reader: Reader, node: Node) -> float | str:
    text = reader.text(node).strip()
    number = units.parse_number(text.removesuffix("%").strip())
    if number < 0:
        raise Mistake(f"expected an amount such as 0.01 or 1%, with no minus sign, not {quoted(text)}")
    return f"{repr(number).removesuffix('.0')}%" if text.endswith("%") else number


def make_readiness(timeout: int = Readiness().timeout_seconds, **ways: Any) -> Readiness:
    if not timeout:
        raise Mistake("the timeout must be more than 0; write it like 30m")
    if ways == {"tcp": False}:
        raise Mistake("`tcp: false` leaves no way to tell that it is ready; give http or command")
    if sum(way is not False for way in ways.values()) > 1:
        raise Mistake("give only one of http, tcp and command")
    if "command" in ways:
        return Readiness("command", ways["command"], timeout)
    if (path := ways.get("http")) is None:
        return Readiness("tcp", "", timeout)
    if not path.startswith("/") or len(path.split()) > 1:
        raise Mistake(f"http takes a path with no spaces, such as /health, not {quoted(path)}")
    return Readiness("http", path, timeout)


def write_readiness(ready: Readiness) -> Data:
    return {ready.kind: ready.target if ready.kind != "tcp" else True, "timeout": f"{ready.timeout_seconds}s"}


def read_lock_name(reader: Reader, node: Node) -> str:
    name = reader.line(node)
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]*", name):
        raise Mistake(f"{quoted(name)} is not a name; list bare names, like [one, two]")
    return name


def read_input(reader: Reader, node: Node) -> str:
    path = reader.shard_text(node)
    if not path.startswith(("/", "~/", "<<sweep.")):
        raise Mistake(
            f"{quoted(path)} is not a full path on the target; start it with / or ~/, "
            "or list it under reuse.code if it is a file of the project"
        )
    return path


def read_ignored(reader: Reader, node: Node) -> str:
    text = reader.line(node).replace("${SANDBOX_OUTPUT}", OUTPUT)
    if f"{text}/".startswith(("/", "~/", f"{OUTPUT}/")) and text:
        if not text.startswith(OUTPUT) and re.search(r"[*?]|<<sweep\.", text):
            raise Mistake(f"{quoted(text)} is a pattern; name a file, or a folder that holds such files")
    elif not re.fullmatch(r"[A-Za-z_]\w*", text):
        raise Mistake(
            f"{quoted(text)} is neither a variable's name nor a full path; start a path with / or ~/, "
            "and leave a file of the project out with reuse.code"
        )
    return text


def read_short_reuse(reader: Reader, node: Node) -> Reuse | None:
    if isinstance(node.value, list):
        raise Mistake("expected true or a mapping, not a list; write it like {code: [train.py]}")
    return Reuse() if reader.boolean(node) else None


def make_stall(after: int = 0, **fields: Any) -> Stall:
    stall = Stall(after, **fields)
    if not after or stall.first == 0:
        raise Mistake("stall needs a time above zero; write `stall: 20m`, or `stall: {after: 20m, ...}`")
    if (stall.gpu_above or 0) > 99:
        raise Mistake(f"no GPU's load is above {stall.gpu_above}%; use a percentage such as 10")
    if stall.file and (stall.file.startswith(("/", "$")) or ".." in stall.file.split("/")):
        raise Mistake("stall.file is relative to the task's output folder; write it as `ckpt/*`")
    if named := re.search(r"\[:[a-z]+:\]", stall.log or ""):  # Python would read it as a set of letters
        raise Mistake(
            f"stall.log has Python's syntax, which lacks {named[0]}; use a class such as \\d or \\s"
        )
    try:
        re.compile(stall.log or "")
    except re.error as error:
        raise Mistake(f"stall.log is not a regular expression: {error}") from None
    return stall


def make_for_each(task: str = "", files: str = "", **fields: Any) -> ForEach:
    if not task or not files:
        raise Mistake('for_each needs a task and files; write `for_each: {task: train, files: "ckpt-*"}`')
    made = ForEach(task, posixpath.normpath(files) + "/" * files.endswith("/"), **fields)
    for key, path, inside in (
        ("files", files, f"the output folder of {task}"),
        ("done", made.done, "the item"),
    ):
        if path and (path.startswith(("/", "$")) or ".." in path.split("/") or not path.strip("./")):
            raise Mistake(f"for_each.{key} is a path inside {inside}; write it relative to that")
    if made.done and re.search(r"[*?]", made.done):
        raise Mistake("for_each.done is no glob; name the one file that is written last")
    if posixpath.basename(made.files.rstrip("/")) == "**":
        raise Mistake(
            "for_each.files would match both folders and what is in them; end it with a name or `*`"
        )
    if made.settle < 1:
        raise Mistake("for_each.settle must be at least a second; for no wait, use `done`")
    return ForEach(task, made.files, made.settle, made.done and posixpath.normpath(made.done))


def read_short_stall(reader: Reader, node: Node) -> Stall:
    if isinstance(node.value, list):
        raise Mistake("expected a mapping of `key: value`, not a list")
    return make_stall(units.parse_time(reader.text(node)))


def read_sweep_values(reader: Reader, node: Node) -> tuple[str, ...]:
    if not isinstance(node.value, list) or not node.value:
        reader.refuse_missing(node)
        raise Mistake("expected a list of one value or more, such as [0, 5]")
    values = tuple(reader.each("sweep", node, reader.text))
    if not values:
        raise AlreadyReported
    return values


def read_sweep_points(reader: Reader, node: Node) -> tuple[sweeps.Point, ...]:
    """Each point has its names in the order of the first."""
    names: dict[str, Node] = {}

    def read_point(item: Node) -> sweeps.Point:
        if not (point := item.entries()):
            raise Mistake("each point is a mapping, as in [{lr: 0.1, bs: 32}, {lr: 0.3, bs: 64}]")
        if names and point.keys() != names.keys():
            own, first = (clip(", ".join(each)) for each in (point, names))
            raise Mistake(f"this point has {own}, and the first has {first}; give all the same names")
        names.update(point)
        return {name: reader.attempt("sweep", point[name], reader.text) or "" for name in names}

    if not node.value:
        raise Mistake("the list has no point; add one, such as [{lr: 0.1}], or remove sweep")
    return tuple(reader.each("sweep", node, read_point))


def write_sweep(sweep: sweeps.Sweep) -> Any:
    return {name: list(each) for name, each in sweep.items()} if isinstance(sweep, dict) else list(sweep)


def read_asset(reader: Reader, node: Node) -> str:
    path = posixpath.normpath(posixpath.join(HF_LOCAL, text := reader.text(node)))
    if not text.startswith("/") and not path.startswith(HF_LOCAL + "/"):
        raise Mistake(f"{quoted(text)} is not under {HF_LOCAL}; name a model or a data set there")
    return path


def read_path(reader: Reader, node: Node) -> str:
    return os.path.abspath(os.path.expanduser(reader.text(node)))


def parse_code_size(text: str) -> int:
    if not (size := units.parse_bytes(text)):
        raise Mistake("a limit of 0 would allow no files; give a size such as 2G")
    return size


def read_extra(reader: Reader, node: Node) -> dict[str, str]:
    extra = {}
    for name, child in reader.mapping(node).items():
        with reader.report.catching(child, "extra: "):
            inside = posixpath.normpath(check_sendable(name))
            if inside.split("/")[0] in ("", ".", "..") or len(inside) > 200:
                raise Mistake(
                    f"{quoted(name)} is not a short path inside the project; write it like vendor/lib"
                )
            if child.is_empty:
                raise Mistake(f"{quoted(name)} has no source; name the file or folder to put there")
            extra[inside] = read_path(reader, child)
    return extra


_TEXTS = some(ANY_TEXT)
ARGS = Kind(
    read_args,
    some(any_of(_TEXTS, {"type": "object"})),
    "list",
    write=lambda words: list(map(quote_word, words)),
    show=lambda words: list(map(word_text, words)),
)
ARRAY = Kind(read_array, _TEXTS, "list", units.format_array)
CODE_SIZE = parsed(parse_code_size, units.format_bytes)
CONFIG = Kind(lambda reader, node: node.holding(reader.mapping(node)), mapping({}), "data")
ENVIRONMENT = Kind(
    None,
    some(mapping(ANY_TEXT, IDENTIFIER.pattern)),
    "text_map",
    write=lambda variables: {name: write_env_value(value) for name, value in variables.items()},
    show=lambda variables: {
        name: write_env_value(value).removeprefix("lit:") for name, value in variables.items()
    },
    gather=dict,
)
EXTRA = TEXT_MAP._replace(read=read_extra)
GPUS = Kind(read_gpus, shape="integer")
LOCK_NAME = Kind(read_lock_name)
MARGIN = Kind(read_margin)
MEMORY = Kind(read_memory, write=lambda mebibytes: units.format_bytes(mebibytes << 20))
METRIC = list_of("metric", Kind(Reader.text))._replace(
    write=lambda path: path[0] if len(path) == 1 and path[0] else list(path)
)
PROBE = Kind(lambda reader, node: reader.for_all_shards(reader.bash(node)))
SBATCH_OPTIONS = TEXT_MAP._replace(
    write=lambda options: {name: value or True for name, value in options.items()},
    gather=lambda options: {name: text or None for name, text in options.items()},
)
SIGNAL = parsed(units.parse_signal, lambda signal: f"{signal.name}@{signal.seconds}")
SWEEP = Kind(
    None,
    any_of(
        mapping(any_of({"type": "array", "items": ANY_TEXT, "minItems": 1}, PLACEHOLDER), NAME.pattern),
        {"type": "array", "items": mapping(ANY_TEXT, NAME.pattern) | {"type": "object"}, "minItems": 1},
    ),
    "data",
    write=write_sweep,
)
TASK = Kind(None, {"$ref": "#/definitions/task"}, "data")
TASKS = Kind(
    None, any_of(mapping(TASK.schema, NAME.pattern), {"type": "array", "items": TASK.schema}), "data"
)
# Each name keeps its node, so that an unknown task can be reported at its line.
TASK_NAMES = list_of("needs", Kind(lambda reader, node: (reader.text(node), node)))
SERVICE_NAMES = list_of("uses", Kind(lambda reader, node: (reader.text(node), node)))
TWIN_NAMES = list_of("needs_each", Kind(lambda reader, node: (reader.text(node), node)))
WORDS = Kind(None, some(_TEXTS), "list", write_words, show=list)
