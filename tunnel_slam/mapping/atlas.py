"""The keyframes, and where loops or a saved map put the odometry in the map's frame."""

import math
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace

import numpy as np

from tunnel_slam.geometry import Array, invert, separation
from tunnel_slam.graph.drift import Drift
from tunnel_slam.graph.pose_graph import Chain, Fix, solve
from tunnel_slam.graph.smoother import Smoother
from tunnel_slam.keyframe_map import KeyframeMap, Submap
from tunnel_slam.mapping.places import Registrar
from tunnel_slam.mapping.revisits import Anchor, Localiser, Loops, Revisits, Step
from tunnel_slam.results import Estimate
from tunnel_slam.settings import Settings
from tunnel_slam.tracking.keyframe import Keyframe

LAG = 2  # keyframes after which an answer is taken offline, so that runs repeat
SURE = 0.02  # metres, one sigma, up to which a pose counts as in the map; in a tunnel
AROUND = 3  # matches on each side of a scan that are asked
TUNNEL_REACH = 4.0  # metres
OPEN_REACH = 1.3  # typical ranges


class Atlas:
    def __init__(
        self, settings: Settings, saved: KeyframeMap | None, registrar: Registrar, live: bool
    ) -> None:
        self.saved, self.drift = saved, Drift()
        self.correction: Array | None = None if saved else np.eye(4)  # map_from_world
        self._voxel, self._live = settings.map.voxel, live
        self._nodes: list[int] = []
        self._submaps: list[Future[Submap]] = []
        self._revisits: Revisits | None = None
        if saved:
            self._revisits = Localiser(saved, registrar)
        elif settings.loops.enabled:
            self._revisits = Loops(registrar)
        self._thread = ThreadPoolExecutor(1, "revisits")
        self._thinning = ThreadPoolExecutor(1, "thinning")
        self._pending: deque[Future[Anchor | None]] = deque()
        self._anchor: Anchor | None = None

    def __len__(self) -> int:
        return len(self._nodes)

    def __contains__(self, node: int) -> bool:
        return node in self._nodes[-3:]

    @property
    def matches(self) -> int:
        return len(self._revisits.matches) if self._revisits else 0

    def keep(self, keyframe: Keyframe, graph: Smoother, in_tunnel: bool) -> None:
        """A new keyframe, or a recent one that was deskewed anew."""
        node, sweep, revisits = keyframe.node, keyframe.sweep, self._revisits
        last = self._nodes[-1] if self._nodes and node not in self else node
        pose, size = graph.pose(node), sweep.frame.typical_range
        from_last = invert(graph.pose(last)) @ pose
        way = separation(from_last, np.eye(4))[0] if last < node else 1.0
        submap = self._thinning.submit(
            lambda: Submap.of(sweep.scan.middle_ns, sweep.cloud, size, self._voxel, way)
        )
        if node in self:
            index = self._nodes.index(node)
            self._submaps[index] = submap
            if revisits:
                self._thread.submit(lambda: revisits.replace(index, submap.result()))
            return
        self._nodes.append(node)
        self._submaps.append(submap)
        if revisits:
            drift, reach = self.drift, TUNNEL_REACH if in_tunnel else OPEN_REACH * size
            errors = drift.covariance(last, node), math.sqrt(drift.variance(last, node))
            step = Step(pose, from_last, *errors, *drift.so_far(node), reach)
            behind = self._live and len(self._pending) > LAG
            self._pending.append(
                self._thread.submit(lambda: revisits.add(submap.result(), step, behind))
            )

    def hint(self, map_from_lidar: Array, graph: Smoother) -> None:
        if isinstance(self._revisits, Localiser) and self._nodes:
            pose = map_from_lidar @ invert(graph.newest.pose) @ graph.pose(self._nodes[-1])
            self._pending.append(self._thread.submit(self._revisits.hint, len(self) - 1, pose))
            if not self._live:
                self._take(waiting=0)

    def _take(self, waiting: int) -> None:
        pending = self._pending
        while pending and (pending[0].done() if self._live and waiting else len(pending) > waiting):
            self._anchor = pending.popleft().result() or self._anchor

    def _vouches(self, anchor: Anchor, node: int) -> bool:
        return anchor.variance + self.drift.variance(self._nodes[anchor.keyframe], node) <= SURE**2

    def in_map(self, estimate: Estimate, graph: Smoother) -> Estimate:
        self._take(1 if self.saved else LAG)
        if anchor := self._anchor:  # the graph may have moved that keyframe since
            self.correction = anchor.pose @ invert(graph.pose(self._nodes[anchor.keyframe]))
            if self.saved and not self._vouches(anchor, len(graph) - 1):
                self.correction = None
        if self.correction is None:
            return replace(estimate, pose=np.full((4, 4), np.nan))
        return replace(estimate, pose=self.correction @ estimate.pose)

    def keyframes(self, poses: Array, localised: Array) -> KeyframeMap:
        """Given these of all scans."""
        kept = np.flatnonzero(localised[self._nodes])
        submaps = [self._submaps[k].result() for k in kept]
        return KeyframeMap(submaps, [poses[self._nodes[k]] for k in kept])

    def as_it_stands(self, graph: Smoother) -> KeyframeMap:
        """Up to the last match as the loops have it, and from there on by odometry."""
        if (correction := self.correction) is None:
            return KeyframeMap([], [])
        solved = self._anchor.keyframe + 1 if self._anchor else 0
        poses = self._revisits.own.poses[:solved] if isinstance(self._revisits, Loops) else []
        poses += [correction @ graph.pose(node) for node in self._nodes[len(poses) :]]
        submaps = [submap.result() for submap in self._submaps]
        return replace(self.saved or KeyframeMap([], []), submaps=submaps, poses=poses)

    def wait(self) -> None:
        self._take(waiting=0)
        if self._revisits:
            self._revisits.finish()

    def solved(self, poses: Array, levelled: bool, fixes: Sequence[Fix] = ()) -> Array:
        """Every scan's pose, from the odometry's and from all matches."""
        ties = self._revisits.ties(self._nodes) if self._revisits else []
        if not (ties or fixes):
            return poses
        covariances = [self.drift.covariance(max(n - 1, 0), n) for n in range(len(poses))]
        chain, start = Chain(list(poses), covariances), list(poses)
        if self.saved:
            nearest = _nearest([tie.later for tie in ties], len(poses))
            moves = [tie.transform @ invert(poses[tie.later]) for tie in ties]
            start = [moves[tie] @ pose for tie, pose in zip(nearest, poses, strict=True)]
        elif levelled or fixes:  # a straight track of fixes leaves the roll open
            chain.level = self._nodes if levelled else [0]
        return np.array(solve(chain, [*ties, *fixes], start, anchored=not (self.saved or fixes)))

    def localised(self, count: int) -> Array:
        """For each scan, whether a match before or after it is near enough."""
        if not isinstance(self._revisits, Localiser):
            return np.full(count, True)
        anchors = sorted(self._revisits.anchors, key=lambda anchor: anchor.keyframe)
        after = np.searchsorted([self._nodes[anchor.keyframe] for anchor in anchors], range(count))
        around = (anchors[max(k - AROUND, 0) : k + AROUND] for k in after)
        return np.array([any(self._vouches(a, n) for a in near) for n, near in enumerate(around)])


def _nearest(nodes: list[int], count: int) -> Array:
    """For each of `count` scans, the place in `nodes` of the nearest."""
    order = np.argsort(nodes)
    middles = np.convolve(np.take(nodes, order), [0.5, 0.5], "valid")[: len(nodes) - 1]
    return order[np.searchsorted(middles, np.arange(count))]
