import subprocess

import pytest

from tests.support.project import output_of

# Each run of it leaves another token, so equal tokens prove that the work was not done again.
RANDOM = 'head -c 12 /dev/urandom | od -An -tx1 | tr -d " " > "$SANDBOX_OUTPUT/token"'
LARGE = 'head -c 2000000 /dev/urandom > "$SANDBOX_OUTPUT/large"'


def reusable(*lines, **keys):
    return {"inline": "\n".join([RANDOM, *lines]), "reuse": {"code": []}} | keys


def origins(status):
    return {task["name"]: task["reused_from"] for task in status["tasks"]}


def files_of(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def as_root(project, *command):
    """In namespaces of its own, where it can mount, and write to its files whatever their mode."""
    command = ["unshare", "--map-root-user", "--mount", *command]
    return subprocess.run(command, cwd=project.root, env=project.environment, capture_output=True, text=True)


@pytest.fixture
def commit(project):
    """Commits the project as it is, and gives the commit."""

    def make():
        git = ["git", "-C", project.root, "-c", "user.name=t", "-c", "user.email=t@localhost"]
        for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm."]):
            output_of(*git, *arguments)
        return output_of(*git, "rev-parse", "HEAD").strip()

    return make
