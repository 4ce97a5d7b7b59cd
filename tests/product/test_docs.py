"""What the manual, the examples and the skill show really works."""

import re
import shlex
import subprocess
import sys

import pytest
import yaml

from launcher.cli import COMMANDS
from tests.product import reference
from tests.support.project import REPOSITORY

pytestmark = pytest.mark.on("host")

SKILL = REPOSITORY / ".claude/skills/run-pipeline"
PAGES = sorted([*REPOSITORY.glob("*.md"), *REPOSITORY.glob("docs/**/*.md"), *SKILL.glob("*.md")])


def blocks(page, language):
    return re.findall(rf"^ *```{language}\n(.*?)^ *```", page.read_text(), re.DOTALL | re.MULTILINE)


def plan(file, overrides=(), **options):
    from launcher.api.submit.planning import preview
    from launcher.config.resolve import resolve_file

    return preview(resolve_file(file, overrides, **options))


@pytest.fixture
def inside(project, monkeypatch):
    monkeypatch.chdir(project.root)
    monkeypatch.setenv("LAUNCHER_CLUSTERS", project.environment["LAUNCHER_CLUSTERS"])
    return project


def test_every_yaml_block_is_a_pipeline_that_plans_or_a_profile_that_loads(inside):
    from launcher.config.profiles import all_clusters

    found = [text for page in PAGES for text in blocks(page, "yaml")]
    assert len(found) >= 10
    for text in found:
        if "clusters" in yaml.load(text, yaml.BaseLoader):
            (inside.folder / "clusters.yaml").write_text(text)
            assert set(yaml.safe_load(text)["clusters"]) <= {cluster.name for cluster in all_clusters()}, text
            inside.profile()
        else:
            assert plan(inside.write("p.yaml", text.replace("???", "given"))).plan.jobs, text


@pytest.mark.parametrize("example", sorted(REPOSITORY.glob("examples/*.yaml")), ids=lambda path: path.stem)
def test_every_example_plans_with_all_its_files(inside, monkeypatch, example):
    monkeypatch.chdir(REPOSITORY)
    # An example that needs values shows them in its opening comment.
    shown = re.findall(r"pipeline\.\S+=\S+", example.read_text()) if "???" in example.read_text() else []
    for cluster in ("local", "slurm"):
        planned = plan(example, shown, cluster=cluster)
        assert planned.plan.jobs
        assert [str(each) for each in planned.warnings if "this shell has no" not in each.message] == []


@pytest.mark.on("host", "docker", "pyxis")
def test_the_basic_examples_run(project, index):
    """Their packages come from the test index, since tests reach nothing but loopback."""
    index.add("cowsay", "6.1")
    index.add("humanize", "4.0", source="ordinal = str")
    project.profile(environment=index.environment)
    expected = {"multi_node": "[install rank 5] 6 rank"}
    if project.target.name == "host":
        expected |= {"hello": "[count] 2", "reqs": "[with-package] cowsay 6.1", "typed": "merge  succeeded"}
    for name, line in expected.items():
        assert line in project.launcher("run", REPOSITORY / f"examples/{name}.yaml").stdout


def test_the_readmes_pipeline_and_the_python_page_run(project, index):
    index.add("cowsay", "6.1")
    project.profile(environment=index.environment)
    project.write("p.yaml", blocks(REPOSITORY / "README.md", "yaml")[0])
    assert project.json("run", "p.yaml")["state"] == "succeeded"
    program = blocks(REPOSITORY / "docs/python.md", "python")[0]
    subprocess.run([sys.executable, "-c", program], cwd=project.root, env=project.environment, check=True)
    assert len(project.run_ids()) == 2


@pytest.mark.on("slurm")
def test_every_command_of_the_skill_works(project):
    project.pipeline({"a": {"inline": 'echo \'{"n": 1}\' > "$SANDBOX_OUTPUT/metrics.json"'}})
    text = "".join(page.read_text() for page in sorted(SKILL.glob("*.md")))
    commands = re.findall(r"^ *launcher (.*)$", text, re.MULTILINE) + re.findall(r"`launcher ([^`]+)`", text)
    assert len(commands) > 12
    values = {"FILE": "p.yaml", "CLUSTER": "test", "DIR": "../fetched"}
    for command in commands:
        said = project.launcher(*(values.get(word, word) for word in shlex.split(command))).stdout
        if "--detach" in command:
            values["RUN"] = said.strip()
    assert list(project.folder.glob("fetched/**/metrics.json"))


def test_links_lead_somewhere(project):
    for page in PAGES:
        for link, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", page.read_text()):
            target = page.parent / link if link else page
            assert target.exists(), f"{page.name}: {link}"
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else []
            assert not anchor or anchor in [
                re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings
            ]
    index = (REPOSITORY / "docs/index.md").read_text()
    pages = {str(page.relative_to(REPOSITORY / "docs")) for page in REPOSITORY.glob("docs/**/*.md")}
    assert {page for page in pages if f"({page}" not in index} == {"index.md"}


def test_the_page_of_commands_is_that_of_the_code(project):
    text = reference.COMMANDS_PAGE.read_text()
    assert text == reference.commands_page(), "run `python -m tests.product.reference`"
    assert set(re.findall(r"^## (\w+)$", text, re.MULTILINE)) == set(COMMANDS)


def test_the_tables_of_keys_are_those_of_the_code(project):
    for page, text in reference.key_pages().items():
        assert page.read_text() == text, "run `python -m tests.product.reference`"


def test_the_variables_that_plan_knows_are_those_of_the_manual(project):
    from launcher.config.merge.checks import SANDBOX_VARIABLES

    text = (REPOSITORY / "docs/tasks.md").read_text()
    groups = re.findall(r"`SANDBOX_[A-Z_]+`(?:, `_[A-Z_]+`)*", text)
    named = set(re.findall(r"`(?:SANDBOX)?_([A-Z_]+)`", " ".join(groups)))
    assert len(named) > 10
    assert {name for name in named if not name.startswith("SERVICE_")} <= set(SANDBOX_VARIABLES)


def test_every_test_that_a_guarantee_names_exists(project):
    named = set(re.findall(r"`(test_\w+)`", (REPOSITORY / "docs/guarantees.md").read_text()))
    source = "".join(path.read_text() for path in REPOSITORY.glob("tests/**/test_*.py"))
    assert len(named) > 20
    assert named - set(re.findall(r"^def (test_\w+)", source, re.MULTILINE)) == set()
