"""An image of a few megabytes, made of this machine's bash and a few tools, so that an import is quick."""

import gzip
import hashlib
import io
import json
import os
import re
import shutil
import subprocess
import tarfile
from contextlib import contextmanager
from functools import cache
from urllib.request import Request, urlopen

from tests.support.project import eventually

PROGRAMS = "bash sh cat env flock grep ln mkdir mv nproc rm sleep touch"
ENVIRONMENT = ["PATH=/bin", "FROM_IMAGE=it's $here"]
MEDIA = "application/vnd.docker"


def _tar(files):
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w") as archive:
        folders = {"tmp", "etc", "proc", "sys", "dev", "root", "var", "var/tmp"}
        folders |= {
            "/".join(name.split("/")[:end]) for name in files for end in range(1, name.count("/") + 1)
        }
        for name in [*sorted(folders), *files]:
            entry = tarfile.TarInfo(name)
            entry.mode, entry.size = 0o1777 if name.endswith("tmp") else 0o755, len(files.get(name, b""))
            entry.type = tarfile.REGTYPE if name in files else tarfile.DIRTYPE
            archive.addfile(entry, io.BytesIO(files.get(name, b"")))
    return data.getvalue()


@cache
def base_layer():
    programs = {f"bin/{name}": shutil.which(name, path="/usr/bin:/bin") for name in PROGRAMS.split()}
    listing = subprocess.run(["ldd", *programs.values()], capture_output=True, text=True, check=True).stdout
    paths = programs | {path[1:]: path for path in re.findall(r"(/\S+) \(0x", listing)}
    files = {"etc/passwd": b"root:x:0:0::/root:/bin/sh\n", "etc/group": b"root:x:0:\n"}
    for name, path in paths.items():
        with open(path, "rb") as file:
            files[name] = file.read()
    return _tar(files)


def tiny_sqsh(folder):
    root, image = folder / "tiny-root", folder / "tiny image.sqsh"
    root.mkdir()
    subprocess.run(["tar", "-x", "-C", root], input=base_layer(), check=True)
    (root / "etc/environment").write_text("".join(f"{line}\n" for line in ENVIRONMENT))
    (root / "var/link").symlink_to(folder / "outside")
    command = ["mksquashfs", root, image, "-all-root", "-noD", "-noF", "-quiet", "-no-progress"]
    subprocess.run(command, check=True)
    return image


def digest_of(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


class Repository:
    def __init__(self, registry, path):
        self.registry, self.path, self.name = registry, path, f"{registry}/{path}"
        self._url = f"http://{registry}/v2/{path}"

    def push(self, tag, version):
        """The image's /version holds `version`. Returns its digest."""
        layers = [base_layer(), _tar({"version": version.encode()})]
        config = {
            "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[os.uname().machine],
            "os": "linux",
            "config": {"Env": ["PATH=/bin", "FROM_IMAGE=set"]},
            "history": [{"created_by": "tests"} for _ in layers],
            "rootfs": {"type": "layers", "diff_ids": [digest_of(layer) for layer in layers]},
        }
        manifest = {
            "schemaVersion": 2,
            "mediaType": f"{MEDIA}.distribution.manifest.v2+json",
            "config": self._upload("container.image.v1+json", json.dumps(config).encode()),
            "layers": [
                self._upload("image.rootfs.diff.tar.gzip", gzip.compress(each, 1, mtime=0)) for each in layers
            ],
        }
        data = json.dumps(manifest).encode()
        self._send("PUT", f"{self._url}/manifests/{tag}", data, manifest["mediaType"])
        return digest_of(data)

    def _upload(self, kind, data):
        location = self._send("POST", f"{self._url}/blobs/uploads/")["Location"]
        self._send("PUT", f"{location}&digest={digest_of(data)}", data)
        return {"mediaType": f"{MEDIA}.{kind}", "size": len(data), "digest": digest_of(data)}

    def _send(self, method, url, data=b"", kind="application/octet-stream"):
        with urlopen(Request(url, data, {"Content-Type": kind}, method=method)) as response:
            return response.headers


@contextmanager
def _registry(folder, name, settings):
    config, log = folder / f"{name}.json", folder / f"{name}.log"
    storage = {"filesystem": {"rootdirectory": str(folder / "registry")}}
    config.write_text(
        json.dumps({"version": "0.1", "http": {"addr": "127.0.0.1:0"}, "storage": storage} | settings)
    )
    with open(log, "w") as output:
        server = subprocess.Popen(["docker-registry", "serve", config], stdout=output, stderr=output)
    try:
        yield eventually(lambda: re.search(r"listening on ([\d.:]+)", log.read_text()), "the registry")[1]
    finally:
        server.kill()
        server.wait()


@contextmanager
def private_registry(folder, path, tag):
    """The address of a real registry with that one image. The user `me` may pull it, with `test-token`."""
    with _registry(folder, "open", {}) as address:
        Repository(address, path).push(tag, "private")
    (users := folder / "users").write_text(
        "me:$2b$04$v.BhDDIuWXAxVeqVPWAZcOB2e8Iq3UsDT9WAIDhyzR5.Zut6TQfpi\n"
    )
    with _registry(
        folder, "private", {"auth": {"htpasswd": {"realm": "tests", "path": str(users)}}}
    ) as address:
        yield address
