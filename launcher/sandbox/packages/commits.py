"""The git commits that an overlay has, also of packages that the request names only by way of another."""

import glob
import subprocess

from . import shared
from .installer import Installer
from .keys import digest_of
from .overlay import Overlay
from .request import Line, Request, location
from .with_pip import url_of


def git_urls(overlay: Overlay) -> "list[str]":
    """Each with its commit."""
    clones = glob.glob(f"{glob.escape(overlay.root)}/src/*/.git")  # pip's, for `-e git+URL`
    return [
        *_built_from_git(overlay),
        *(f"git+{_git(each, 'ls-remote', '--get-url')}@{_git(each, 'rev-parse', 'HEAD')}" for each in clones),
    ]


def _git(folder: str, *words: str) -> str:
    return subprocess.check_output(["git", f"--git-dir={folder}", *words]).decode().strip()


def _built_from_git(overlay: Overlay) -> "list[str]":
    sources = map(shared.read, overlay.source_records())
    return [url for url in map(url_of, filter(None, sources)) if url.startswith("git+")]


def by_repository(urls: "list[str]") -> "dict[str, str]":
    """By a digest of it, because a URL may hold a password."""
    return {
        digest_of(location(url, ".")): url.partition("#")[0].rpartition("@")[2]
        for url in urls
        if url.startswith("git+")
    }


def correct_commits(installer: Installer, request: Request, wanted: "dict[str, str]") -> None:
    """pip takes no constraint for a URL, so a dependency at another commit is installed again."""
    lines = [
        Line(url.replace(commit, wanted[repository]))
        for url in (_built_from_git(installer.overlay) if wanted else ())
        for repository, commit in by_repository([url]).items()
        if wanted.get(repository, commit) != commit
    ]
    if lines:
        part = request.only(lines)
        part.unread, part.arguments = "", [*request.arguments, ("no-deps", ""), ("force-reinstall", "")]
        installer.add_layer(None, lambda: installer.install_with_pip(part))
