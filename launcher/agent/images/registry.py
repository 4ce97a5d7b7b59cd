"""Asking a registry which digest a tag stands for, with the credentials of the tool that will import it."""

import base64
import json
import os
import re
from contextlib import suppress
from string import Template
from typing import Any, Dict, List, NamedTuple, Optional, Tuple

from .. import commands, files
from .enroot_settings import enroot_setting

MANIFEST_TYPES = (
    "application/vnd.oci.image.index.v1+json,application/vnd.oci.image.manifest.v1+json,"
    "application/vnd.docker.distribution.manifest.list.v2+json,"
    "application/vnd.docker.distribution.manifest.v2+json"
)
DIGEST = "sha256:[0-9a-f]{64}"
PATIENCE = 10  # seconds


class Remote(NamedTuple):
    registry: str
    repository: str
    tag: str

    @property
    def host(self) -> str:
        return "registry-1.docker.io" if self.registry == "docker.io" else self.registry

    @property
    def is_plain(self) -> bool:
        """As for Docker, a registry on this very machine needs no TLS."""
        is_here = re.fullmatch(r"(localhost|127\.[0-9.]+)(:[0-9]+)?", self.registry)
        return bool(is_here or commands.environment().get("APPTAINER_NOHTTPS"))

    def enroot_uri(self, digest: Optional[str] = None) -> str:
        """With `#`, and a digest in the place of the tag, which every version of enroot understands."""
        return f"docker://{self.host}#{self.repository}:{digest or self.tag}"


class Resolved(NamedTuple):
    """`denial` is set if the registry refuses, so that an import would fail too."""

    digest: Optional[str] = None
    denial: Optional[str] = None


class _Response(NamedTuple):
    status: int
    headers: Dict[str, str]
    body: bytes


def resolve_tag(remote: Remote, tool: str, architecture: str, notes: str) -> Resolved:
    """A HEAD request is free, while Docker Hub counts each `enroot digest` as a pull.

    That gives the digest for one architecture, and the folder `notes` remembers which it gave for which.
    """
    absent = Resolved(denial=f"{remote.registry} has no such image; check its name and tag")
    needs_login = f"{remote.registry} has no such image, or it needs a login; check the name, "
    login = _stored_login(remote) if tool == "apptainer" else _enroot_login(remote)
    status, headers, _ = _ask_for_manifest(remote, login)
    current = _digest_in(headers.get("docker-content-digest", "").lower())
    if tool == "enroot":
        note = f"{notes}/{current}-{architecture}"
        known = current and _digest_in(os.fsdecode(files.read(note)))
        if known:
            return Resolved(known)
        said = _ask_enroot(remote.enroot_uri(current), architecture)
        digest, code = _digest_in(said or ""), re.search(r"code: (?:HTTP/[0-9.]+ )?(40[134])", said or "")
        if digest and current:
            with suppress(OSError):
                files.make_shared_folder(notes)
                files.publish(note, digest.encode())
        # enroot gives no code for a registry that asks for a password rather than a token.
        has_no_login = not digest and status in (401, 403) and "<anonymous>" in (said or "")
        if said is not None and not has_no_login and (digest or not code):
            return Resolved(digest)
        if has_no_login or (code and code.group(1) != "404"):
            machine = remote.host.partition(":")[0]
            return Resolved(denial=f"{needs_login}and enroot's .credentials file for `machine {machine}`")
        if code and not current:  # some registries answer enroot with 404 for an image that they do have
            return absent
    if current:
        return Resolved(current)
    if status in (401, 403) and tool == "apptainer" and _knows_every_login(remote):
        return Resolved(denial=f"{needs_login}or run: apptainer registry login")
    return absent if status == 404 else Resolved()


def _digest_in(text: str) -> Optional[str]:
    """Its last line, if that is one."""
    last = text.rpartition("\n")[2]
    return last if re.fullmatch(DIGEST, last) else None


def _ask_enroot(uri: str, architecture: str) -> Optional[str]:
    """None if this enroot is too old for that."""
    if " digest " not in commands.run(["enroot", "help"]).said:
        return None
    environment = dict(commands.environment(), ENROOT_CONNECT_TIMEOUT="5")
    return commands.run(["enroot", "digest", "--arch", architecture, uri], env=environment).said


