"""A package index on loopback, with real wheels that the tests make."""

import html
import io
import re
import socket
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.targets import has


def make_wheel(name, version, requires=(), source=None, more_files=(), python=""):
    """A module `name` with `VERSION`, and a console script `name` that calls its `main`."""
    info = f"{name}-{version}.dist-info"
    needs = "".join(f"Requires-Dist: {each}\n" for each in requires)
    needs += f"Requires-Python: {python}\n" * bool(python)
    files = {
        f"{name}.py": source or f"VERSION = {version!r}\n\ndef main():\n    print({name!r}, VERSION)\n",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nGenerator: tests\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/entry_points.txt": f"[console_scripts]\n{name} = {name}:main\n",
        **dict(more_files),
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for path, text in files.items():
            archive.writestr(path, text)
    return f"{name}-{version}-py3-none-any.whl", data.getvalue()


SOURCE_BACKEND = """
import os, zipfile

def build_wheel(folder, *settings, **more):
    name = "built-1.0-py3-none-any.whl"
    with zipfile.ZipFile("template.whl") as template, zipfile.ZipFile(f"{folder}/{name}", "w") as wheel:
        for path in template.namelist():
            wheel.writestr(path, template.read(path).replace(b"SETTING", os.environb.get(b"BUILT_AS") or os.environb[b"CMAKE_ARGS"]))
    return name
"""


def make_source_package():
    """`built` 1.0, whose console script prints the BUILT_AS, or else the CMAKE_ARGS, of its build."""
    files = {
        "pyproject.toml": b'[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]',
        "backend.py": SOURCE_BACKEND.encode(),
        "template.whl": make_wheel("built", "1.0", source="def main():\n    print('SETTING')\n")[1],
    }
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w:gz") as archive:
        for path, content in files.items():
            member = tarfile.TarInfo(f"built-1.0/{path}")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return "built-1.0.tar.gz", data.getvalue()


class Index:
    """`downloads` lists the wheels asked for. From the `hold_from`th on, they wait for `release`."""

    def __init__(self):
        self.wheels, self.downloads = {}, []
        self.hold_from = None
        self.authorization = None  # the header that each request must have
        self.release = threading.Event()
        # The separate hosts have a private network, and their own loopback each.
        address = socket.gethostbyname("login") if has("hosts") else "127.0.0.1"
        self._server = ThreadingHTTPServer((address, 0), self._handler())
        self._server.handle_error = lambda *_: None  # a killed pip hangs up
        self.url = f"http://{address}:{self._server.server_port}/simple"
        # For a task: this index and nothing else, whatever the machine's or the image's settings.
        self.environment = {
            "PIP_INDEX_URL": self.url,
            "PIP_TRUSTED_HOST": address,
            "PIP_CONFIG_FILE": "/dev/null",
            "PIP_FIND_LINKS": "",
            "PIP_EXTRA_INDEX_URL": "",
            "PIP_RETRIES": "0",
            "PIP_DEFAULT_TIMEOUT": "200",
        }
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        self.add("greeter", "1.0")
        self.wheels.update([make_source_package()])

    def add(self, name, version, requires=(), source=None):
        file, data = make_wheel(name, version, requires, source)
        self.wheels[file] = data

    def close(self):
        self.release.set()
        self._server.shutdown()
        self._server.server_close()

    def _answer(self, path):
        name = path.partition("?")[0].rstrip("/").rpartition("/")[2]
        if name in self.wheels:
            self.downloads.append(name)
            if self.hold_from is not None and len(self.downloads) >= self.hold_from:
                self.release.wait(200)
            return self.wheels[name]
        if (wheel := name.removesuffix(".metadata")) in self.wheels:  # as on PyPI, resolving needs no wheel
            with zipfile.ZipFile(io.BytesIO(self.wheels[wheel])) as archive:
                return archive.read(next(each for each in archive.namelist() if each.endswith("/METADATA")))
        files = [file for file in self.wheels if file.startswith(f"{name.replace('-', '_')}-")]
        return "".join(f'<a href="/files/{file}"{self._about(file)}>{file}</a>' for file in files).encode()

    def _about(self, file):
        if not file.endswith(".whl"):
            return ""
        python = re.search(r"Requires-Python: (.*)", self._answer(f"{file}.metadata").decode())
        return ' data-core-metadata="true"' + (
            f' data-requires-python="{html.escape(python[1])}"' if python else ""
        )

    def _handler(self):
        index = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                is_allowed = index.authorization in (None, self.headers["Authorization"])
                body = index._answer(self.path) if is_allowed else b""
                self.send_response(200 if body else 404 if is_allowed else 401)
                self.send_header("Content-Type", "text/html")
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body if self.command == "GET" else b"")

            do_HEAD = do_GET  # uv asks so for a wheel's size

            def log_message(self, *arguments):
                pass

        return Handler
