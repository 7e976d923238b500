"""The drone pipeline: roughly pre-aligned scans join a growing map, one after another."""

from dataclasses import replace

import numpy as np

from tunnel_slam.alignment.drift import Drift
from tunnel_slam.alignment.growing_map import GrowingMap
from tunnel_slam.alignment.placing import Attempt, Expectation, Placer, RoughScan
from tunnel_slam.alignment.result import BETWEEN, Alignment, Step, from_first
from tunnel_slam.alignment.scans import Scans, middle_of
from tunnel_slam.alignment.surfels import FEWEST
from tunnel_slam.errors import InputError
from tunnel_slam.geometry import Array, invert, rigid
from tunnel_slam.pointops import evenly
from tunnel_slam.progress import Progress, silent
from tunnel_slam.registration.scale import voxel_for

SURFELS = 2000  # about so many a scan
LARGEST_VOXEL = 0.4  # metres
PROBES = 7


class _Flight:
    """The scans in a frame of the pre-alignment whose origin lies on the site."""

    def __init__(self, scans: Scans, priors: Array) -> None:
        probes, fault = [], InputError(f"{scans.name(0)} and other scans have too few points")
        for index in evenly(np.arange(len(scans)), PROBES):
            try:
                probes.append(scans.placed(index, priors[index]))
            except InputError as error:
                fault = error
        if not (probes := [probe for probe in probes if len(probe) > FEWEST]):
            raise fault
        voxel = np.median([voxel_for(probe, SURFELS) for probe in probes])
        self._scans, self._voxel = scans, min(float(voxel), LARGEST_VOXEL)
        self._site_from_given = rigid(None, -middle_of(probes[0]))
        self.priors = self._site_from_given @ priors

    def read(self, index: int) -> RoughScan:
        return RoughScan.of(index, self._scans.placed(index, self.priors[index]), self._voxel)

    def given_pose(self, tried: Attempt) -> Array:
        return invert(self._site_from_given) @ tried.correction @ self.priors[tried.scan.index]


class _Pass:
    """One walk through the flight."""

    def __init__(self, flight: _Flight, placer: Placer, grown: GrowingMap) -> None:
        self._flight, self._placer, self.map = flight, placer, grown
        self._drift = Drift(len(flight.priors))
        for keyframe in grown.keyframes.values():
            self._drift.keep(keyframe)
        self._witness = next(iter(grown.keyframes.values()), None)
        self._surprised = False
        self.steps: dict[int, Step] = {}

    def attempt(self, index: int) -> Attempt:
        try:
            scan = self._flight.read(index)
        except InputError as error:  # one damaged file must not cost the whole flight
            blank = RoughScan.of(index, np.zeros((0, 3)), LARGEST_VOXEL)
            return Attempt(blank, np.eye(4), reason=str(error))
        if len(scan.surfels) < FEWEST:
            return Attempt(scan, rigid(None, scan.middle), reason="it shows too little surface")
        if self._witness is None:
            return Attempt(scan, rigid(None, scan.middle))
        known = self.map.keyframes.get(index)
        foreseen = known.pose if known else self._drift.foresee(scan)
        expected = Expectation(foreseen, self._drift.spread, self._witness)
        return self._placer.attempt(scan, self.map.surfels, expected)

    def settle(self, tried: Attempt) -> None:
        index = tried.scan.index
        pose = self._flight.given_pose(tried)
        self.steps[index] = Step(index, tried.before, tried.after, tried.reason, tried.free, pose)
        if tried.reason:
            return
        # One surprise is that scan's own blunder, and must not mislead the next. Two are a jump.
        blunder, self._surprised = tried.surprising and not self._surprised, tried.surprising
        if not blunder:
            self._drift.rate(tried)
            self._drift.keep(tried)
            self.map.offer(tried)
            self._witness = tried


def _grown(flight: _Flight, placer: Placer, stride: int, progress: Progress) -> _Pass:
    """Where a stride proves too long, the scan halfway comes first."""
    walk, last = _Pass(flight, placer, GrowingMap()), -1
    waiting = list(reversed(range(0, len(flight.priors), stride)))
    cured = placer.metric == "cured"
    while waiting:
        tried = walk.attempt(index := waiting[-1])
        doubtful = tried.reason or tried.novel or tried.surprising or tried.frail
        if cured and placer.refine and doubtful and index > last + 1:
            waiting.append((last + index) // 2)
            continue
        walk.settle(tried)
        last = waiting.pop()
        progress(last / len(flight.priors))
    return walk


def _refitted(flight: _Flight, grown: GrowingMap, progress: Progress) -> _Pass:
    """Every scan, against the globally refined map."""
    grown.refine()
    walk = _Pass(flight, Placer(), grown)
    for index in range(len(flight.priors)):
        walk.settle(walk.attempt(index))
        progress(index / len(flight.priors))
    return walk


def align_in_sequence(
    scans: Scans, priors: Array, stride: int, placer: Placer, progress: Progress = silent
) -> Alignment:
    """Grow the map, refine it, and fit every scan to the finished map."""
    order = scans.flown_order()
    flight = _Flight(scans.reordered(order), priors[order])
    share = 1 / (1 + stride) if placer.refine else 1.0
    walk = growth = _grown(flight, placer, stride, lambda done: progress(share * done))
    if not growth.map.keyframes:
        raise InputError("no scan shows enough flat surface to start a map")
    if placer.refine:
        walk = _refitted(flight, growth.map, lambda done: progress(share + (1 - share) * done))

    def as_given(step: Step) -> Step:
        return replace(step, scan=int(order[step.scan]))

    last = {step.scan: step for step in map(as_given, walk.steps.values())}
    accepted = {index: step for index, step in last.items() if not step.reason}
    return Alignment(
        from_first(len(scans), {index: step.pose for index, step in accepted.items()}),
        {
            index: last[index].reason if index in last else BETWEEN
            for index in range(len(scans))
            if index not in accepted
        },
        {index: step.free for index, step in accepted.items() if step.free},
        list(map(as_given, growth.steps.values())),
        priors,
    )
