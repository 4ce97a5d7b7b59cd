"""Takes the secrets out of a document before anything reads it. See model/secrets.py."""

import os
import re
from collections.abc import Iterable, Iterator

from launcher.config.mistakes import Report
from launcher.config.syntax.nodes import Node, Source
from launcher.config.syntax.variables import IDENTIFIER, PLACEHOLDER
from launcher.model import secrets
from launcher.model.options import options_in
from launcher.model.pipeline import shell_name

_REFERENCES = ("host:", "runtime:")
_URL_USER = r"://[^/\s@]*:$"
_PROSE = ("note", "description")
_CODE = ("inline", "command", "setup_lines")
# ("env", NAME), or the keys of a mapping and of a value in it, as in ("global_vars", NAME)
_Name = tuple[str, str]


class Hider:
    """Leaves a placeholder for each secret. The values of those that are written out go to the report."""

    def __init__(self, report: Report, roots: Iterable[Node] = ()) -> None:
        """`roots` are searched for variables that a credential gets its value from."""
        self._report = report
        self._done: dict[tuple[int, str], tuple[Node, Node]] = {}  # aliases share nodes
        self._feeders: set[_Name] = set()
        uses = [use for root in roots for use in _uses(root, "", "", set())]
        while fresh := {used for name, used in uses if self._is_credential(*name)} - self._feeders:
            self._feeders |= fresh

    def _is_credential(self, space: str, name: str) -> bool:
        return secrets.is_credential(name) or (space, name) in self._feeders

    def _is_secret(self, space: str, name: str, value: str) -> bool:
        return secrets.is_secret("secret" if (space, name) in self._feeders else name, value)

    def hide(self, node: Node, name: str = "", space: str = "") -> Node:
        """`node` itself if it has no secret. `name` is its key, and `space` that of the mapping around it."""
        if isinstance(node.value, str):
            text = self._text(node.value, name, space, verbatim=node.verbatim)
            self._report.has_secrets |= secrets.MARK in text
            if text == node.value:
                return node
            for key in secrets.names_in(text):
                if key in self._report.secrets:
                    node.source.secrets.add(self._report.secrets[key])
            return node.holding(text)
        if (id(node), name) not in self._done:
            self._done[id(node), name] = node, self._hide_inside(node, name)
        return self._done[id(node), name][1]

    def _hide_inside(self, node: Node, name: str) -> Node:
        before = list(_named_children(node, name))
        after = [self.hide(child, key, name) for key, child in before]
        if all(new is old for new, (_, old) in zip(after, before, strict=True)):
            return node
        return node.holding(
            dict(zip(node.value, after, strict=True)) if isinstance(node.value, dict) else after
        )

    def _text(self, text: str, name: str, space: str = "", *, verbatim: bool = False) -> str:
        if text.startswith(_REFERENCES):
            return text
        if not verbatim and "${oc.env:" in text:
            text = self._from_shell(text)
        value = text.removeprefix("lit:")
        is_whole = verbatim or not (
            name.startswith("--") and re.search(r"""[\s"'\\$]""", value)
        )  # else it is several words
        if (
            self._is_secret(space, name, value)
            and is_whole
            and not re.search(r"<<\w+\.|\$\{[\w.]+[:}]", value)
        ):
            return text.removesuffix(value) + self._keep(name, value)
        option = next(options_in([text]), None) if verbatim and name == "args" else None  # a word, not code
        if option and secrets.is_secret(*option[:2]) and not re.search(r"<<\w+\.|\$\{", text):
            return text.removesuffix(option.value) + self._keep(*option[:2])
        if name in _PROSE:
            return text
        return secrets.replace_in_text(text, self._keep, may_be_code=name in _CODE or "(" in text)

    def _from_shell(self, text: str) -> str:
        def replace(match: re.Match[str]) -> str:
            name, comma, default = (part.strip() for part in (match["env"] or "").partition(","))
            if not IDENTIFIER.fullmatch(name):
                return match[0]
            if (value := os.environ.get(name)) is not None:
                is_secret = self._is_secret("env", name, value)
                is_secret |= secrets.replace_in_text(value, lambda *_: "") != value
                return secrets.placeholder(name) if is_secret else match[0]
            if not comma:
                return match[0]
            if "${oc.env:" in default:
                return match[0].replace(default, self._from_shell(default))
            default = default[1:-1] if re.fullmatch(r"""'.*'|".*\"""", default) else default
            is_secret = self._is_secret("env", name, default) and "<<" not in default
            return self._keep(name, default) if is_secret else match[0]

        return re.sub(PLACEHOLDER, replace, text)

    def _keep(self, name: str, value: str) -> str:
        kept, stem = self._report.secrets, secrets.GIVEN + shell_name(name.lstrip("-"))[:100]
        key, number = stem, 1
        while kept.setdefault(key, value) != value:
            number += 1
            key = f"{stem}_{number}"
        return secrets.placeholder(key)


def hide_in_text(text: str, name: str, report: Report) -> str:
    """For a value of another tool's configuration, of which there is no tree of nodes."""
    node = Node(text, Source(name))
    return str(Hider(report, [node.holding({name: node})]).hide(node, name).value)


def _uses(node: Node, space: str, name: str, seen: set[tuple[int, str]]) -> Iterator[tuple[_Name, _Name]]:
    """Each name that takes its value from a variable, with that variable."""
    if isinstance(node.value, str):
        if (
            node.verbatim
            or node.value.startswith(_REFERENCES)
            or not ("<<" in node.value or "${" in node.value)
        ):
            return
        found = list(re.finditer(PLACEHOLDER, node.value))
        for match in found:
            used = (
                ("env", match["env"].partition(",")[0].strip())
                if match["env"]
                else ("global_vars", match["name"] or "")
            )
            if named := secrets.name_before(node.value[max(0, match.start() - 200) : match.start()]):
                yield ("", named), used
            elif node.value.startswith("@", match.end()) and re.search(
                _URL_USER, node.value[: match.start()]
            ):
                yield ("", "password"), used
            if len(found) == 1:  # in `USER:PASSWORD`, it is not known which is the secret
                yield (space, name), used
    elif (id(node), name) not in seen:
        seen.add((id(node), name))
        for key, child in _named_children(node, name):
            yield from _uses(child, name, key, seen)


def _named_children(node: Node, name: str) -> Iterator[tuple[str, Node]]:
    """An item of a list has the list's name, or that of the option before it."""
    if isinstance(node.value, dict):
        yield from node.value.items()
        return
    option = ""
    for child in node.items():
        text = child.value if isinstance(child.value, str) else "-"
        yield (option if option and not text.startswith("-") else name), child
        option = text if text.startswith("--") and re.fullmatch(r"[\w.-]+", text) else ""
