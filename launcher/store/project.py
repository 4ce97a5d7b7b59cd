"""Which files make up the project."""

import os
import re
import subprocess
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

from launcher.errors import InputError
from launcher.model.pipeline import Code
from launcher.store.credential_files import credentials_among, is_credential_file, naming_patterns

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

STAGED = re.compile(r"\d{6} [0-9a-f]{40,64} \d\t")
SUBMODULE_MODE = "160000"
_Rules = list[tuple[str, "GitIgnoreSpec"]]  # each .gitignore above a file with its folder, the nearest first


def git(root: str, *arguments: str) -> bytes | None:
    """The output, or None if git fails. GIT_DIR is unset, because in a git hook it names another repo."""
    environment = {
        name: value for name, value in os.environ.items() if name not in ("GIT_DIR", "GIT_INDEX_FILE")
    }
    try:
        done = subprocess.run(
            ["git", "--no-optional-locks", *arguments],
            cwd=root,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            check=False,
        )
    except OSError:
        return None
    return done.stdout if done.returncode == 0 else None


def git_provenance(root: str) -> dict[str, Any]:
    status = git(
        root, "status", "--porcelain=v2", "--branch", "--no-ahead-behind", "--untracked-files=normal"
    )
    if status is None:
        return {"git_commit": None, "git_dirty": None}
    lines = status.decode(errors="replace").splitlines()
    commit = next((line.split()[2] for line in lines if line.startswith("# branch.oid ")), "(initial)")
    return {
        "git_commit": None if commit == "(initial)" else commit,
        "git_dirty": any(not line.startswith("#") for line in lines),
    }


def project_files(code: Code, own_folders: Iterable[str]) -> dict[str, str]:
    """Maps each path in the snapshot to the file it comes from. `own_folders` are never shipped."""
    root = os.path.realpath(code.root)
    if not os.path.isdir(root):
        raise InputError(f"code.root is {code.root}, which is not a folder")
    if code.exclude == ("*",):  # the folder may be huge, so it is not walked
        return {}
    if os.path.commonpath([root, home := os.path.realpath(os.path.expanduser("~"))]) == root:
        raise InputError(
            f"{root} {'is' if root == home else 'holds'} your home folder, so it cannot be a project; "
            "run the launcher in the project's folder, set code.root, or ship no files with 'code.exclude=*'"
        )
    hidden = {os.path.realpath(folder) for folder in own_folders} - {root}
    names = [*_unignored(root, hidden), *_included(root, code.include, hidden)]
    files = {name: f"{root}/{name}" for name in names}
    for target, source in code.extra.items():
        source = os.path.realpath(source)
        if os.path.isdir(source):
            files |= {f"{target}/{name}": f"{source}/{name}" for name in _unignored(source, hidden)}
        else:
            files[target] = source
    for name in credentials_among(files, root):
        if not _is_asked_for(name, code):
            del files[name]
    if code.include or code.extra:
        # If files beneath a symlinked folder were requested, ship those files and not the link.
        folders = {os.path.dirname(name) for name in files}
        for folder in folders:
            while folder:
                files.pop(folder, None)
                folder = os.path.dirname(folder)
    if code.exclude:
        excluded = _patterns(code.exclude).match_file
        files = {name: source for name, source in files.items() if not excluded(name)}
    return files


def _is_asked_for(credential: str, code: Code) -> bool:
    if any(
        credential == each or (credential.startswith(f"{each}/") and is_credential_file(each))
        for each in code.extra
    ):
        return True
    return bool(code.include) and _patterns(naming_patterns(code.include, credential)).match_file(credential)


def _unignored(root: str, hidden: set[str]) -> list[str]:
    listing = git(root, "ls-files", "-z", "--stage", "--cached", "--others", "--exclude-standard")
    if not listing:  # no repository, or one that ignores this whole folder
        return list(_walk(root, hidden))
    prefixes = tuple(
        f"{os.path.relpath(folder, root)}/" for folder in hidden if folder.startswith(f"{root}/")
    )
    names: list[str] = []
    for entry in os.fsdecode(listing).split("\0"):
        tracked = STAGED.match(entry)
        name = entry[tracked.end() :] if tracked else entry
        if not name or name.startswith(prefixes):
            continue
        if name.endswith("/") or (tracked and entry.startswith(SUBMODULE_MODE)):
            # git gives a submodule, or a repository inside the project, as one entry.
            name = name.rstrip("/")
            if os.path.isdir(f"{root}/{name}") and name != ".":
                list_files = _unignored if os.path.exists(f"{root}/{name}/.git") else _walk
                names += [f"{name}/{inner}" for inner in list_files(f"{root}/{name}", hidden)]
        else:
            names.append(name)
    return names


def _included(root: str, patterns: tuple[str, ...], hidden: set[str]) -> Iterator[str]:
    if not patterns:
        return
    wanted = _patterns(patterns).match_file
    starts = set()
    for pattern in patterns:
        literal = re.split(r"[^/]*[*?\[\\]", pattern, maxsplit=1)[0].strip("/")
        if not pattern.startswith("!") and ".." not in literal.split("/"):
            starts.add(literal)
            if "/" not in pattern.rstrip("/"):
                starts.add("")  # as in .gitignore, a bare name matches at any depth
    for start in starts:
        if os.path.isdir(f"{root}/{start}"):
            yield from filter(wanted, _walk(root, hidden, f"{start}/" if start else "", with_ignored=True))
        elif os.path.lexists(f"{root}/{start}"):
            yield start


def _walk(root: str, hidden: set[str], start: str = "", *, with_ignored: bool = False) -> Iterator[str]:
    """Never follows a link, so a loop of them is harmless."""
    pending: list[tuple[str, _Rules]] = [(start, [])]
    while pending:
        prefix, rules = pending.pop()
        try:
            entries = list(os.scandir(f"{root}/{prefix}"))
        except OSError as error:
            raise unreadable(f"{root}/{prefix}", error) from None
        if not with_ignored and os.path.isfile(path := f"{root}/{prefix}.gitignore"):
            with open(path, encoding="utf-8-sig", errors="surrogateescape") as file:
                rules = [(prefix, _patterns(file.read().splitlines())), *rules]
        for entry in entries:
            name = prefix + entry.name
            if entry.name == ".git":
                continue
            if not entry.is_dir(follow_symlinks=False):
                if not _is_ignored(name, rules):
                    yield name
            elif entry.path not in hidden and not _is_ignored(f"{name}/", rules):
                pending.append((f"{name}/", rules))


def _is_ignored(name: str, rules: _Rules) -> bool:
    for folder, spec in rules:
        verdict = spec.check_file(name[len(folder) :]).include
        if verdict is not None:
            return verdict
    return False


def matcher(patterns: Iterable[str]) -> Callable[[str], bool]:
    """Matches the gitignore-style patterns that a user lists. A leading `./` is accepted."""
    return _patterns(
        each.removeprefix(".") if each.startswith("./") else each for each in patterns
    ).match_file


def _patterns(lines: Iterable[str]) -> "GitIgnoreSpec":
    from pathspec import GitIgnoreSpec

    def is_valid(line: str) -> bool:  # git passes over a line that it cannot read
        try:
            GitIgnoreSpec.from_lines([line])
        except (ValueError, re.error):
            return False
        return True

    return GitIgnoreSpec.from_lines(filter(is_valid, lines))


def unreadable(path: str, error: OSError) -> InputError:
    return InputError(
        f"{path} cannot be shipped ({error.strerror}); make it readable, or add it to code.exclude"
    )
