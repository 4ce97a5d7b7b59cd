"""A virtual environment on top of the sandbox's own Python, which it never changes.

`pip --target`, `--prefix`, `--user` and `--system-site-packages` each fail on some common image:
they miss the packages of an image that is itself a venv, or PEP 668 forbids them. So the overlay is
an empty venv that adds the image's site folders behind its own, and has the image's scripts again.
"""

import glob
import importlib.util
import os
import shutil
import site
import subprocess
import sys
import venv

from . import output

LAYERS_FILE = "zz_sandbox_layers.pth"  # last, so that the overlay's own .pth files win
HOOK = os.path.join(os.path.dirname(os.path.dirname(os.path.abspath(__file__))), "rank/hook/sitecustomize.py")
_ASK_PACKAGING = """import sys
sys.path.insert(0, sys.argv.pop(1))
from pip._vendor.packaging.markers import Marker
from pip._vendor.packaging.specifiers import SpecifierSet
version = ".".join(map(str, sys.version_info[:3]))
sys.exit(0 if {} else 9)"""


def image_site_folders() -> "list[str]":
    known = [*site.getsitepackages(), site.getusersitepackages()]
    # Under another overlay, or a .pth file of the image's, packages lie in further folders.
    return [
        folder
        for folder in sys.path
        if os.path.isdir(folder) and (folder in known or folder.endswith(("site-packages", "dist-packages")))
    ]


def distributions(folders: "list[str]", among: "set[str] | None" = None) -> "list[str]":
    """`name==version` of each package that an import would find. `among` has the entries to look at."""
    found: dict[str, str] = {}
    for folder in folders:
        for entry in os.listdir(folder):
            stem, extension = os.path.splitext(entry)
            if extension in (".dist-info", ".egg-info") and "-" in stem and (among is None or entry in among):
                name, version = stem.split("-")[:2]
                found.setdefault(name.lower().replace("_", "-"), version)
    return [f"{name}=={version}" for name, version in sorted(found.items())]


def python_body(path: str, interpreter: str) -> "bytes | None":
    """The script at `path` without its #! line, or None unless that line runs `interpreter`."""
    try:
        with open(path, "rb") as file:
            first = file.readline(512)
            if first == b"#!/bin/sh\n":
                # What pip and uv write where a plain #! line would not do. It is valid Python too.
                beside = os.path.dirname(path) == os.path.dirname(interpreter)
                is_wrapper = beside and file.readline(4096).startswith(b"'''exec'")
                return file.read().partition(b"\n")[2] if is_wrapper else None
            if not first.startswith(b"#!/") or b"python" not in first:
                return None
            named = os.fsdecode(first[2:].split()[0])
            if os.path.samefile(named, interpreter) and _venv_of(named) == _venv_of(interpreter):
                return file.read()
    except OSError:
        pass
    return None


def _venv_of(python: str) -> "str | None":
    """Every venv's python is a link to the same file."""
    root = os.path.dirname(os.path.realpath(os.path.dirname(python)))
    return root if os.path.exists(f"{root}/pyvenv.cfg") else None


def make_environment(root: str) -> str:
    """Returns its site folder."""
    venv.EnvBuilder(symlinks=True, with_pip=False).create(root)
    return glob.glob(os.path.join(glob.escape(root), "lib", "*", "site-packages"))[0]


