"""Where the ready-made tasks that come with the launcher are."""

from pathlib import Path


def common_dir() -> Path:
    """`launcher/common` in a wheel, and the repository's `common/` in a checkout."""
    package = Path(__file__).resolve().parents[2]
    installed = package / "common"
    return installed if installed.is_dir() else package.parent / "common"
