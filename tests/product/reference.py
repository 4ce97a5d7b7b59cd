"""Writes the manual's tables of keys. Run `python -m tests.product.reference` after changing a key."""

import re

from launcher.config.fields import keys
from launcher.config.profiles import PROFILE_KEYS
from tests.support.project import REPOSITORY

PAGE = REPOSITORY / "docs/configuration.md"
TABLES = {
    "pipeline": keys.PIPELINE_KEYS,
    "task": keys.TASK_KEYS,
    "service": {name: key for name, key in keys.SERVICE_KEYS.items() if name not in keys.TASK_KEYS},
    "profile": PROFILE_KEYS,
}
MARKED = re.compile(r"<!-- keys: (\w+) -->\n\n(?:\|.*\n)*")


def rows(table, prefix=""):
    for name, key in table.items():
        yield f"| `{prefix}{name}` | {key.help} | `{key.example}` |\n"
        if name != "slurm_config":  # it has a table of its own
            yield from rows(key.kind.keys or {}, f"{prefix}{name}.{'N.' * (key.kind.shape == 'list')}")


def with_current_tables(text):
    tables = TABLES | {"slurm_config": keys.SLURM_KEYS}
    assert sorted(MARKED.findall(text)) == sorted(tables), "each table needs one `<!-- keys: NAME -->`"
    head = "<!-- keys: {} -->\n\n| Key | Meaning | Example |\n|---|---|---|\n"
    return MARKED.sub(lambda match: head.format(match[1]) + "".join(rows(tables[match[1]])), text)


if __name__ == "__main__":
    PAGE.write_text(with_current_tables(PAGE.read_text()))
