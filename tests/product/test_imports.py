"""`make lint` checks that imports between folders point one way. This checks single files."""

import ast
from graphlib import CycleError, TopologicalSorter

import pytest

from tests.support.project import REPOSITORY


def imports_of(path, modules):
    """Imports inside functions count too."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (each.name for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            package = path.relative_to(REPOSITORY).parents[node.level - 1].parts if node.level else ()
            base = ".".join(filter(None, [*package, node.module]))
            yield from (name if (name := f"{base}.{each.name}") in modules else base for each in node.names)


def import_graph():
    modules = {
        ".".join(path.relative_to(REPOSITORY).with_suffix("").parts).removesuffix(".__init__"): path
        for path in REPOSITORY.glob("launcher/**/*.py")
    }
    return {name: set(imports_of(path, modules)) & modules.keys() for name, path in modules.items()}


def test_no_module_imports_itself_through_others():
    graph = import_graph()
    TopologicalSorter(graph).prepare()
    graph["launcher.errors"].add("launcher.api.run")
    with pytest.raises(CycleError):
        TopologicalSorter(graph).prepare()
