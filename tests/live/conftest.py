import pytest

from tests.support.project import eventually


@pytest.fixture
def running(project):
    """Starts tasks, and returns once `ranks` ranks and services have begun and been sampled."""

    def start(tasks, ranks=1, **options):
        status = project.detach(tasks, **options)

        def is_ready():
            rows = project.json("top", status.id)
            assert project.json("status", status.id)["state"] in ("pending", "running"), project.logs(
                status.id
            )
            return sum(bool(row["host"] and row["memory_mib"]) for row in rows) >= ranks

        eventually(is_ready, "the ranks' first samples")
        return status

    return start
