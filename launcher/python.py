"""Running a module of the launcher in a Python process of its own."""

import sys
from pathlib import Path


def python_command(module: str) -> list[str]:
    """It calls the module's `main()`."""
    package_parent = str(Path(__file__).parents[1])  # the caller may have found it through sys.path alone
    return [
        sys.executable,
        "-P",
        "-c",
        f"import sys; sys.path.append({package_parent!a}); from {module} import main; main()",
    ]
