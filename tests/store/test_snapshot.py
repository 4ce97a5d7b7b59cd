"""What is shipped."""

import os
import random
import subprocess
import tarfile

import pytest

from launcher.errors import InputError
from launcher.model.pipeline import Code
from launcher.store import snapshot
from launcher.store.project import project_files


@pytest.fixture
def root(tmp_path, monkeypatch):
    folder = tmp_path / "project"
    folder.mkdir()
    monkeypatch.setenv("LAUNCHER_HOME", str(folder / "home"))
    return folder


def write(root, *names, text="x"):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def git(folder, *arguments):
    settings = ["-c", "user.name=t", "-c", "user.email=t@localhost", "-c", "protocol.file.allow=always"]
    subprocess.run(["git", "-C", str(folder), *settings, *arguments], check=True, capture_output=True)


def commit_all(folder):
    for arguments in (["init"], ["add", "."], ["commit", "-m", "all"]):
        git(folder, *arguments)


def take(root, **keys):
    code = Code(root=str(root), **keys)
    return snapshot.take_snapshot(code.root, project_files(code, [str(root / "home")]), (), code.max_bytes)


def shipped(root, **keys):
    with tarfile.open(take(root, **keys).archive) as archive:
        return {
            each.name: f"-> {each.linkname}" if each.issym() else archive.extractfile(each).read().decode()
            for each in archive
        }


@pytest.mark.parametrize("is_repository", [True, False])
def test_gitignore_include_and_exclude(root, is_repository):
    write(root, ".gitignore", text="*.log\n/data/\n!keep.log\n")
    write(root, "sub/.gitignore", text="local\n!debug.log\n")
    write(
        root,
        "a.py",
        "ü ñ.txt",
        "x.log",
        "keep.log",
        "data/big",
        "data/small.json",
        "sub/local",
        "sub/debug.log",
        "sub/data/y",
        "docs/z",
        "home/runs/r",
    )
    if is_repository:
        git(root, "init")
    usual = {
        ".gitignore",
        "sub/.gitignore",
        "a.py",
        "ü ñ.txt",
        "keep.log",
        "sub/debug.log",
        "sub/data/y",
        "docs/z",
    }
    assert set(shipped(root)) == usual
    changed = shipped(root, include=("data/*.json", "local"), exclude=("docs/", "keep.log"))
    assert set(changed) == usual - {"docs/z", "keep.log"} | {"data/small.json", "sub/local"}


def test_uncommitted_edits_new_files_and_submodules_are_in(root, tmp_path):
    write(tmp_path / "library", "lib.py")
    commit_all(tmp_path / "library")
    write(root, "edited.py", "deleted.py")
    commit_all(root)
    git(root, "submodule", "add", str(tmp_path / "library"), "vendor")
    write(root, "edited.py", "new.py", "vendor/lib.py", "vendor/new.py", "nested/file", text="now")
    git(root / "nested", "init")
    (root / "deleted.py").unlink()
    files = shipped(root, exclude=(".gitmodules",))
    assert files == dict.fromkeys(
        ["edited.py", "new.py", "vendor/lib.py", "vendor/new.py", "nested/file"], "now"
    )


def test_links_mean_the_same_in_the_copy_and_a_loop_is_harmless(root, tmp_path):
    write(root, "src/real.py")
    write(tmp_path, "outside/config.json", text="outside")
    links = {
        "src/loop": "..",
        "self": "self",
        "absolute": root / "src/real.py",
        "config": "../outside/config.json",
        "data": "../outside",
    }
    for name, destination in links.items():
        (root / name).symlink_to(destination)
    os.mkfifo(root / "pipe")
    assert shipped(root) == {
        "src/real.py": "x",
        "src/loop": "-> ..",
        "self": "-> self",
        "absolute": "-> src/real.py",
        "config": "outside",
        "data": f"-> {tmp_path.resolve()}/outside",
    }
    assert shipped(root, include=("data/",))["data/config.json"] == "outside"


