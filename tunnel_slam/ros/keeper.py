"""The files of the node's current run: poses as they come, the map now and then, all at the end."""

import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from tunnel_slam.errors import OutputError
from tunnel_slam.formats.atomic import writing
from tunnel_slam.formats.maps import MapWriter
from tunnel_slam.inputs.feed import Feed
from tunnel_slam.keyframe_map import KeyframeMap
from tunnel_slam.results import Estimate
from tunnel_slam.run_folder import RunFolder

SAVE_PERIOD = 10.0  # seconds


class Keeper:
    """The robot needs its odometry even if nothing can be saved, so a failure is only noted."""

    def __init__(self, feed: Feed) -> None:
        dated = Path(feed.slam.settings.node.out).expanduser() / time.strftime("%Y%m%d-%H%M%S")
        names = (dated.with_name(dated.name + (f"-{n}" if n else "")) for n in count())
        self.folder = RunFolder(next(name for name in names if not name.exists()))
        self.problem = ""
        self._feed, self._map = feed, MapWriter(self.folder.path / "map")
        self._thread = ThreadPoolExecutor(1, "saving")
        self._saving: Future[str] | None = None
        self._due = time.monotonic() + SAVE_PERIOD

    @contextmanager
    def _noted(self) -> Iterator[None]:
        try:
            yield
        except OutputError as error:
            self.problem = str(error)

    def keep(self, estimate: Estimate) -> None:
        with self._noted():
            self.folder.journal(estimate)
        if time.monotonic() >= self._due and (self._saving is None or self._saving.done()):
            self._due, self._saving = time.monotonic() + SAVE_PERIOD, self.save_map()

    def save_map(self) -> "Future[str]":
        """Its folder, or an OutputError."""
        slam = self._feed.slam
        return self._thread.submit(self._write, slam.current_map() if slam.sweep else None)

    def _write(self, keyframes: KeyframeMap | None) -> str:
        if not (keyframes and keyframes.submaps):
            raise OutputError("there is no map to save: no scan has a pose in it yet")
        self.problem = ""
        with self._noted(), writing(self.folder.path / "map"):
            self._map.write(keyframes)
        if self.problem:
            raise OutputError(self.problem)
        return str(self.folder.path / "map")

    def finish(self) -> str:
        """The folder of the whole run; empty if there was no scan."""
        self._thread.shutdown()
        if self._feed.slam.sweep is None:
            return ""
        self.folder.write(self._feed.finish(), self._feed.slam.settings)
        return str(self.folder.path)