def _enroot_login(remote: Remote) -> Optional[str]:
    """In base64. enroot would also run commands in this file, so such a login is left to `enroot digest`."""
    shell = commands.environment()
    folder = enroot_setting("CONFIG_PATH") or (shell.get("XDG_CONFIG_HOME") or "${HOME}/.config") + "/enroot"
    text = os.fsdecode(files.read(Template(folder).safe_substitute(shell) + "/.credentials"))
    host = re.escape(remote.host.partition(":")[0])
    found = re.search(rf"(?m)^\s*machine\s+{host}\s+login\s+(\S+)\s+password\s+([^\s(`]+)\s*$", text)
    if not found:
        return None
    return base64.b64encode(files.encode(f"{found[1]}:{Template(found[2]).safe_substitute(shell)}")).decode()


def _ask_for_manifest(remote: Remote, login: Optional[str]) -> _Response:
    for scheme in ("https", "http") if remote.is_plain else ("https",):
        url = f"{scheme}://{remote.host}/v2/{remote.repository}/manifests/{remote.tag}"
        response = _request("HEAD", url)
        if response.status == 401:
            return _request(
                "HEAD", url, _authorization(remote, response.headers.get("www-authenticate", ""), login)
            )
        if response.status:
            break
    return response


def _authorization(remote: Remote, challenge: str, login: Optional[str]) -> Optional[str]:
    from urllib.parse import urlencode

    basic, fields = login and f"Basic {login}", dict(re.findall(r'(\w+)="([^"]*)"', challenge))
    realm = fields.get("realm", "")
    if not challenge.lower().startswith("bearer") or not realm.startswith(("http://", "https://")):
        return basic
    query = {"scope": f"repository:{remote.repository}:pull"}
    query.update({"service": fields["service"]} if "service" in fields else {})
    reply = _document(_request("GET", realm + ("&" if "?" in realm else "?") + urlencode(query), basic).body)
    token = reply.get("token") or reply.get("access_token")
    return f"Bearer {token}" if token else None


def _request(method: str, url: str, authorization: Optional[str] = None) -> _Response:
    """The status is 0 if there is no answer."""
    import http.client
    import urllib.error
    import urllib.request

    request = urllib.request.Request(url, method=method, headers={"Accept": MANIFEST_TYPES})
    if authorization:
        request.add_unredirected_header("Authorization", authorization)  # no other host may get it
    try:
        with urllib.request.urlopen(request, timeout=PATIENCE) as response:
            status, headers, body = response.status, response.headers, response.read(1 << 20)
    except urllib.error.HTTPError as error:
        status, headers, body = error.code, error.headers, b""
    except (OSError, ValueError, http.client.HTTPException):
        return _Response(0, {}, b"")
    return _Response(status, {key.lower(): value for key, value in headers.items()}, body)


def _document(data: bytes) -> Dict[str, Any]:
    with suppress(ValueError):
        found = json.loads(data)
        if isinstance(found, dict):
            return found
    return {}


def _logins(remote: Remote) -> List[Tuple[Dict[str, Any], Dict[str, Any]]]:
    """Each file of `apptainer registry login` and `docker login`, with its entry for this registry."""
    shell = commands.environment()
    home, own = shell.get("HOME", ""), shell.get("APPTAINER_AUTH_FILE")
    folder = shell.get("APPTAINER_CONFIGDIR") or f"{home}/.apptainer"
    paths = [
        f"{folder}/docker-config.json",
        f"{home}/.singularity/docker-config.json",
        f"{home}/.docker/config.json",
    ]
    key = "index.docker.io/v1/" if remote.registry == "docker.io" else remote.registry
    documents = [_document(files.read(path)) for path in ([own] if own else paths)]
    entries = [each.get("auths") or {} for each in documents]
    return [(each, own.get(key) or own.get(f"https://{key}") or {}) for each, own in zip(documents, entries)]


def _stored_login(remote: Remote) -> Optional[str]:
    """In base64."""
    shell = commands.environment()
    if shell.get("APPTAINER_DOCKER_USERNAME"):
        login = f"{shell['APPTAINER_DOCKER_USERNAME']}:{shell.get('APPTAINER_DOCKER_PASSWORD', '')}"
        return base64.b64encode(files.encode(login)).decode()
    return next((entry["auth"] for _, entry in _logins(remote) if entry.get("auth")), None)


def _knows_every_login(remote: Remote) -> bool:
    """If not, Apptainer may succeed where our own request was refused."""
    variables = ("DOCKER_USERNAME", "SINGULARITY_DOCKER_USERNAME", "SINGULARITY_AUTH_FILE")
    return not any(map(commands.environment().get, variables)) and not any(
        file.get("credsStore")
        or file.get("credHelpers")
        or entry.get("identitytoken")
        or entry.get("registrytoken")
        for file, entry in _logins(remote)
    )
