"""Finding and importing nemo-run, which is optional and takes seconds to import."""

import importlib
import importlib.util
from types import ModuleType

from launcher.errors import TargetError

INSTALL = "pip install 'nemo-run>=0.11.1,<0.12' 'leptonai<0.28'"


def require_nemo_run() -> None:
    """Checks that nemo-run is installed, without importing it."""
    if importlib.util.find_spec("nemo_run") is None:
        raise TargetError(f"nemo-run is not installed; install it with: {INSTALL}")


def import_nemo_run() -> ModuleType:
    require_nemo_run()
    try:
        return importlib.import_module("nemo_run")
    except Exception as error:  # for example, with an incompatible version of leptonai
        raise TargetError(
            f"nemo-run cannot be imported ({error}); install versions that work together with: {INSTALL}"
        ) from None


def describe_error(error: BaseException) -> str:
    """The error on one line. For a failed shell command, that is its standard error."""
    said = getattr(getattr(error, "result", None), "stderr", "")
    return " ".join(str(said or error).split()) or type(error).__name__
