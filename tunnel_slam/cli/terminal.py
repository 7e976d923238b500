"""Progress bars, tables and warnings."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from rich import progress
from rich.console import Console

from tunnel_slam.progress import Progress


@contextmanager
def bars(*labels: str) -> Iterator[list[Progress]]:
    """One bar a label, on a terminal only."""
    console = Console(stderr=True)
    with progress.Progress(
        console=console, transient=True, disable=not console.is_terminal, refresh_per_second=4
    ) as shown:

        def advance(task: progress.TaskID) -> Progress:
            return lambda share: shown.update(task, completed=share)

        yield [advance(shown.add_task(label, total=1)) for label in labels]


def plain(text: str) -> str:
    """Names from a recording must not move the cursor or break the line."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def print_table(rows: dict[str, str]) -> None:
    width = max(map(len, rows))
    for name, text in rows.items():
        print(plain(f"{name:{width}}  {text}"))


def warn(messages: list[str]) -> None:
    for message in messages:
        print(f"warning: {plain(message)}", file=sys.stderr)
