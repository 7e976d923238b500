"""Follows the scans from keyframe to keyframe, and notices when it has lost them."""

import math
from collections import deque
from collections.abc import Collection
from dataclasses import dataclass, replace
from statistics import median

import numpy as np

from tunnel_slam.geometry import Array, invert, separation, to_vector
from tunnel_slam.sensors import SECOND_NS
from tunnel_slam.tracking.deskew import LONGEST_INTERVAL
from tunnel_slam.tracking.keyframe import Keyframe, Sweep
from tunnel_slam.tracking.recovery import (
    WIDEST_SEARCH,
    GlobalRegistration,
    Guess,
    Recovery,
    relative_fit,
)
from tunnel_slam.tracking.solver import Alignment, align
from tunnel_slam.tracking.surfels import Frame, Surface
from tunnel_slam.tracking.unheld import UnheldAxis
from tunnel_slam.tracking.unorganised import NearestSurface

KEYFRAME_TURN = math.radians(25)
LEAST_BASELINE = 0.3  # metres; beyond it, what moves with the sensor no longer matches itself
BLIND_PATIENCE = 2.0  # metres
WRONG_SPEED = 0.5  # m/s
HELD_SIGMA = 0.003  # metres a scan
FRESH = 0.25  # seconds
RETRY = 5  # blind scans between searches beyond the prediction, and between new references
SECOND_LOOK = 0.6  # metres


@dataclass(frozen=True)
class Tracked:
    sweep: Sweep
    alignment: Alignment | None  # None: lost
    recovered: bool = False


def _plainly_held(found: Alignment) -> bool:
    return found.unique or not found.free_axis


