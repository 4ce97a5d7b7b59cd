"""Finding a tag's digest behind a login. The registry is a mock: the test cluster's asks for none."""

import base64
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, urlparse

import pytest

from launcher.agent.images.registry import Remote, resolve_tag

DIGEST = "sha256:" + "ab" * 32
LOGIN = base64.b64encode(b"me:password").decode()

# Any valid JSON must do: an escaped letter, a line break, and the same key at another depth.
TOKEN_REPLY = b'{"issuer": {"token": "other"},\n "token"\n : "gr\\u0061nted"}'


class TokenRegistry(BaseHTTPRequestHandler):
    def do_HEAD(self):
        if self.headers["Authorization"] == "Bearer granted":
            self.answer(200, {"Docker-Content-Digest": DIGEST})
        else:
            realm = f"http://{self.headers['Host']}/token"
            self.answer(401, {"WWW-Authenticate": f'Bearer realm="{realm}",service="mock"'})

    def do_GET(self):
        asked = (self.headers["Authorization"], parse_qs(urlparse(self.path).query))
        is_granted = asked == (f"Basic {LOGIN}", {"service": ["mock"], "scope": ["repository:team/app:pull"]})
        self.answer(200 if is_granted else 401, {})
        self.wfile.write(TOKEN_REPLY if is_granted else b"{}")

    def answer(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def parse_request(self):
        return self.raw_requestline[:1].isalpha() and super().parse_request()  # hangs up on TLS

    def log_message(self, *arguments):
        pass


@contextmanager
def serving():
    with HTTPServer(("127.0.0.1", 0), TokenRegistry) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def registry(project):
    """Its address. The project's pipeline wants an image from it."""
    with serving() as address:
        project.pipeline({"a": {"inline": "true", "slurm_config": {"container": f"{address}/team/app:v1"}}})
        yield address


def with_logins(project, logins, variable="APPTAINER_CONFIGDIR"):
    config = project.write("config/docker-config.json", json.dumps(logins, indent=2))
    return {variable: str(config if variable.endswith("FILE") else config.parent)}


@pytest.mark.on("slurm-apptainer")
@pytest.mark.parametrize("variable", ["APPTAINER_CONFIGDIR", "APPTAINER_AUTH_FILE"])
def test_apptainers_stored_login_is_used(project, registry, variable):
    logins = {"auths": {"other.example": {"auth": "d3Jvbmc="}, registry: {"labels": {}, "auth": LOGIN}}}
    assert DIGEST in project.launcher("check", "p.yaml", env=with_logins(project, logins, variable)).stdout


def test_enroots_login_is_used_to_ask_without_a_pull(tmp_path, monkeypatch):
    (tmp_path / ".credentials").write_text(
        "machine other.example login me password wrong\nmachine 127.0.0.1 login me password $SECRET\n"
    )
    (tmp_path / f"{DIGEST}-x86_64").write_text(of_architecture := "sha256:" + "cd" * 32)
    monkeypatch.setenv("ENROOT_CONFIG_PATH", str(tmp_path))
    monkeypatch.setenv("SECRET", "password")
    with serving() as address:
        found = resolve_tag(Remote(address, "team/app", "v1"), "enroot", "x86_64", str(tmp_path))
    assert found.digest == of_architecture


@pytest.mark.on("slurm-apptainer")
@pytest.mark.parametrize("has_login", [False, True])
def test_a_missing_or_wrong_login_is_refused_before_the_queue(project, registry, has_login):
    logins = {"auths": {registry: {"auth": "d3Jvbmc="}} if has_login else {}}
    refused = project.launcher("run", "p.yaml", env=with_logins(project, logins), expect=3)
    assert "apptainer registry login" in refused.stderr
    assert project.run_ids() == []


@pytest.mark.on("slurm-apptainer")
def test_a_login_that_only_a_credential_helper_knows_is_left_to_the_import(project, registry):
    report = project.launcher("check", "p.yaml", env=with_logins(project, {"credsStore": "pass"}))
    assert "registry login" not in report.stdout
