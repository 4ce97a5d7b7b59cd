"""What a secret is, and what stands for one in a pipeline.

A secret's value is in no plan or record. `<<secret.NAME>>` stands in its place, until a rank fills it in.
NAME is a variable of the launching shell, or a key of `Pipeline.secrets`.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import Any

MARK = "<<secret."
PLACEHOLDER = r"<<secret\.([A-Za-z_][A-Za-z0-9_]*)>>"
GIVEN = "given_"  # begins the name of a secret that was written out in a file or an override
MASK = "***"
# No secrets, even if a task lists them as `host:NAME`: nothing works without them.
ESSENTIAL = frozenset({"PATH", "HOME", "USER", "LOGNAME", "LANG", "TMPDIR", "LD_LIBRARY_PATH", "DOCKER_HOST"})


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_ALWAYS = _words("secret password passwd passphrase apikey authorization credential credentials webhook")
_ENDINGS = ("password", "apikey", "apitoken", "authtoken", "accesstoken", "secretkey")  # as in PGPASSWORD
_ISSUERS = _words(
    "api access auth bearer secret private license master signing encryption account subscription session "
    "db smtp mysql redis hf hub github gitlab gh wandb ngc nvidia openai anthropic azure aws judge"
)
# The first word of a switch, and the last of a name that says where a credential is, or what it is like.
_SWITCHES = _words("use no has is with without skip require enable disable max min num n per")
_ABOUT = _words(
    "name names env var variable file path dir folder id ids ref type mode method sock header field "
    "limit count length len size budget ttl expiry timeout endpoint provider helper"
)
_MODEL_TOKENS = _words(
    "eos bos pad unk sep cls mask stop start end eot eod eom first last next new per special image video "
    "audio think thinking reasoning answer prefix suffix placeholder instance class trigger label target "
    "decoder padding boundary control split step good bad positive negative yes true false input output "
    "initializer modifier concept sos blank sentinel separator delimiter lang language src tgt task"
)
_PLAIN = (
    r"(?i:true|false|yes|no|on|off|none|null|empty|dummy|auto|~|\?\?\?)|-?[0-9]{0,3}|-?[0-9]*\.[0-9]+"
    r"|\*+|<.*>|\[\w+\]|\$\{?[A-Z][A-Z0-9_]*\}?"
)
_HINT = r"(?i)token|key|secret|pass|pwd|pat\b|auth|credential|webhook|bearer|sig(nature)?=|://[^/\s]*@"
_ISSUED = r"hf_|sk-|gh[pousr]_|github_pat_|nvapi-|glpat-"  # how the tokens of well-known issuers begin
_HINT += rf"|{_ISSUED}|login |-u |--user"
_VALUE = r"(?P<value>[\w+/][\w+/=.:@~!%-]*+)(?![^\s\"';&,}\]])"
_IN_TEXT = (
    r"://[^/\s:@]*+:(?P<value>[\w%+=.~!*-]++)@",
    r"(?i)[?&](?:sig|[\w-]*signature)=(?P<value>[\w%+/=.~-]{12,}+)",  # of a signed URL
    r"https?://(?P<value>(?=[\w-]*[0-9])[\w-]{20,}+)@",  # a token in place of a user
    rf"(?<![\w./-])(?P<value>(?:{_ISSUED})(?=[\w-]*[A-Za-z0-9]{{24}})[\w-]++)(?![./])",
    r"\blogin(?: --[\w-]+){0,8} (?P<value>[0-9a-f]{40})\b",
    r"\bcurl [^\n|;]{0,200}?(?:-u|--user) [\"']?[\w.@-]++:(?P<value>[\w%+=.~!*-]++)",
    r"\b(?P<name>Bearer) " + _VALUE,
    r"(?<![\w.-])(?P<name>[\w.-]++)=[\"']?" + _VALUE,
    r"(?<![\w.-])(?P<name>--[\w.-]++) +[\"']?" + _VALUE,
    r"""(?P<quote>["'])(?P<name>[\w.-]++)(?P=quote): *["']""" + _VALUE,  # in JSON
    r"(?P<quote>[{,]) *(?P<name>[\w.-]++): *[\"']?" + _VALUE,  # in YAML, and in Hydra's overrides
)


@lru_cache(maxsize=4096)
def _parts(name: str) -> tuple[str, ...]:
    """The words of HF_TOKEN, --api-key or clientSecret. In a dotted path, those of its last name."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name[-200:].rpartition(".")[2])
    return tuple(re.findall(r"[a-z]+", spaced.lower()))


def is_credential(name: str) -> bool:
    """HF_TOKEN and api_key are. max_tokens, eos_token, TOKENIZER and api_key_name are not."""
    words = _parts(name)
    if words[-2:] == ("connection", "string"):
        return True
    if not words or words[0] in _SWITCHES or words[-1] in _ABOUT or "application" in words:
        return False
    for before, word in zip(("", *words), words, strict=False):
        if word in _ALWAYS or word.endswith(_ENDINGS):
            return True
        if word in ("token", "key", "pass", "pwd", "pat", "auth") and before in _ISSUERS:
            return True
    return words[-1] == "token" and not _MODEL_TOKENS.intersection(words)


def _looks_random(value: str, length: int) -> bool:
    """With a digit among its letters, or as a well-known issuer's tokens begin."""
    kinds = rf"(?=.*[0-9])(?=.*[A-Za-z])|(?:{_ISSUED})(?=[\w-]*[A-Za-z0-9]{{16}})"
    return len(value) >= length and bool(re.fullmatch(rf"(?:{kinds})[\w+=.-]+", value))


def is_secret(name: str, value: str) -> bool:
    """Whether a value with this name is a secret. A switch or another variable's name is none."""
    words = _parts(name)
    if not is_credential(name):  # FOO_KEY may be a column, and use_auth_token a switch, so the value decides
        is_switch = bool(words) and words[0] in _SWITCHES and is_credential("_".join(words[1:]))
        if is_switch and words[0] == "use" and re.fullmatch(r"(?![a-z]+_[a-z_]+$)[\w-]{12,}", value):
            return True
        if not is_switch and words[-1:] not in (("key",), ("auth",)):
            return False
        is_issued = is_credential("_".join(name.split(".")[-2:]))  # as wandb.key
        return _looks_random(value, 8 if is_switch or is_issued else 20)
    if words[1:] and words[-1] == "token" and name.islower() and (_ISSUERS | _ALWAYS).isdisjoint(words):
        value = re.sub(r"^[a-z_]{1,16}$", "", value)  # a word, as in pool_token=cls
    is_a_name = re.fullmatch(r"[A-Z]+(_[A-Z]+)+", value) and is_credential(value)
    return not (is_a_name or re.fullmatch(_PLAIN, value))


def has_password(value: str) -> bool:
    """Whether it is a URL with one."""
    return "@" in value and bool(re.search(_IN_TEXT[0], value))


def placeholder(name: str) -> str:
    return f"{MARK}{name}>>"


def names_in(text: str) -> list[str]:
    return re.findall(PLACEHOLDER, text) if MARK in text else []


def revealed(data: Any, values: Mapping[str, str]) -> Any:
    """Plain data, with each secret's value back in its place."""
    if isinstance(data, dict):
        return {key: revealed(each, values) for key, each in data.items()}
    if isinstance(data, list):
        return [revealed(each, values) for each in data]
    return re.sub(PLACEHOLDER, lambda match: values[match[1]], data) if isinstance(data, str) else data


@lru_cache(maxsize=16)  # YAML's aliases repeat a text, which may be long
def _has_hint(text: str) -> bool:
    return bool(re.search(_HINT, text))


def replace_in_text(text: str, stand_in: Callable[[str, str], str], *, may_be_code: bool = True) -> str:
    """Replaces each secret that the text itself names: `--api-key X`, `TOKEN=X`, JSON, a URL's password.

    In code, a value such as that of `token=args.token` is a secret only if it looks like one.
    """

    def replace(match: re.Match[str]) -> str:
        name, value = match.groupdict().get("name", "password"), match["value"]
        is_code = "name" in match.groupdict() and not (name.isupper() or name[0] == "-")
        is_code |= "quote" in match.groupdict()
        if not is_secret("authorization" if name == "Bearer" else name, value):
            return match[0]
        if (
            is_code
            and (may_be_code or name == "Bearer" or re.fullmatch("token=[a-z_]{1,7}", match[0]))
            and not (_looks_random(value, 8) or (name == "Bearer" and len(value) >= 16))
        ):
            return match[0]
        start, end = (each - match.start() for each in match.span("value"))
        return match[0][:start] + stand_in(name, value) + match[0][end:]

    for pattern in _IN_TEXT if _has_hint(text) else ():
        text = re.sub(pattern, replace, text)
    return text


def without_values(text: str, known: Iterable[str]) -> str:
    """With a mask for each of the `known` values, which come longest first."""
    for value in known:
        text = text.replace(value, MASK)
    return text


def hidden(text: str, known: Iterable[str] = ()) -> str:
    """With a mask for each placeholder, each of the `known` values, and each secret that the text names."""
    text = without_values(text, known)
    return replace_in_text(re.sub(PLACEHOLDER, MASK, text) if MARK in text else text, lambda *_: MASK)


def name_before(text: str) -> str:
    """The name that the end of `text` gives to the value that follows it, as `--api-key ` does."""
    if text.endswith("Bearer "):
        return "authorization"
    match = re.search(r"""(?:(?<![\w.-])([\w.-]++)=|(--[\w.-]++) +)["']?$""", text)
    return (match[1] or match[2]) if match else ""


@lru_cache(maxsize=64)  # the keys of one line come one after another
def masked(line: str) -> str:
    """A line of YAML or an override, fit to be shown."""
    if not _has_hint(line):
        return line
    for key in reversed(list(re.finditer(r"""(?<![\w.-])([\w.-]++)["']?(?:: +|\+?=)""", line))):
        _, value, rest = re.split(r"""^("[^"]*"?|'[^']*'?|[^,}]*)""", line[key.end() :], maxsplit=1)
        value = value.strip("\"' ")
        if is_secret(key[1], value) and not re.match(r"host:|runtime:|(lit:)?(<<|\$)|[|>]-?$", value):
            line = line[: key.end()] + MASK + rest
    return replace_in_text(line, lambda name, value: MASK)
