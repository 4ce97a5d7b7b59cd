"""Writes YAML whose texts come back byte for byte, with nothing substituted in them."""

import re
from typing import Any

import yaml

from launcher.config.syntax.nodes import MISSING, Placed
from launcher.config.syntax.variables import PLACEHOLDER
from launcher.config.syntax.yaml_reader import LITERAL_TAG


class _Dumper(getattr(yaml, "CSafeDumper", yaml.SafeDumper)):  # type: ignore[misc]
    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_text(self, text: str) -> Any:
        is_literal = text == MISSING or "${oc.env:" in text or ("<<" in text and re.search(PLACEHOLDER, text))
        # YAML 1.1 would leave 1e-5 unquoted, and the launcher reads that as a number.
        looks_typed = text.lower() in ("true", "false") or re.fullmatch(r"-?[0-9.]+[eE][-+]?[0-9]+", text)
        needs_quotes = looks_typed or not text.replace("\n", "").isprintable()
        style = '"' if needs_quotes else "|" if "\n" in text else None
        return self.represent_scalar(LITERAL_TAG if is_literal else "tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _Dumper.represent_text)
_Dumper.add_representer(Placed, lambda dumper, placed: dumper.represent_data(placed.value))


def emit(data: dict[str, Any]) -> str:
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1 << 30)
