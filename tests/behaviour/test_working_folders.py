"""A shard owns its working folder, and what it wrote there or linked to is never lost."""

import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.support.project import AWAIT_GO, eventually

MEET = 'touch "$SANDBOX_OUTPUT/here"; until (($(ls "$SANDBOX_SCRATCH"/a/*/here | wc -l) == 2)); do sleep 0.1; done'


def left_in(status):
    code = status.scratch.parent / "code"
    return {"/".join(path.relative_to(code).parts[1:]) for path in code.rglob("*") if not path.is_dir()}


@pytest.mark.essential
def test_no_shard_sees_what_another_writes_and_its_attempts_share_it(project):
    project.write("shipped", b"as shipped")
    inline = f"""
        if ((SANDBOX_ATTEMPT == 1)); then
          [[ ! -e model.pt && ! -e __pycache__ && $(<shipped) == "as shipped" ]] || exit 0
          echo <<sweep.lr>> > model.pt; mkdir __pycache__
          ((SANDBOX_SHARD != 1)) || echo edited > shipped
          ((SANDBOX_SHARD > 1)) || {{ {MEET}; }}
          ((SANDBOX_SHARD != 2))
        fi
        echo "{{\\"lr\\": $(<model.pt)}}" > "$SANDBOX_OUTPUT/metrics.json"
    """
    task = {"inline": inline, "sweep": {"lr": [1, 2, 3, 4]}, "max_parallel": 2}
    project.run({"a": task}, expect=1)
    status = project.json("resume", "last")
    assert status.task("a")["metrics"] == {str(shard): {"lr": shard + 1} for shard in range(4)}
    project.assert_nothing_left(status.id)
    assert left_in(status) == {"0/model.pt", "1/model.pt", "1/shipped", "2/model.pt", "3/model.pt"}
    assert status.task("a")["code_changes"]["files"] == 5


@pytest.mark.on("host", "hold")
def test_shards_that_fail_or_are_skipped_leave_no_copies_and_resume_finds_their_files(project):
    project.write("kept", b"")
    project.write("deleted", b"")
    inline = """
        if ((SANDBOX_ATTEMPT == 1 && SANDBOX_SHARD)); then
          touch made; ((SANDBOX_SHARD < 3)) || rm deleted; exit 1
        fi
        ((SANDBOX_SHARD == 0)) || ls kept made
        if ((SANDBOX_SHARD < 3)); then test -e deleted; else test ! -e deleted; fi
    """
    tasks = {
        "a": {"inline": inline, "slurm_config": {"array": "0-3"}},
        "b": {"inline": "true", "needs_each": ["a"]},
    }
    status = project.run(tasks, expect=1)
    project.assert_nothing_left(status.id)
    assert {path for path in left_in(status) if not path.startswith("3")} == {"1/made", "2/made"}
    assert project.json("resume", "last")["state"] == "succeeded"
    assert left_in(status) == {"1/made", "2/made", "3/made"}


@pytest.mark.on("host", "slurm")
def test_a_task_that_is_run_again_finds_no_old_file_in_its_working_folder(project):
    inline = '[ -e ckpt ] || echo $LR > ckpt; cp ckpt "$SANDBOX_OUTPUT"'
    project.run({"t": {"inline": inline, "environment": {"LR": "1"}}})
    status = project.json("resume", "last", "--rerun", "t", "t.environment.LR=2")
    assert status.read("t/ckpt") == "2"
    assert (status.scratch.parent / "replaced/2/.code/t/ckpt").read_text() == "1\n"


@pytest.mark.on("host", "docker", "pyxis", "apptainer")
def test_links_into_the_working_folder_still_lead_to_their_files(project):
    project.write("config.json", b"shipped")
    project.write("conf/deep/file", b"deep")
    inline = """
        echo "made $SANDBOX_SHARD" > model.pt
        ln -s "$PWD/config.json" "$PWD/model.pt" "$PWD/conf" "$SANDBOX_OUTPUT/"
        mkdir -p "$SANDBOX_SCRATCH/shared"
        ln -s "$PWD/config.json" "$SANDBOX_SCRATCH/config-$SANDBOX_SHARD"
        ln -s "$PWD/model.pt" "$SANDBOX_SCRATCH/shared/model-$SANDBOX_SHARD"
    """
    read = (
        'cd "$SANDBOX_SCRATCH"; cat a/[01]/{config.json,model.pt,conf/deep/file} config-1 shared/* > b/seen'
    )
    tasks = {
        "a": {"inline": inline, "slurm_config": {"array": "0-1%1"}},
        "b": {"inline": f"echo x > model.pt; {read}"},
    }
    status = project.run(tasks)
    assert status.read("b/seen") == "shippedshippedmade 0\nmade 1\ndeepdeepshippedmade 0\nmade 1"
    assert [status.read(path) for path in ("a/1/model.pt", "config-0", "shared/model-0")] == [
        "made 1",
        "shipped",
        "made 0",
    ]


