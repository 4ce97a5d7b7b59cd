"""Running a module of the launcher in a Python process of its own."""

import subprocess
import sys
from pathlib import Path
from typing import Any


def run_module(
    module: str, run_id: str, given: bytes, **options: Any
) -> "subprocess.CompletedProcess[bytes]":
    """Calls its `main()`, with `given` on standard input. `run_id` only names the process in `ps`."""
    package_parent = str(Path(__file__).parents[2])  # the caller may have found it through sys.path alone
    program = f"import sys; sys.path.append({package_parent!a}); from {module} import main; main()"
    return subprocess.run([sys.executable, "-P", "-c", program, run_id], input=given, check=False, **options)
