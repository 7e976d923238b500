"""Global registration in the service of SLAM: extra edges between keyframes, and recovery."""

import math
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path
from threading import Event

import numpy as np

from tunnel_slam.geometry import Array, invert, separation
from tunnel_slam.graph.factors import Edge
from tunnel_slam.registration.verifier import Scanned, verify
from tunnel_slam.registration.worker import WorkerError, shared_worker
from tunnel_slam.sensors import USUAL_SWEEP
from tunnel_slam.settings import Registrar
from tunnel_slam.tracking.keyframe import Keyframe, Sweep
from tunnel_slam.tracking.recovery import WIDEST_SEARCH
from tunnel_slam.tracking.solver import Directions, align

SPAN = (1.0, 4.0)  # metres between linked keyframes
BEST_SPAN, LONGEST_WAY = 2.2, 3.0
FEW_NODE_MATCHES = 96  # at first, for speed; then the model's own number
NEAR_WALL = 5.0  # metres along the axis that the model first sees, where stains or rock hold it
KEPT_KEYFRAMES = 8
FIRST_LAG, LAG = 14, 3  # links that may be pending; at first, torch is still loading
LEAST_SUPPORT = 0.4
MODEL_ERROR = 0.35  # metres within which refinement looks for the true place
AGREEMENT = (0.1, math.radians(2))
MOST_CRASHES = 3
PATIENCE = 4  # failures in a row, after which only every so many keyframes are tried


_NAMES = count()