def test_an_unchanged_project_is_not_read_and_any_edit_is_seen(root, monkeypatch):
    write(root, "a.py", text="one")
    monkeypatch.setattr(snapshot, "SETTLED_NS", -(10**9))
    first = take(root)
    with monkeypatch.context() as unreadable:
        unreadable.delattr(snapshot, "_write_archive")
        assert take(root) == first
    before = (root / "a.py").stat()
    while (root / "a.py").stat().st_ctime_ns == before.st_ctime_ns:
        write(root, "a.py", text="two")
    os.utime(root / "a.py", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert shipped(root) == {"a.py": "two"}


def test_too_much_code_is_refused_with_the_largest_files(root):
    write(root, "small.py")
    with open(root / "weights.bin", "wb") as sparse:
        sparse.truncate(2 << 30)
    with pytest.raises(InputError, match=r"(?s)limit of 1 GiB.*code\.max_size.*2 GiB  weights\.bin"):
        take(root)


def test_tar_unpacks_files_of_any_size_whole(root, tmp_path):
    sizes = (0, 1, 511, 512, 513, 10_240, snapshot.CHUNK, 3 * snapshot.CHUNK + 7)
    files = {f"{'long' * 30}{size}": random.Random(size).randbytes(size) for size in sizes}
    for name, data in files.items():
        (root / name).write_bytes(data)
    (copy := tmp_path / "copy").mkdir()
    unpacked = subprocess.run(["tar", "-xf", take(root).archive], cwd=copy, capture_output=True, check=True)
    assert unpacked.stderr == b""
    assert {path.name: path.read_bytes() for path in copy.iterdir()} == files


def test_a_file_that_ends_before_its_size_is_refused_by_name(root):
    source = "/sys/kernel/uevent_seqnum"  # like a file that is being truncated: 4096 bytes by its size
    if not os.path.exists(source):
        pytest.skip("needs sysfs")
    with pytest.raises(InputError, match=f"{source} became shorter"):
        take(root, extra={"short": source})
    assert list(root.glob("home/.code/*")) == []


def modes(root, **keys):
    archive = take(root, **keys).archive
    with tarfile.open(archive) as members:
        return {"": archive.stat().st_mode & 0o777} | {each.name: each.mode for each in members}


@pytest.mark.parametrize("is_repository", [True, False])
def test_credential_files_are_shipped_only_by_name_and_then_stay_private(root, is_repository):
    write(root, ".env", "app/.env.prod", ".aws/credentials", ".ssh/id_ed25519", "../away/.netrc")
    write(root, "a.py", ".env.example", "env/token.py")
    (root / "login").symlink_to(root.parent / "away/.netrc")
    (root / "settings").symlink_to(".env")
    if is_repository:
        commit_all(root)
    plain = {"": 0o644, "a.py": 0o644, ".env.example": 0o644, "env/token.py": 0o644}
    assert modes(root) == modes(root, include=("*", "app/")) == plain
    named = modes(root, include=(".env", ".aws/"), extra={".netrc": str(root / "login")})
    assert named == plain | dict.fromkeys(["", ".env", ".aws/credentials", ".netrc"], 0o600)
    assert modes(root, include=("login",)) == plain | {"": 0o600, "login": 0o600}


def test_what_only_its_owner_could_read_stays_so(root):
    write(root, "a.py", "keys.json", "run.sh", "mine/notes.txt", "../away/key")
    assert set(modes(root).values()) == {0o644}
    (root / "key").symlink_to(root.parent / "away/key")
    for name, mode in {"keys.json": 0o600, "run.sh": 0o750, "mine": 0o700, "../away": 0o700}.items():
        (root / name).chmod(mode)
    private = dict.fromkeys(["", "keys.json", "mine/notes.txt", "key"], 0o600)
    assert modes(root) == private | {"a.py": 0o644, "run.sh": 0o700}


def test_the_home_folder_is_no_project(root, monkeypatch):
    write(root, "me/a.py")
    monkeypatch.setenv("HOME", str(root / "me"))
    for folder in (root, root / "me"):
        with pytest.raises(InputError, match="your home folder"):
            take(folder)
        assert shipped(folder, exclude=("*",)) == {}
