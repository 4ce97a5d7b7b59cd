"""`reqs` give what a plain `pip install` gives: the same versions, imported from the same places."""

import hashlib
import json
import os

import pytest

from tests.support.index import Index, make_wheel
from tests.support.sources import commit, write_source

IMAGES = ("", "VENV_", "NGC_", "MAMBA_")
DESCRIBE = """
    import importlib, importlib.metadata, json, os, sys

    found = {}
    for name in "app greeter pip image_tool nightly old needed pkg cloned capped extra".split():
        try:
            module = importlib.import_module(name)
        except ImportError:
            continue
        if not module.__file__:  # only a folder of the project
            continue
        own = [each.version for each in importlib.metadata.distributions(name=name)]
        found[name] = [getattr(module, "VERSION", None), own, module.__file__.replace(sys.prefix, "OVERLAY")]
    with open(os.environ["SANDBOX_OUTPUT"] + "/found", "w") as file:
        json.dump(found, file)
"""
# Each has reqs, variables, the installer that serves it, and some of what it must give.
CASES = {
    "the image's packages": (
        "app capped",
        {},
        "pip",  # uv ignores the upper bound of capped 2.0
        {"app": "1.0", "nightly": "2.7.0a0+7c8e.nv25.3", "old": "2.0", "needed": "1.0", "capped": "1.0"},
    ),
    "constraints and indexes": (
        "app extra greeter -c limits.txt",
        {"PIP_CONFIG_FILE": "pip.conf", "UV_INDEX_URL": "http://127.0.0.1:1", "UV_RESOLUTION": "lowest"},
        "uv",
        {"nightly": "2.7.0a0+7c8e.nv25.3", "old": "2.0", "needed": "1.0", "extra": "2.0", "greeter": "1.0"},
    ),
    "editable": ("-e pkg --pre", {}, "uv", {"pkg": "1.0", "extra": "3.0rc1", "old": "1.0"}),
    "no isolation": ("./pkg --no-build-isolation", {"NEEDS": "nightly"}, "pip", {"pkg": "1.0"}),
    "hashes": ("-r hashed.txt", {}, "uv", {"greeter": "1.0", "old": "1.0"}),
}


@pytest.fixture
def other_index():
    served = Index()
    yield served
    served.close()


def write_everything(project, index, other_index):
    """`vendor` stands for what an image may have: a nightly build, and a package in the old format."""
    project.write("describe.py", DESCRIBE)
    project.write("vendor/nightly.py", "VERSION = '2.7.0a0+7c8e.nv25.3'")
    about = "Metadata-Version: 1.1\nName: {}\nVersion: {}\n"
    project.write("vendor/nightly.egg-info/PKG-INFO", about.format("nightly", "2.7.0a0+7c8e.nv25.3"))
    project.write("vendor/nightly.egg-info/requires.txt", "needed\n")
    index.add("app", "1.0", ["nightly>=2", "old>=2", "pip", "image_tool", "greeter"])
    for name, versions in {"nightly": ["3.0"], "old": ["1.0", "2.0"], "extra": ["1.0", "3.0rc1"]}.items():
        for version in versions:
            index.add(name, version)
    for name, version in (("needed", "1.0"), ("capped", "1.0"), ("greeter", "2.0"), ("image_tool", "9.0")):
        index.add(name, version)
    index.add("pip", "99.0")
    index.wheels.update([make_wheel("capped", "2.0", python="<3.5")])
    for version in ("2.0", "2.5"):
        other_index.add("extra", version)
    other_index.add("old", "1.5")
    project.write(
        "pip.conf", f"[global]\nextra-index-url = {other_index.url}\n[install]\nconstraint = site.txt"
    )
    project.write("site.txt", "extra<2.5")
    project.write("limits.txt", "greeter<2")
    project.write("uv.toml", 'override-dependencies = ["greeter==2.0"]')
    needs = "import os; __import__(os.environ.get('NEEDS', 'os'))"
    write_source(project.root / "pkg", requires=["extra", "old<2"], before_build=needs)
    digests = {
        name: hashlib.sha256(index.wheels[f"{name}-1.0-py3-none-any.whl"]) for name in ("greeter", "old")
    }
    lines = (f"{name}==1.0 \\\n  --hash=sha256:{each.hexdigest()}\n" for name, each in digests.items())
    project.write("hashed.txt", "".join(lines))