class Overlay:
    def __init__(self, node_dir: str) -> None:
        self.node_dir = node_dir
        self.root = root = os.path.join(node_dir, "overlay")
        self.bin = os.path.join(root, "bin")
        self.python = os.path.join(self.bin, "python")
        self.site = make_environment(root)
        self._pip_package = ""
        self.layers = image_site_folders()
        self._write_layers()
        settings = os.path.join(sys.prefix, "pip.conf")
        if os.path.isfile(settings):
            shutil.copy(settings, root)
        for name in ("pip", "pip3"):
            self.write_script(name, b"import runpy\nrunpy.run_module('pip', run_name='__main__')\n")
        self._copy_image_scripts()

    def search_path(self) -> "list[str]":
        """Where pip looks for what is installed, in order. That includes PYTHONPATH."""
        first = [os.path.abspath(each) for each in os.environ.get("PYTHONPATH", "").split(os.pathsep) if each]
        folders = dict.fromkeys([*first, self.site, *sys.path])
        return [each for each in folders if os.path.isdir(each) and os.access(each, os.R_OK)]

    def source_records(self) -> "list[str]":
        """The direct_url.json of each package that came from a URL or a path."""
        return glob.glob(f"{glob.escape(self.site)}/*-info/direct_url.json")

    def write_script(self, name: str, body: bytes) -> None:
        path = os.path.join(self.bin, name)
        if os.path.lexists(path):  # it may be a link to a file that must not change
            os.unlink(path)
        with open(path, "wb") as file:
            file.write(b"#!" + os.fsencode(self.python) + b"\n" + body)
        os.chmod(path, 0o755)

    def borrow_pip(self) -> None:
        """An image whose Python is a venv may have pip only in the Python below."""
        own = importlib.util.find_spec("pip")
        if own and own.origin:
            self._pip_package = os.path.dirname(own.origin)
        else:
            self._borrow_from(os.path.realpath(sys.executable))

    def ensure_pip(self) -> str:
        """The folder of pip's package. An image with none gets one, without the network if it can."""
        root = os.path.join(self.node_dir, "for-pip")  # apart, so that it is no part of an install
        python = f"{root}/bin/python"
        for command in (
            [python, "-m", "ensurepip", "--default-pip"],
            ["uv", "pip", "install", "--python", python, "pip"],
            ["pip3", "--python", python, "install", "pip"],
        ):
            if not self._pip_package:
                make_environment(root)
                if shutil.which(command[0]) and output.run(command, "/").status == 0:
                    self._borrow_from(python)
        return self._pip_package or sys.exit(
            "launcher: reqs need pip, ensurepip or uv, and this sandbox has none of them; "
            "add one to the image"
        )

    def is_python(self, specifiers: str) -> bool:
        return self._ask("SpecifierSet(sys.argv[1]).contains(version)", [specifiers])

    def fits_any(self, markers: "list[str]") -> bool:
        return self._ask("any(Marker(each).evaluate() for each in sys.argv[1:])", markers)

    def _ask(self, question: str, words: "list[str]") -> bool:
        with_pip = os.path.dirname(self.ensure_pip())  # the requirements may have brought another
        outcome = output.run([self.python, "-c", _ASK_PACKAGING.format(question), with_pip, *words], "/")
        if outcome.status != 9:
            output.require(outcome)
        return outcome.status == 0

    def _borrow_from(self, python: str) -> None:
        lookup = [python, "-c", "import pip; print(pip.__path__[0])"]
        found = subprocess.run(lookup, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, cwd="/")
        if found.returncode == 0:
            self._pip_package = os.fsdecode(found.stdout.strip())
            borrowed = os.path.join(self.root, "borrowed")
            os.mkdir(borrowed)
            os.symlink(self._pip_package, os.path.join(borrowed, "pip"))
            self.layers.append(borrowed)
            self._write_layers()

    def _write_layers(self) -> None:
        with open(os.path.join(self.site, LAYERS_FILE), "w") as file:
            file.writelines(f"import site; site.addsitedir({folder!a})\n" for folder in self.layers)
            run_hook = f"exec(open({HOOK!a}, 'rb').read(), {{'__name__': 'hook', '__file__': {HOOK!a}}})"
            file.write(f"import os; 'SANDBOX_LIVE_PROJECT' in os.environ and {run_hook}\n")

    def _copy_image_scripts(self) -> None:
        """Copies scripts such as `torchrun`, or they would run the image's Python and miss new packages."""
        taken = set(os.listdir(self.bin))
        folders = [os.path.dirname(sys.executable), *os.get_exec_path()]
        for folder in dict.fromkeys(os.path.realpath(each) for each in folders if os.path.isdir(each)):
            try:
                names = set(os.listdir(folder)) - taken
            except OSError:
                continue
            for name in names:
                path = os.path.join(folder, name)
                body = python_body(path, sys.executable) if os.path.isfile(path) else None
                if body is not None:
                    self.write_script(name, body)
                    taken.add(name)
