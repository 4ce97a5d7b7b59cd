"""pip's settings and options in uv's terms. Whatever is not known to mean the same is left to pip."""

import importlib.util
import os
import re
from urllib.parse import quote, unquote, urlsplit

from .request import Request, expanded

# They change nothing about which files are installed.
HARMLESS = {
    *("break-system-packages", "cache-dir", "config-file", "disable-pip-version-check", "exists-action"),
    *("no-cache-dir", "no-color", "no-input", "no-python-version-warning", "no-warn-conflicts", "quiet"),
    *("no-warn-script-location", "progress-bar", "require-virtualenv", "root-user-action", "verbose"),
    *("compile", "no-compile", "prefix", "root", "target", "user", "version", "resume-retries"),
}
_LISTS = ("extra-index-url", "find-links", "trusted-host", "only-binary", "no-binary", "constraint")
_FLAGS = {"no-index": "--no-index", "pre": "--prerelease=allow", "no-deps": "--no-deps"}
_FLAGS["require-hashes"] = "--require-hashes"
_VARIABLES = {
    "cert": ["SSL_CERT_FILE"],
    "client-cert": ["SSL_CLIENT_CERT"],
    "proxy": ["HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"],
    "retries": ["UV_HTTP_RETRIES"],
    "timeout": ["UV_HTTP_TIMEOUT"],
}
_SYSTEM_CERTIFICATES = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt")


class NeedsPip(Exception):
    """Its message says why."""


class Translation:
    """URLs go into `environment`, because anyone on the node can read a password among the `arguments`."""

    def __init__(self, settings: "dict[str, str]", request: Request) -> None:
        self.environment = {name: value for name, value in os.environ.items() if not name.startswith("UV_")}
        self.arguments = ["--index-strategy=unsafe-best-match"]  # pip's rule
        self._folder, self._index = request.folder, ""
        self._lists: dict[str, list[str]] = {name: [] for name in _LISTS}
        self._flags = {"require-hashes"} if request.has_hashes else set()
        self._trust_as_pip_does()
        for name, value in settings.items():
            if name not in _FLAGS or value.lower() not in ("0", "n", "no", "f", "false", "off"):
                for each in value.split() if name in _LISTS else [value]:
                    self._take(name, each)
        for name, value in request.arguments:
            self._take(name, value)
        for name, value in request.file_options:
            if name == "index-url":  # in a file, it replaces all indexes so far
                self._lists["extra-index-url"].clear()
            self._take(name, expanded(value))
        self.arguments += [_FLAGS[name] for name in sorted(self._flags)]
        self.arguments += [f"--allow-insecure-host={host}" for host in self._lists["trusted-host"]]
        self._add_formats()
        self._add_constraints()
        self._add_sources()

    @property
    def takes_any_wheel(self) -> bool:
        return not (self._lists["no-binary"] or self._lists["only-binary"] or "require-hashes" in self._flags)

    def _trust_as_pip_does(self) -> None:
        bundle = os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("CURL_CA_BUNDLE")
        if bundle:
            self.environment["SSL_CERT_FILE"] = bundle
        elif any(map(os.path.exists, _SYSTEM_CERTIFICATES)):
            self.arguments.append("--system-certs")

    def _take(self, name: str, value: str) -> None:
        if name in _LISTS:
            self._lists[name].append(value)
        elif name in _FLAGS:
            self._flags.add(name)
        elif name in _VARIABLES:
            value = value.partition(".")[0] if name == "timeout" else os.path.expanduser(value)
            self.environment.update(dict.fromkeys(_VARIABLES[name], value))
        elif name == "index-url":
            self._index = value
        elif name not in HARMLESS:
            raise NeedsPip(f"pip's option {name} is set")

    def _add_formats(self) -> None:
        only, never = (",".join(self._lists[name]) for name in ("only-binary", "no-binary"))
        if (only and never) or ":none:" in only + never:  # their order matters
            raise NeedsPip("only-binary and no-binary are combined")
        option = "--only-binary" if only else "--no-binary"
        self.arguments += [f"{option}={name}" for name in (only or never).split(",") if name]

    def _add_constraints(self) -> None:
        """The site's hold for a build's own requirements too."""
        for path in self._lists["constraint"]:
            read = Request(["-c", path], self._folder)
            if read.unknown or read.file_options or read.lines or re.search(r"\s", path):
                raise NeedsPip("the site's constraints are not a plain list in a file")
            self.arguments += [f"--constraints={path}", f"--build-constraints={path}"]

    def _add_sources(self) -> None:
        self.environment["UV_FIND_LINKS"] = ",".join(filter(None, map(self._url, self._lists["find-links"])))
        if "no-index" not in self._flags:
            extra = " ".join(filter(None, map(self._url, self._lists["extra-index-url"])))
            self.environment.update(
                UV_INDEX_URL=self._index and self._url(self._index), UV_EXTRA_INDEX_URL=extra
            )
            if self._index and not self.environment["UV_INDEX_URL"]:
                raise NeedsPip("the index's folder does not exist")
            if (self._index or extra) and any(
                map(importlib.util.find_spec, ("keyrings", "artifacts_keyring"))
            ):
                raise NeedsPip("a keyring may have the index's password")
        for name in ("UV_FIND_LINKS", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL"):
            if self.environment.get(name) == "":
                del self.environment[name]

    def _url(self, source: str) -> str:
        """Empty for a path that does not exist, which pip skips."""
        parts = urlsplit(source)
        if parts.scheme in ("", "file"):
            path = unquote(parts.path) if parts.scheme else os.path.expanduser(source)
            path = os.path.abspath(os.path.join(self._folder, path))
            return f"file://{quote(path)}" if os.path.exists(path) else ""
        trusted = {"localhost", "127.0.0.1", "::1", *self._lists["trusted-host"]}
        if parts.scheme != "https" and not trusted & {parts.hostname, parts.netloc.rpartition("@")[2]}:
            raise NeedsPip(f"{parts.hostname} has no HTTPS and is not a trusted host")  # pip skips it
        if re.search(r"[,\s]", source):
            raise NeedsPip("an index's URL has a comma or a space")
        return source
