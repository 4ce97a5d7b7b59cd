"""pip's settings, as the sandbox reads them and hands them to uv."""

import os
import subprocess
import sys

import pytest

from launcher.sandbox.packages.request import Request
from launcher.sandbox.packages.settings import read_settings
from launcher.sandbox.packages.translation import NeedsPip, Translation

PIPS_OWN = """
from pip._internal.commands import create_command
options = create_command("install").parse_args([])[0]
print(options.index_url, *options.extra_index_urls, options.retries, options.cert)
"""


def test_files_and_variables_override_each_other_as_in_pip(tmp_path, monkeypatch):
    texts = {
        "site/pip/pip.conf": "[global]\nindex-url=site\nretries=1\ncert=/site\n[install]\nextra-index-url=a\n b",
        "user/pip/pip.conf": "[global]\nindex_url=user\nextra-index-url=c\n[download]\nretries=2",
    }
    for name, text in texts.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(text)
    for name in [each for each in os.environ if each.startswith("PIP_")]:
        monkeypatch.delenv(name)
    variables = {"XDG_CONFIG_DIRS": tmp_path / "site", "XDG_CONFIG_HOME": tmp_path / "user", "HOME": tmp_path}
    for name, value in (variables | {"PIP_INDEX_URL": "", "PIP_CERT": "/variable"}).items():
        monkeypatch.setenv(name, str(value))
    found = read_settings()
    ours = " ".join(found[name] for name in ("index-url", "extra-index-url", "retries", "cert")).split()
    pips = subprocess.run([sys.executable, "-c", PIPS_OWN], capture_output=True, text=True, check=True)
    assert ours == pips.stdout.split() == ["user", "a", "b", "1", "/variable"]


@pytest.mark.parametrize(
    "settings",
    [
        {"prefer-binary": "1"},
        {"an-option-of-a-later-pip": "1"},
        {"extra-index-url": "http://mirror.example/simple"},
        {"only-binary": ":all:", "no-binary": "app"},
        {"constraint": "https://mirror.example/constraints.txt"},
    ],
)
def test_what_may_mean_something_else_to_uv_is_left_to_pip(settings):
    with pytest.raises(NeedsPip):
        Translation(settings, Request(["app"], "."))


def test_an_index_in_a_file_replaces_the_others_and_no_password_is_an_argument(tmp_path):
    (tmp_path / "r.txt").write_text("-i http://me:word@own.example/simple\napp")
    settings = {"extra-index-url": "https://extra.example", "trusted-host": "own.example", "no-index": "off"}
    found = Translation(settings | {"cert": "/site.pem"}, Request(["-r", "r.txt"], str(tmp_path)))
    assert {name: value for name, value in found.environment.items() if name[:3] == "UV_"} == {
        "UV_INDEX_URL": "http://me:word@own.example/simple"
    }
    assert found.environment["SSL_CERT_FILE"] == "/site.pem"
    assert "--allow-insecure-host=own.example" in found.arguments
    assert not [word for word in found.arguments if "word" in word or word == "--no-index"]
