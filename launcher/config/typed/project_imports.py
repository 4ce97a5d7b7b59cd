"""Imports a project's modules, and leaves no trace of them for the next project."""

import importlib
import importlib.util
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType


def common_dir() -> Path:
    """`launcher/common` in a wheel, and the repository's `common/` in a checkout."""
    package = Path(__file__).resolve().parents[2]
    installed = package / "common"
    return installed if installed.is_dir() else package.parent / "common"


def _has_module(folder: Path, parts: list[str]) -> bool:
    path = folder.joinpath(*parts)
    return path.with_name(path.name + ".py").is_file() or (path / "__init__.py").is_file()


class ProjectImports:
    """The modules of one project, as seen by the target `module`."""

    def __init__(self, root: str, module: str) -> None:
        self.root = Path(root)
        self.top, *inner = module.split(".")
        self.common = [self.root / "common", common_dir()]
        in_common = self.top == "common" and inner
        if in_common and not _has_module(self.common[0], inner) and _has_module(self.common[1], inner):
            self.common.reverse()
        self.modules: dict[str, ModuleType] = {}
        self.hidden_tops = {"common"} | ({self.top} if self._is_own(self.top) else set())

    @contextmanager
    def active(self) -> Iterator[None]:
        hidden = {name: sys.modules.pop(name) for name in list(sys.modules) if self._in_the_way(name)}
        before = set(sys.modules)
        sys.modules.update(self.modules)
        path, no_bytecode = sys.path[:], sys.dont_write_bytecode
        sys.path.insert(0, str(self.root))
        sys.dont_write_bytecode = True  # `plan` has no side effect
        try:
            with redirect_stdout(sys.stderr):  # standard output may be one JSON document
                if not self.modules:
                    importlib.invalidate_caches()
                # The project's own `common` is run only for a target that is in it or imports it.
                wanted = self.top == "common" or not _has_module(self.root, ["common"])
                if wanted and "common" not in sys.modules:
                    self._import_common()
                yield
        finally:
            sys.path[:], sys.dont_write_bytecode = path, no_bytecode
            for name in set(sys.modules) - before:
                if name in self.modules or self._is_own(name.partition(".")[0]):
                    self.modules[name] = sys.modules[name]
            for name in self.modules:
                sys.modules.pop(name, None)
            sys.modules.update(hidden)

    def own_files(self) -> Iterator[str]:
        paths = (getattr(module, "__file__", None) for module in self.modules.values())
        return (path for path in paths if path and Path(path).is_relative_to(self.root))

    def _in_the_way(self, name: str) -> bool:
        return name in self.modules or name.partition(".")[0] in self.hidden_tops

    def _is_own(self, top: str) -> bool:
        if top == "launcher":
            return False
        if top == "common" or _has_module(self.root, [top]):
            return True
        # A folder with no __init__.py loses to an installed package of the same name.
        return (self.root / top).is_dir() and not getattr(sys.modules.get(top), "__file__", None)

    def _import_common(self) -> None:
        """One package over both folders, so that the project's may import the bundled one's."""
        start = self.common[0] / "__init__.py"
        spec = importlib.util.spec_from_file_location("common", start) if start.is_file() else None
        spec = spec or ModuleSpec("common", None, is_package=True)
        spec.submodule_search_locations = [str(folder) for folder in self.common]
        sys.modules["common"] = module = importlib.util.module_from_spec(spec)
        if spec.loader and start.is_file():
            spec.loader.exec_module(module)
