"""Files that the launcher makes for a snapshot."""

from launcher.model.names import short_hash
from launcher.store.files import write_atomically
from launcher.store.paths import code_store, launcher_home


def stored(data: bytes) -> str:
    """Named by its content and written once, so that an unchanged project finds its snapshot again."""
    path = code_store(launcher_home()) / f"made-{short_hash(data)}"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, data)
    return str(path)
