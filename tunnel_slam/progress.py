"""How long jobs report their progress: by calling back with the share done."""

from collections.abc import Callable

Progress = Callable[[float], None]


def silent(share: float) -> None:
    """Report to nobody."""
