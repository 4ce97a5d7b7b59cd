"""Gives all nodes, shards and attempts of a task the same versions.

Whoever finds no record of them resolves, installs, and publishes what it got. The first record wins, so
nobody waits for a node that may die. Whoever got something else starts again, from the record.
"""

import contextlib
import os
from typing import NamedTuple

from . import output, shared
from .commits import by_repository, correct_commits, git_urls
from .installer import Installer, options_of
from .keys import digest_of
from .overlay import distributions
from .request import Line, Request, expanded, location, normal_name
from .with_pip import Found, url_of


class Outvoted(Exception):
    """The overlay has other versions than the task must get."""


class Versions(NamedTuple):
    """It has no URL, because one may hold a password."""

    base: str  # a digest of what was there before
    pins: "list[str]"
    commits: "dict[str, str]"  # by a digest of the repository
    has_other_urls: bool  # a dependency is a URL that the request does not name


class Agreement:
    """For the `number`th request of a step. `is_pinned` keeps its versions for later runs too."""

    def __init__(self, installer: Installer, request: Request, number: int, step_dir: str, is_pinned: bool):
        self._installer, self._request, self._step_dir = installer, request, step_dir
        keys = installer.keys
        self._held_commits: dict[str, str] = {}
        self._direct = [line for line in request.lines if line.target]
        has_files = request.has_files
        self._task = [keys.of_task(has_files=has_files), number]
        # A file outside the project may have other dependencies by the time of a resume.
        self._base = digest_of([keys.present, has_files and keys.submission])
        self._latest = keys.path([keys.machine, keys.content, number], ".latest")
        self._lasting = [keys.machine, keys.content, number] if is_pinned and installer.use_cache else None

    def hold(self, pins: "list[str]", commits: "dict[str, str]") -> None:
        """To the versions of an earlier run."""
        self._request, self._held_commits = self._held_to(Versions("", pins, commits, False)), commits

    def install(self, *, is_outvoted: bool) -> None:
        """Raises Outvoted."""
        agreed = self._read(self._task)
        if not self._installer.can_resolve(self._request):
            self._install_whole(agreed, is_outvoted)
            return
        if agreed and agreed.base != self._base:  # this host may need more than that one did
            self._request = self._held_to(agreed)
            self._task.append(self._base)
            agreed = self._read(self._task)
        own = agreed or (self._read(self._lasting) if self._lasting else None)
        own = own or self._resolve(may_guess=not is_outvoted)
        self._install(own)
        correct_commits(self._installer, self._request, {**own.commits, **self._held_commits})
        if not agreed:
            self._publish(own)
            if self._lasting:
                with contextlib.suppress(OSError):
                    shared.publish(self._installer.keys.path(self._lasting, ".versions"), own)

    def _resolve(self, *, may_guess: bool) -> Versions:
        """Most runs get the versions of the run before."""
        installer = self._installer
        last = shared.read(self._latest) if may_guess and installer.use_cache else None
        guess = self._identity(self._from_index(last)) if last else None
        own = self._versions(installer.resolve(self._request, guess))
        if installer.use_cache and own.pins != last and not self._lasting:
            with contextlib.suppress(OSError), shared.draft_of(self._latest) as draft:
                shared.write(draft, own.pins)
                os.rename(draft, self._latest)
        if installer.guessed and own.pins != last:
            raise Outvoted("the index has newer versions than the last run got")
        return own

    def _places(self, identity: object) -> "list[str]":
        """If the cache cannot be written, the nodes of one attempt still agree."""
        path = self._installer.keys.path(identity, ".versions")
        return [path, os.path.join(self._step_dir, f".{os.path.basename(path)}")]

    def _read(self, identity: object) -> "Versions | None":
        found = next(filter(None, map(shared.read, self._places(identity))), None)
        return Versions(*found) if found else None

    def _publish(self, own: Versions) -> None:
        in_cache, in_attempt = self._places(self._task)
        try:
            first = shared.publish(in_cache, own)
        except OSError as error:
            output.say(
                f"warning: other shards and attempts may get other versions: {error.strerror or error}"
            )
            first = shared.publish(in_attempt, own)
        if Versions(*first) != own:
            raise Outvoted("another node or shard has chosen the task's versions meanwhile")

    def _repository(self, target: str) -> str:
        return digest_of(location(target, self._request.folder))

    def _versions(self, found: Found) -> Versions:
        named = {self._repository(line.target) for line in self._direct}
        commits = by_repository(found.urls)
        pins = (
            f"{normal_name(name)}=={rest}" for name, _, rest in (pin.partition("==") for pin in found.pins)
        )
        return Versions(
            self._base, sorted(pins), commits, not named.issuperset(map(self._repository, found.urls))
        )

    def _at_commit(self, line: Line, versions: Versions) -> Line:
        target = line.target.partition("#")[0] if line.is_editable else line.target  # it is cloned whole
        commit = line.is_git and versions.commits.get(self._repository(target))
        return line.at(commit) if commit else line

    def _held_to(self, versions: Versions) -> Request:
        request = self._request.holding([] if self._request.has_hashes else versions.pins)
        request.lines = [self._at_commit(line, versions) for line in request.lines]
        return request

    def _from_index(self, pins: "list[str]") -> "list[Line]":
        exact: dict[str, list[Line]] = {}  # these say more than a pin does
        for line in self._request.lines:
            if not line.target and (line.hashes or "===" in line.text):
                exact.setdefault(line.name, []).append(line)
        return [line for pin in map(Line, pins) for line in exact.get(pin.name, [pin])]

    def _identity(self, lines: "list[Line]") -> object:
        return [options_of(self._request), [(expanded(line.text), line.hashes) for line in lines]]

    def _install(self, versions: Versions) -> None:
        """What comes from an index is a layer of its own, so that it is cached beside a local package too."""
        request = self._request
        self._add(self._from_index(versions.pins), is_fixed=True)
        if versions.has_other_urls or any(line.target for line in request.constraints):
            self._installer.add_layer(None, lambda: self._installer.install_with_pip(self._held_to(versions)))
            return
        cloned = [
            line for line in self._direct if line.is_git and self._repository(line.target) in versions.commits
        ]
        self._add([self._at_commit(line, versions) for line in cloned], is_fixed=True)
        self._add([line for line in self._direct if line not in cloned], is_fixed=False)

    def _add(self, lines: "list[Line]", *, is_fixed: bool) -> None:
        part = self._request.only(lines)
        identity = self._identity(lines)
        if lines:
            self._installer.add_layer(
                identity if is_fixed else None, lambda: self._installer.install_exactly(part)
            )

    def _install_whole(self, agreed: "Versions | None", is_outvoted: bool) -> None:
        """Where pip cannot only resolve: it installs, and we look at what it chose."""
        site = self._installer.overlay.site
        before = set(os.listdir(site))
        request = self._held_to(agreed) if agreed else self._request
        identity = None if is_outvoted else self._lasting
        self._installer.add_layer(identity, lambda: self._installer.install_with_pip(request))
        correct_commits(
            self._installer, request, {**(agreed.commits if agreed else {}), **self._held_commits}
        )
        added = [name for name in os.listdir(site) if name.endswith("-info") and name not in before]
        sources = {name: shared.read(f"{site}/{name}/direct_url.json") for name in added}
        pins = distributions([site], among={name for name, source in sources.items() if not source})
        urls = [
            *(url_of(source) for source in sources.values() if source),
            *git_urls(self._installer.overlay),
        ]
        own = self._versions(Found(pins, urls))
        if not agreed:
            self._publish(own)
        elif identity and own.pins != agreed.pins:
            raise Outvoted("the cached install has other versions than the task's")
