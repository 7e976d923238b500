"""Writing that leaves either the whole result or none of it."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tunnel_slam.errors import OutputError


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """A scratch path, for a file or a folder, that takes `path`'s place when the block ends."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix=".partial-", dir=path.parent))
    try:
        yield scratch / path.name
        if path.is_dir() and (scratch / path.name).is_dir():
            path.rename(scratch / f"{path.name}.replaced")
        (scratch / path.name).replace(path)
    finally:
        shutil.rmtree(scratch)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def refuse_existing(path: Path) -> None:
    if path.exists():
        raise OutputError(f"{path} already exists; choose another name")
