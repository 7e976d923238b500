"""Writing that leaves either the whole result or none of it."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tunnel_slam.errors import OutputError

SCRATCH = ".partial-"


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """A full disk, which names no file, becomes an error that does."""
    try:
        yield
    except OSError as error:
        raise OutputError(f"{path} cannot be written: {error.strerror or error}") from error


@contextmanager
def scratch_in(folder: Path) -> Iterator[Path]:
    folder.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix=SCRATCH, dir=folder))
    try:
        yield scratch
    finally:
        shutil.rmtree(scratch)


def move_in(finished: Path, path: Path) -> None:
    """From a scratch folder. After a power cut, a name must not stand for data never written."""
    for file in filter(Path.is_file, (finished, *finished.rglob("*"))):
        with file.open("rb") as opened:
            os.fsync(opened.fileno())
    if path.is_dir() and finished.is_dir():
        path.rename(finished.with_name(f"{path.name}.replaced"))
    finished.replace(path)


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """A scratch path, for a file or a folder, that takes `path`'s place when the block ends."""
    with scratch_in(path.parent) as scratch:
        yield scratch / path.name
        move_in(scratch / path.name, path)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def refuse_existing(path: Path) -> None:
    if path.exists():
        raise OutputError(f"{path} already exists; choose another name")