def compare(project, reqs, environment, installer, **keys):
    """The launcher hands an option that it does not know, and so all of `reqs`, to one plain pip."""
    task = {"script": "describe.py", "environment": environment, "needs": [], **keys}
    status = project.run({"ours": task | {"reqs": reqs}, "pip": task | {"reqs": f"{reqs} --no-compile"}})
    ours, pips = (json.loads(status.read(f"{name}/found")) for name in ("ours", "pip"))
    assert ours == pips
    assert f"[ours] launcher: note: {installer} installed" in status.stderr
    assert "only pip is known to understand --no-compile" in status.stderr
    return {name: found[0] for name, found in ours.items()}


@pytest.mark.on("docker-only")
@pytest.mark.parametrize("case", CASES)
def test_each_image_gets_what_pip_installs(project, index, other_index, case, request):
    write_everything(project, index, other_index)
    reqs, variables, installer, expected = CASES[case]
    environment = index.environment | {"PYTHONPATH": "/nemo_run/code/vendor"} | variables
    images = [IMAGES[list(CASES).index(case) % len(IMAGES)]] if request.config.getoption("quick") else IMAGES
    for image in images:
        keys = {"slurm_config": {"container": project.target.image(image)}}
        keys["sandbox"] = {"entrypoint": image == "MAMBA_"}
        found = compare(project, reqs, environment, installer, **keys)
        # The NGC image's PIP_CONSTRAINT takes the place of the constraint in pip.conf.
        own = {"extra": "2.5"} if image == "NGC_" and "PIP_CONFIG_FILE" in variables else {}
        assert (expected | own).items() <= found.items(), image
        lacks_pip = image in ("VENV_", "MAMBA_")
        assert found["pip"] == ("99.0" if lacks_pip and "app" in found else None), image


@pytest.mark.on("host")  # the images have no git
def test_a_repository_and_a_folder_with_a_space_get_what_pip_installs(project, index):
    project.write("describe.py", DESCRIBE)
    write_source(project.folder / "cloned", "first", requires=["greeter"])
    commit(project.folder / "cloned")
    (project.root / "my code").mkdir()
    write_source(project.root / "my code/pkg")
    project.write("r.txt", f"cloned @ git+file://localhost{project.folder}/cloned\n-e './my code/pkg'")
    found = compare(project, "-r r.txt", index.environment | {"PATH": os.environ["PATH"]}, "uv")
    assert (found["cloned"], found["greeter"], found["pkg"]) == ("first", "1.0", "1.0")


@pytest.mark.on("host")
@pytest.mark.parametrize("option", ["", "--no-compile"])
def test_a_fork_is_installed_although_the_python_has_its_version(project, index, option):
    """pip alone would keep the copy that is there."""
    names, has = ["wheel_file", "by_url", "cloned", "indirect"], project.folder / "has"
    for name in names:
        write_source(project.folder / name, "fork")
        commit(project.folder / name)
        project.write(has / f"{name}.py", "VERSION = 'old'")
        about = f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n"
        project.write(has / f"{name}-1.0.dist-info/METADATA", about)
    index.add("by_url", "1.0", source="VERSION = 'fork'")
    write_source(
        project.root / "parent", requires=[f"indirect @ git+file://localhost{project.folder}/indirect"]
    )
    reqs = [
        f"{project.folder}/wheel_file/wheel_file-1.0-py3-none-any.whl",
        index.url.replace("simple", "files/by_url-1.0-py3-none-any.whl"),
        f"git+file://localhost{project.folder}/cloned",
        "./parent",
        option,
    ]
    show = f"import {', '.join(names)}; print({', '.join(f'{name}.VERSION' for name in names)})"
    task = {"reqs": " ".join(reqs), "inline": f'python -c "{show}" > "$SANDBOX_OUTPUT/got"'}
    status = project.run({"a": task | {"environment": index.environment}}, env={"PYTHONPATH": str(has)})
    assert status.read("a/got").split() == ["fork"] * 4