class KeyframeLinks:
    """Works on a thread of its own.

    Offline, a link joins the graph a fixed number of links later, so that runs repeat. `live`,
    it joins when it is ready, and keyframes are passed over while the thread is behind.
    """

    def __init__(self, settings: Registrar, live: bool, warn: Callable[[str], None]) -> None:
        self.attempts = 0
        weights = Path(settings.weights).expanduser() if settings.weights else None
        self._learned, self._live, self._warn = settings.method != "fpfh", live, warn
        self._worker = partial(shared_worker, settings.method, weights)
        self._thread = ThreadPoolExecutor(1, "registrar")
        self._kept: deque[tuple[Keyframe, int]] = deque(maxlen=KEPT_KEYFRAMES)
        self._pending: deque[Future[Edge | None]] = deque()
        self._misses = self._crashes = self._taken = 0
        self._unlinked = 0.0  # metres since the last link
        self._lull = Event()
        if self._learned and (weights or live):  # fail, or be slow, before the first scan
            self._worker().wait_until_ready()

    def begin(self, keyframe: Keyframe) -> None:
        """The first time that this is called, keep the keyframe and start to load the model."""
        if not self._kept:
            self._kept.append((keyframe, next(_NAMES)))
            if self._learned:
                self._worker()

    def add(self, keyframe: Keyframe, surely_held: bool, hurried: bool) -> None:
        """Link a keyframe to an earlier one, but not to its neighbour, which tracking has done.

        While tracking holds the axis surely, the model is asked only every `LONGEST_WAY`. The links
        between start from the tracked pose.
        """
        spans = [(separation(kept[0].pose, keyframe.pose)[0], kept) for kept in self._kept]
        self._kept.append((keyframe, next(_NAMES)))
        step = spans[-1][0] if spans else 0.0
        self._unlinked += step
        spans = [(span, kept) for span, kept in spans[:-1] if SPAN[0] <= span <= SPAN[1]]
        behind = self._live and sum(not job.done() for job in self._pending) > 1
        if not spans or behind or hurried:
            return
        due = not surely_held or self._unlinked + 1.15 * step >= LONGEST_WAY
        # The worker still has the encoding of the keyframe that was linked last.
        wanted = self._unlinked if surely_held and due else BEST_SPAN
        earlier = min(spans, key=lambda option: abs(option[0] - wanted))[1]
        if due:
            self._pending.append(
                self._thread.submit(self._link, self._kept[-1], earlier, surely_held)
            )
            self._unlinked = 0.0
        else:
            self._pending.append(self._thread.submit(self._retracked, keyframe, earlier[0]))

    def _guesses(
        self,
        source: tuple[int, Scanned],
        target: tuple[int, Scanned],
        node_matches: int | None = None,
        facing: Array | None = None,
        reach: float = math.inf,
    ) -> list[Array]:
        """For named sweeps in a tunnel. The run goes on without if the process keeps dying."""
        if not self._learned:
            return self.propose(source[1], target[1])
        if self._crashes < MOST_CRASHES:
            first, second = (
                ((name, reach), _within(sweep, reach)) for name, sweep in (source, target)
            )
            try:
                return self._worker().guesses(first, second, node_matches, facing)
            except WorkerError as error:
                self._crashes += 1
                self._warn(str(error))
        return []

    def _link(
        self, new: tuple[Keyframe, int], old: tuple[Keyframe, int], surely_held: bool
    ) -> Edge | None:
        (later, later_name), (earlier, earlier_name) = new, old
        self._misses += 1
        if self._misses > PATIENCE and self._misses % PATIENCE:
            return None
        self.attempts += 1
        tracked = invert(earlier.pose) @ later.pose
        source, target = (later_name, later.sweep), (earlier_name, earlier.sweep)
        tries = (FEW_NODE_MATCHES, NEAR_WALL if surely_held else math.inf), (None, math.inf)
        for node_matches, reach in tries if self._learned else tries[1:]:
            guesses = self._guesses(source, target, node_matches, tracked, reach)
            proposed = next((g for g in guesses if separation(g, tracked)[1] < math.pi / 2), None)
            self._await_lull()
            if proposed is not None and (edge := _verified(later, earlier, proposed, tracked)):
                self._misses = 0
                return edge
        return None

    def _retracked(self, later: Keyframe, earlier: Keyframe) -> Edge | None:
        self._await_lull()
        tracked = invert(earlier.pose) @ later.pose
        edge = _verified(later, earlier, tracked, tracked)
        return edge and replace(edge, cue="tracking")

    def lull(self) -> None:
        """A scan is done. Live, checks wait for this, so as not to take the GIL from the next."""
        self._lull.set()

    def _await_lull(self) -> None:
        if self._live:
            self._lull.clear()
            self._lull.wait(USUAL_SWEEP)

    def edges(self, wait: bool = False) -> list[Edge]:
        """The verified links that are due; with `wait`, all of them."""
        due, lag = [], max(FIRST_LAG - self._taken // 2, LAG)
        while self._pending and (
            wait or (self._pending[0].done() if self._live else len(self._pending) > lag)
        ):
            due.append(self._pending.popleft().result())
        self._taken += len(due)
        return [edge for edge in due if edge]

    def propose(self, source: Scanned, target: Scanned) -> list[Array]:
        """Guesses at target_from_source, in a scene of any kind."""
        from tunnel_slam.registration.fpfh import fpfh_guesses

        return fpfh_guesses(source.cloud, target.cloud, source.frame.typical_range)

    def in_tunnel(self, source: Scanned, target: Scanned, facing: Array | None) -> list[Array]:
        """The same, by the model. `facing` is a rough rotation."""
        return self._guesses((next(_NAMES), source), (next(_NAMES), target), None, facing)

    def locate(
        self, source: Sweep, target: Sweep, predicted: Array, expected: Callable[[Array], bool]
    ) -> Array | None:
        """target_from_source in a tunnel, if the verifier accepts one."""
        guesses = [*self.in_tunnel(source, target, None), predicted]
        verdict = verify(source, target, guesses, expected)
        return None if verdict.reason else verdict.transform


def _within(sweep: Scanned, reach: float) -> Array:
    """Every second return, up to so far along the axis."""
    cloud = sweep.cloud[::2]
    return cloud.compress(np.abs(cloud[:, :3] @ Directions(sweep.frame).axis) < reach, 0)


def _verified(later: Keyframe, earlier: Keyframe, proposed: Array, tracked: Array) -> Edge | None:
    """A slide by one fixture period fits too, so the odometry must also allow the link."""
    leeway = 3 * (later.blind - earlier.blind)
    window = min(MODEL_ERROR + leeway, WIDEST_SEARCH)  # wide enough to show a pattern's repeats
    found = align(later.sweep.frame, earlier.sweep.surface, proposed, 0.15, window)
    if found is None or not found.held_by or found.support < LEAST_SUPPORT:
        return None
    if not found.unique:
        leeway = min(leeway, 0.4)
    distance, turn = separation(found.transform, tracked)
    if distance > AGREEMENT[0] + leeway or turn > AGREEMENT[1]:
        return None
    return Edge("registrar", earlier.node, later.node, found.transform, found.covariance)