@pytest.mark.on("host", "docker")
def test_links_that_go_by_way_of_other_links_are_kept_too(project):
    project.write("conf/file", b"shipped ")
    project.write("other/file", b"other ")
    (project.root / "conf/up").symlink_to("../other")
    (project.root / "other/back").symlink_to("../conf")
    inline = """
        echo -n "made " > model.pt; ln -s "$PWD/model.pt" last
        mkdir "$SANDBOX_SCRATCH/data"; echo -n "data" > "$SANDBOX_SCRATCH/data/x"; ln -s "$SANDBOX_SCRATCH/data" data
        ln -s "$PWD/conf" "$PWD/last" "$PWD/data/x" "$SANDBOX_OUTPUT/"
    """
    read = 'cd "$SANDBOX_SCRATCH"; cat a/{conf/up/file,conf/up/back/file,last,x} > b/seen'
    status = project.run({"a": {"inline": inline}, "b": {"inline": read}})
    assert status.read("b/seen") == "other shipped made data"
    assert status.read("a/conf/up/back/up/file") == "other "
    assert "/code/" not in str((status.scratch / "a/x").readlink())


@pytest.mark.on("docker")
def test_no_shard_gives_its_own_file_to_a_link_that_another_made(project):
    inline = f"""
        echo $SANDBOX_SHARD > model.pt; {MEET}
        ln -s "$PWD/model.pt" "$SANDBOX_SCRATCH/model-$SANDBOX_SHARD"
        until [[ -L $SANDBOX_SCRATCH/model-0 && -L $SANDBOX_SCRATCH/model-1 ]] || ((SECONDS > 20)); do sleep 0.1; done
    """
    status = project.run({"a": {"inline": inline, "slurm_config": {"array": "0-1"}}})
    for shard in "01":
        path = status.scratch / f"model-{shard}"
        assert not path.exists() or path.read_text() == f"{shard}\n"
    assert left_in(status) == {"0/model.pt", "1/model.pt"}


@pytest.mark.on("host", "docker", "pyxis", "ssh")
def test_what_is_edited_or_written_in_a_shell_is_kept(project):
    project.write("train.py", b"old")
    project.pipeline({"a": {"inline": "true"}})
    shell = project.start("shell", "p.yaml", "a", stdin=-1)
    _, said = shell.communicate('echo new > train.py; echo 1 > "$SANDBOX_OUTPUT/out"\n', timeout=120)
    kept = Path(said.rpartition("are kept in ")[2].strip().rpartition(":")[2])
    found = {str(path.relative_to(kept)): path.read_text() for path in kept.rglob("*") if path.is_file()}
    assert found == {"code/train.py": "new\n", "scratch/a/out": "1\n"}
    assert (project.root / "train.py").read_text() == "old"


FINDER = """
    import importlib.util, sys

    class _EditableFinder:
        @classmethod
        def find_spec(cls, name, path=None, target=None):
            if name == "mapped":
                return importlib.util.spec_from_file_location(name, {0!r})

    sys.meta_path.append(_EditableFinder)
"""


@pytest.mark.on("host", "slurm")
def test_the_snapshot_is_imported_however_the_shells_python_reaches_the_project(project):
    root, venv = project.root, project.root / ".venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    site = Path(sysconfig.get_path("purelib", "venv", {"base": str(venv)}))
    sources = ["src/by_path.py", "lib/by_pth.py", "pkg/__init__.py", "pkg/inner.py", "linked/__init__.py"]

    def write_sources(word):
        for name in sources:
            project.write(name, f"WORD = {word!r}")
        project.write("bin/tool", f"#!/bin/sh\necho {word}").chmod(0o755)

    write_sources("submitted")
    project.write(".gitignore", ".venv\nbuilt.py")
    project.write("pkg/built.py", "WORD = 'built'")
    (site / "editable.pth").write_text(f"{root}/lib\nimport __editable___finder\n")
    project.write(site / "__editable___finder.py", FINDER.format(f"{root}/pkg/__init__.py"))
    (site / "linked").symlink_to(root / "linked")
    (project.folder / "alias").symlink_to(root)
    modules = "by_path, by_pth, mapped, mapped.inner, linked, mapped.built"
    inline = f"""
        touch "$SANDBOX_OUTPUT/begun"; {AWAIT_GO}
        cd "$SANDBOX_OUTPUT"; python -c 'import {modules}; print(*(each.WORD for each in ({modules})))' > seen; tool >> seen
        PYTHONPATH=. python -c 'import by_pth; print(by_pth.WORD)' >> seen
        python -I -c 'import mapped; print(mapped.WORD)' >> seen
    """
    shell = {
        "PYTHONPATH": f"{project.folder}/alias/src",
        "PATH": f"{venv}/bin:{root}/bin:{project.environment['PATH']}",
    }
    status = project.detach({"a": {"inline": inline}}, env=shell)
    eventually((status.scratch / "a/begun").exists)
    write_sources("edited")
    (status.scratch / "go").touch()
    project.json("wait", status.id)
    assert status.read("a/seen").split() == ["submitted"] * 5 + ["built"] + ["submitted"] * 3


@pytest.mark.on("docker-only", "pyxis", "apptainer", "enroot")  # Podman keeps its images in the home folder
def test_a_package_in_a_mounted_home_does_not_replace_the_images(project):
    """The test images and this machine are both Debian 12, so the folder is that of the image's Python."""
    version = subprocess.check_output(["/usr/bin/python3", "-V"], text=True).split()[1].rpartition(".")[0]
    project.write(f"../user/.local/lib/python{version}/site-packages/pip.py", "print('from the host')")
    task = {"inline": 'ls ~/.local; python -c "import pip; print(pip.__file__)" > "$SANDBOX_OUTPUT/pip"'}
    status = project.run(
        {"a": task | {"slurm_config": {"mount_home": True}}}, env={"HOME": str(project.folder / "user")}
    )
    assert status.read("a/pip").startswith("/usr/lib/python3/")
