"""What the ready tasks share: checking fields, and handing them to a script as text."""

import re
from collections.abc import Iterable
from urllib.parse import urlsplit

from launcher import SlurmConfig
from launcher.errors import Mistake
from launcher.model.pipeline import shell_name

_SANDBOX_VARIABLE = re.compile(r"(\$SANDBOX_\w+|\$\{SANDBOX_\w+\})", re.ASCII)
_SERVICE_URL = re.compile(r"\$(\{)?SANDBOX_SERVICE_\w+_URL(?(1)\})", re.ASCII)
_SWEEP = re.compile(r"<<sweep\.([^<>]+)>>")


def require(condition: object, field: str, fix: str) -> None:
    if not condition:
        raise Mistake(f"config.{field} {fix}")


def one_cpu_process() -> SlurmConfig:
    """Set explicitly, so that `defaults` meant for training do not give this task more ranks or a GPU."""
    return SlurmConfig(nodes=1, ntasks_per_node=1, gpus_per_node=0)


def literal_options(**values: object) -> list[str]:
    """`--name=value` words. A list repeats its option, and None leaves it out."""
    return [
        f"--{name.replace('_', '-')}={each}"
        for name, value in values.items()
        for each in (value if isinstance(value, list) else [value])
        if each is not None
    ]


def expanding(words: Iterable[str]) -> list[str]:
    """Items of `args` in which `$SANDBOX_...` expands, and all else stays as it is."""
    return [
        "".join(
            piece if index % 2 else "'" + piece.replace("'", r"'\''") + "'"
            for index, piece in enumerate(_SANDBOX_VARIABLE.split(word))
        )
        for word in words
    ]


def is_swept(value: object) -> bool:
    return bool(_SWEEP.search(str(value)))


def sweep_as_variables(text: str) -> str:
    return _SWEEP.sub(lambda match: f"${{SANDBOX_SWEEP_{shell_name(match[1])}}}", text)


def check_count(field: str, value: int | str | None, least: int) -> None:
    is_count = isinstance(value, int) and value >= least
    fix = f"is {value!r}; give a whole number from {least} up"
    require(value is None or is_count or _SWEEP.fullmatch(str(value)), field, fix)


def check_endpoint(url: str, needs_path: bool = True) -> None:
    """The message never repeats the URL, which may hold a password."""
    if _SWEEP.match(url):
        return
    service = _SERVICE_URL.match(url)
    try:
        parts = urlsplit(_SWEEP.sub("1", f"http://service{url[service.end() :]}" if service else url))
        is_whole = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_whole = False
    require(
        is_whole and (parts.path.strip("/") or not needs_path) and re.fullmatch(r"[!-~]+", url),
        "url",
        "must be the endpoint's full URL, such as https://HOST/v1/chat/completions "
        "or $SANDBOX_SERVICE_LLM_URL/v1/chat/completions",
    )
    require("@" not in parts.netloc, "url", "holds a password, which would be recorded; use api_key_env")


def key_environment(api_key_env: str, name: str, field: str = "api_key_env") -> dict[str, str]:
    """Without a key the variable is emptied, or one meant for another endpoint would be sent."""
    require(
        re.fullmatch(r"([A-Za-z_]\w*)?", api_key_env, re.ASCII),
        field,
        'takes the name of a variable, such as OPENAI_API_KEY, never the key itself; "" sends no key',
    )
    return {name: f"host:{api_key_env}" if api_key_env else ""}
