"""Global registration in the service of SLAM: extra edges between keyframes, and recovery."""

import math
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from tunnel_slam.geometry import Array, invert, separation
from tunnel_slam.graph.smoother import Edge
from tunnel_slam.tracking.keyframe import Keyframe, Sweep
from tunnel_slam.tracking.solver import align

if TYPE_CHECKING:
    from tunnel_slam.registration.learned import Described, TunnelRegistrar

SPAN = (1.0, 4.0)  # metres between linked keyframes
BEST_SPAN = 2.2
KEPT_KEYFRAMES = 8
MOST_PENDING = 12
LEAST_SUPPORT = 0.4
MODEL_ERROR = 0.35  # metres within which refinement looks for the true place
AGREEMENT = (0.1, math.radians(2))
PATIENCE = 4  # failures in a row, after which only every so many keyframes are tried


@dataclass
class _Kept:
    keyframe: Keyframe
    described: "Described | None" = None


class KeyframeLinks:
    """Works on a thread of its own.

    Offline, a link joins the graph a fixed number of keyframes later, so that runs repeat. `live`,
    it joins when it is ready, and keyframes are passed over while the thread is behind.
    """

    def __init__(self, weights: Path | None, live: bool) -> None:
        self.attempts = 0
        self._weights, self._live = weights, live
        self._worker = ThreadPoolExecutor(1, "registrar")
        self._registrar: TunnelRegistrar | None = None
        self._kept: deque[_Kept] = deque(maxlen=KEPT_KEYFRAMES)
        self._pending: deque[Future[Edge | None]] = deque()
        self._misses = 0
        if weights or live:  # fail, or be slow, before the first scan
            self._worker.submit(self._model).result()

    def _model(self) -> "TunnelRegistrar":
        if self._registrar is None:
            import torch

            from tunnel_slam.registration.learned import TunnelRegistrar

            torch.set_num_threads(1)  # the other cores belong to tracking
            self._registrar = TunnelRegistrar(self._weights)
        return self._registrar

    def begin(self, keyframe: Keyframe) -> None:
        """The first time that this is called, keep the keyframe and start to load the model."""
        if not self._kept:
            self._kept.append(_Kept(keyframe))
            self._worker.submit(self._model)

    def add(self, keyframe: Keyframe) -> None:
        """Link a keyframe to an earlier one, but not to its neighbour, which tracking has done."""
        newest = _Kept(keyframe)
        spans = [(separation(kept.keyframe.pose, keyframe.pose)[0], kept) for kept in self._kept][
            :-1
        ]
        spans = [(span, kept) for span, kept in spans if SPAN[0] <= span <= SPAN[1]]
        self._kept.append(newest)
        if spans and not (self._live and sum(not job.done() for job in self._pending) > 1):
            earlier = min(spans, key=lambda option: abs(option[0] - BEST_SPAN))[1]
            self._pending.append(self._worker.submit(self._link, newest, earlier))

    def _link(self, later: _Kept, earlier: _Kept) -> Edge | None:
        self._misses += 1
        if self._misses > PATIENCE and self._misses % PATIENCE:
            return None
        self.attempts += 1
        model = self._model()
        for kept in (later, earlier):
            kept.described = kept.described or model.describe(kept.keyframe.sweep.cloud)
        for hypothesis in model.hypotheses(later.described, earlier.described):
            tracked = invert(earlier.keyframe.pose) @ later.keyframe.pose
            if separation(hypothesis.transform, tracked)[1] > math.pi / 2:
                continue
            edge = _verified(later.keyframe, earlier.keyframe, hypothesis.transform, tracked)
            self._misses *= edge is None
            return edge
        return None

    def edges(self, wait: bool = False) -> list[Edge]:
        """The verified links that are due; with `wait`, all of them."""
        due = []
        while self._pending and (
            wait or (self._pending[0].done() if self._live else len(self._pending) > MOST_PENDING)
        ):
            due.append(self._pending.popleft().result())
        return [edge for edge in due if edge]

    def propose(self, source: Sweep, target: Sweep, in_tunnel: bool) -> Iterator[Array]:
        """Guesses at target_from_source for a tracker that is lost."""
        if in_tunnel:
            yield from self._worker.submit(
                lambda: self._model().guesses(source.cloud, target.cloud)
            ).result()
        else:
            from tunnel_slam.registration.fpfh import fpfh_guesses

            yield from fpfh_guesses(source.cloud, target.cloud, source.frame.typical_range)


def _verified(later: Keyframe, earlier: Keyframe, proposed: Array, tracked: Array) -> Edge | None:
    """A slide by one fixture period fits too, so the odometry must also allow the link."""
    found = align(later.sweep.frame, earlier.sweep.surface, proposed, 0.15, MODEL_ERROR)
    if found is None or not found.held_by or found.support < LEAST_SUPPORT:
        return None
    leeway = 3 * (later.blind - earlier.blind)
    if not found.unique:
        leeway = min(leeway, 0.4)
    distance, turn = separation(found.transform, tracked)
    if distance > AGREEMENT[0] + leeway or turn > AGREEMENT[1]:
        return None
    return Edge("registrar", earlier.node, later.node, found.transform, found.covariance)