class Tracker:
    def __init__(
        self, keyframe_distance: float, cues: Collection[str], registrar: GlobalRegistration | None
    ) -> None:
        self._keyframe_distance, self._cues, self._registrar = keyframe_distance, cues, registrar
        self._blind_scans = self._held_ns = 0
        self._supports: deque[float] = deque(maxlen=15)
        self._blind = self._blind_before = 0.0
        self._unheld = UnheldAxis()
        self._losses = 0
        self._in_tunnel = self._plainly_held = False

    def start(self, sweep: Sweep, node: int, pose: Array) -> None:
        """Begin again from this scan alone."""
        self.reference = self._newest = Keyframe(node, sweep, pose, self._blind)
        self._surface: Surface = sweep.surface
        self._previous, self._mapped = np.eye(4), pose

    def _refer_to_newest(self) -> None:
        newest = self._newest
        if isinstance(self._surface, NearestSurface) and not newest.sweep.frame.beams:
            moved = invert(self.reference.pose) @ newest.pose
            self._surface = self._surface.joined_by(newest.sweep.frame, moved)
        else:
            self._surface = newest.sweep.surface
        self.reference = newest

    def _spread(self) -> float:
        """One sigma along the axis, gathered since a cue last tied a scan to `reference`."""
        return self._blind - self.reference.blind

    def was_held(self) -> None:
        """Some cue, if only the camera or the wheels, has held the scan just tracked."""
        self._blind = min(self._blind, self._blind_before + HELD_SIGMA)

    def track(self, sweep: Sweep, guess: Guess, camera_holds: bool) -> Tracked:
        """Align a scan to `reference`. While `camera_holds`, fixtures wait for the keyframes."""
        self._blind_before, self._blind = self._blind, self._blind + guess.position_sigma
        uncertainty = 3 * self._spread()
        size = sweep.sketch.typical_range
        slack = min(0.03 + 2 * guess.position_sigma + 2 * guess.rotation_sigma * size, 0.25 * size)
        window = min(0.12 + uncertainty, WIDEST_SEARCH)

        def attempt(frame: Frame, window: float) -> Alignment | None:
            start = guess.reference_from_scan
            return align(frame, self._surface, start, slack, window, self._cues, guess.forward)

        found = None
        age = (sweep.scan.middle_ns - self.reference.sweep.scan.middle_ns) / SECOND_NS
        if self._blind_scans > 2 * RETRY and window == WIDEST_SEARCH and age > FRESH:
            # The widest search is slow, and has its best chance just after a new reference.
            found = attempt(sweep.sketch, 0.0) if sweep.sketch.beams else None
        elif (self._plainly_held or camera_holds) and self._sketch_will_do(sweep, guess):
            found = attempt(sweep.sketch, min(window, 0.05))
            found = found if found and (camera_holds or _plainly_held(found)) else None
        if found is None:
            found = attempt(sweep.frame, window)
            self._blind_scans = 0 if found is None or found.held_by else self._blind_scans + 1
        # A jolt can leave the prediction both wrong and sure of itself.
        if self._blind_scans % RETRY == 1 and window < SECOND_LOOK and not camera_holds:
            wider = attempt(sweep.frame, SECOND_LOOK)
            found = wider if wider and wider.unique else found

        recovery = Recovery(
            sweep,
            guess,
            self.reference.sweep,
            self._surface,
            self._previous,
            self._usual_support,
            self._in_tunnel,
            self._registrar,
            self._cues,
        )
        best = recovery.best(found) if recovery.needed(found) else found
        tracked = self._deskew_again(Tracked(sweep, best, recovered=best is not found), guess)
        if (found := tracked.alignment) and not found.held_by:
            pose = self.reference.pose @ found.transform
            covariance = self._unheld.covariance(found, pose, uncertainty)
            tracked = replace(tracked, alignment=replace(found, covariance=covariance))
        return tracked

    def _spacing(self, sweep: Sweep) -> float:
        return min(self._keyframe_distance, 0.3 * sweep.sketch.typical_range)

    def _sketch_will_do(self, sweep: Sweep, guess: Guess) -> bool:
        """Not for a scan that may become a keyframe."""
        distance, turn = separation(
            self._newest.pose, self.reference.pose @ guess.reference_from_scan
        )
        near = distance + guess.position_sigma < self._spacing(sweep) and turn < KEYFRAME_TURN
        return near and bool(sweep.sketch.beams)

    @property
    def _usual_support(self) -> float:
        return max(median(self._supports), 0.2) if self._supports else 0.7

    def _deskew_again(self, tracked: Tracked, guess: Guess) -> Tracked:
        """If the scan moved otherwise than predicted, so did the sensor during the sweep."""
        sweep, found = tracked.sweep, tracked.alignment
        first, last = sweep.scan.sweep
        if found is None or last == first or guess.seconds > LONGEST_INTERVAL:
            return tracked
        twist = to_vector(invert(guess.reference_from_scan) @ found.transform) / guess.seconds
        twist[:3] *= not guess.inertial
        # An error along the axis has grown since the last scan that was held.
        since_ns = max(self._held_ns, self.reference.sweep.scan.middle_ns)
        if found.free_axis:
            share = guess.seconds * SECOND_NS / (sweep.scan.middle_ns - since_ns)
            twist[3:] -= (1 - share) * found.axis * (found.axis @ twist[3:])
        skew = np.linalg.norm(twist * np.repeat([sweep.sketch.typical_range, 1], 3)) * (
            last - first
        )
        if skew < 0.03:
            return tracked
        if not self._supports or (found.free_axis and self._held_ns < since_ns):
            # The reference was deskewed with no better idea of the speed.
            old = self.reference
            self.start(old.sweep.faster_by(twist), old.node, old.pose)
        sweep, window = sweep.faster_by(twist), 0.15 * bool(found.held_by)
        again = align(sweep.frame, self._surface, found.transform, 0.05, window, self._cues)
        again = again and replace(again, guessed=found.guessed)
        return replace(tracked, sweep=sweep, alignment=again) if again else tracked

    def settle(
        self, tracked: Tracked, node: int, reference_from_scan: Array, velocity: Array | None
    ) -> Keyframe | None:
        """Take the scan's fused pose and, if held, velocity; returns the keyframe it became."""
        pose, found = self.reference.pose @ reference_from_scan, tracked.alignment
        self._losses = 0 if found else self._losses + 1
        if found is None:
            if self._losses < 2:  # one bad scan must not replace a good keyframe
                return None
            self.start(tracked.sweep, node, pose)
            return self.reference
        if found.proved:
            self._blind, self._held_ns = self.reference.blind, tracked.sweep.scan.middle_ns
        elif velocity is not None:
            surplus = tracked.sweep.motion.shortfall(velocity)
            if np.linalg.norm(surplus) > WRONG_SPEED:
                # Another cue has just found the speed. Every sweep so far was deskewed without it.
                self.start(tracked.sweep.faster_by(surplus), node, pose)
                return self.reference
        thinning = relative_fit(found, self._usual_support) < 0.8
        self._supports.append(found.support)
        self._in_tunnel, self._plainly_held = found.free_axis, _plainly_held(found)

        frame, made = tracked.sweep.sketch, None
        distance, turn = separation(self._newest.pose, pose)
        spacing = self._spacing(tracked.sweep)
        due = distance > spacing or turn > KEYFRAME_TURN
        due = due or (thinning and distance + turn > 0.3 * spacing)
        # A scan whose place along the axis is a guess would smear the local map.
        guessed = not (found.held_by or frame.beams) and distance < BLIND_PATIENCE
        # At an unknown speed the reference may be far behind, wherever the estimate is.
        adrift = 3 * self._spread() > WIDEST_SEARCH and node >= self.reference.node + RETRY
        adrift = adrift and bool(frame.beams)
        if (due and not guessed) or adrift:
            if self.reference is not self._newest:
                self._refer_to_newest()
            self._newest = Keyframe(node, tracked.sweep, pose, self._blind)
            if due or separation(self._mapped, pose)[0] > spacing:
                made, self._mapped = self._newest, pose
            distance = 0.0
        baseline = min(LEAST_BASELINE, spacing / 2)
        stale = separation(self.reference.pose, pose)
        urgent = (
            adrift
            or not (frame.beams and found.free_axis)
            or stale[0] > 1.4 * spacing
            or stale[1] > KEYFRAME_TURN
        )
        if self.reference is not self._newest and (distance > baseline or urgent):
            self._refer_to_newest()
        self._previous = invert(self.reference.pose) @ pose
        return made
