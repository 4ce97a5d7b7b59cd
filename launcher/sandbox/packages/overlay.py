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

LAYERS_FILE = "zz_sandbox_layers.pth"  # last, so that the overlay's own .pth files win
HOOK = os.path.join(os.path.dirname(os.path.dirname(os.path.abspath(__file__))), "rank/hook/sitecustomize.py")


def image_site_folders() -> "list[str]":
    known = [*site.getsitepackages(), site.getusersitepackages()]
    # Under another overlay, or a .pth file of the image's, packages lie in further folders.
    return [
        folder
        for folder in sys.path
        if os.path.isdir(folder) and (folder in known or folder.endswith(("site-packages", "dist-packages")))
    ]


def distributions(folders: "list[str]") -> "list[str]":
    """`name==version` of each package that an import would find."""
    found: dict[str, str] = {}
    for folder in folders:
        for entry in os.listdir(folder):
            stem, extension = os.path.splitext(entry)
            if extension in (".dist-info", ".egg-info") and "-" in stem:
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
            # Every venv's python is a link to the same file, so the folder has to match too.
            if os.path.samefile(named, interpreter) and os.path.samefile(
                os.path.dirname(named), os.path.dirname(interpreter)
            ):
                return file.read()
    except OSError:
        pass
    return None


class Overlay:
    def __init__(self, root: str) -> None:
        self.root = root
        self.bin = os.path.join(root, "bin")
        self.python = os.path.join(self.bin, "python")
        self.pip = os.path.join(self.bin, "pip")
        venv.EnvBuilder(symlinks=True, with_pip=False).create(root)
        self.site = glob.glob(os.path.join(glob.escape(root), "lib", "*", "site-packages"))[0]
        self.layers = image_site_folders()
        self._write_layers()
        settings = os.path.join(sys.prefix, "pip.conf")
        if os.path.isfile(settings):
            shutil.copy(settings, root)
        for name in ("pip", "pip3"):
            self.write_script(name, b"import runpy\nrunpy.run_module('pip', run_name='__main__')\n")
        self._copy_image_scripts()

    def add_layer(self, folder: str, first: bool) -> None:
        self.layers.insert(0 if first else len(self.layers), folder)
        self._write_layers()

    def write_script(self, name: str, body: bytes) -> None:
        path = os.path.join(self.bin, name)
        with open(path, "wb") as file:
            file.write(b"#!" + os.fsencode(self.python) + b"\n" + body)
        os.chmod(path, 0o755)

    def ensure_pip(self) -> None:
        """Finds a pip for an image whose Python has none, without the network if it can."""
        if importlib.util.find_spec("pip"):
            return
        base = os.path.realpath(sys.executable)
        lookup = "import pip; print(pip.__path__[0])"
        found = subprocess.run(
            [base, "-c", lookup], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, cwd="/"
        )
        if found.returncode == 0:
            borrowed = os.path.join(self.root, "borrowed")
            os.mkdir(borrowed)
            os.symlink(os.fsdecode(found.stdout.strip()), os.path.join(borrowed, "pip"))
            self.add_layer(borrowed, first=False)
            return
        # uv installs only pip: it does not see the image's packages, and would fetch them again.
        for command in (
            [self.python, "-m", "ensurepip", "--default-pip"],
            ["uv", "pip", "install", "--python", self.python, "pip"],
            ["pip3", "--python", self.python, "install", "pip"],
        ):
            if shutil.which(command[0]) and subprocess.call(command, cwd="/") == 0:
                return
        sys.exit(
            "launcher: reqs need pip, ensurepip or uv, and this sandbox has none of them; "
            "add one to the image"
        )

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
