"""Getting py-spy, one static program, to where a run's sandboxes see it."""

from pathlib import Path

from launcher.errors import Notify
from launcher.store.paths import RunFolder
from launcher.transport.base import Transport


def send_py_spy(transport: Transport, job_folder: RunFolder, submission: int, notify: Notify) -> None:
    """It is uploaded once for each user and version. Without it, ranks show their process trees."""
    from getpass import getuser
    from importlib.metadata import PackageNotFoundError, distribution

    try:
        package = distribution("py-spy")
    except PackageNotFoundError:
        return
    program = next(Path(str(file.locate())) for file in package.files or () if file.name == "py-spy")
    stored = Path(job_folder.root.parent, ".tools", f"py-spy-{package.version}-{getuser()}")
    link = ("login/live.sh:sb_link_py_spy", stored, job_folder.submission(submission).root / "py-spy")
    if "linked" not in transport.call(*link):
        transport.send_file(program, stored, notify)
        transport.call(*link)
