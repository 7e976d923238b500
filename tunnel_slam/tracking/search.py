"""A search along a free direction for the place where the cues agree with the keyframe."""

from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np

from tunnel_slam.geometry import Array
from tunnel_slam.tracking.cues import Cue
from tunnel_slam.tracking.surfels import Surface

STEP = 0.05  # metres
FLANK = 8  # steps on each side within which a peak must fall off
STANDING = 0.1  # metres from the keyframe, within which sensor-fixed things also agree
NEAR = 0.28  # metres within which they may, given some rocking, and so may a companion
# What travels with the sensor says "standing" until the robot rocks enough to refute it. Held no
# tighter than this, it cannot drag the IMU's bias and the speed with it as the robot sets off.
STANDING_SIGMA = 0.02
WIDE = 0.45  # metres
APART = 3  # steps between two peaks that are not the same one


@dataclass(frozen=True)
class Place:
    shift: float = 0.0
    proofs: dict[Cue, float] = field(default_factory=dict)
    rivalled: bool = False  # the pattern repeats, and this is only its likeliest repeat


def _prominence(profile: Array, steps: Array) -> Array:
    """How far each sample stands above the higher of the valleys on its two sides."""
    apart = steps - steps[:, None]
    sides = [
        np.where((side > 0) & (side <= FLANK), profile, np.inf).min(1) for side in (apart, -apart)
    ]
    return profile - np.maximum(np.maximum(*sides), 0)


class Search:
    """Each cue's peaks of agreement within `window` of `transform`."""

    def __init__(
        self,
        cues: list[Cue],
        target: Surface,
        transform: Array,
        twist: Array,
        window: float,
        reach: float,
        unproved: bool,
    ) -> None:
        """`unproved`: no known speed vouches for `transform`."""
        last = int(np.ceil(window / STEP))
        flank = last + np.array([1, 2, FLANK // 2, FLANK])
        steps = np.concatenate([-flank[::-1], np.arange(-last, last + 1), flank])
        before, inside, after = (slice(len(flank) + k, k - len(flank)) for k in (-1, 0, 1))
        self._shifts = STEP * steps[inside]
        offsets = transform[:3, 3] + self._shifts[:, None] * (transform[:3, :3] @ twist[3:])
        distances = np.linalg.norm(offsets, axis=1)
        self._standing, self._near = distances < STANDING, distances < NEAR
        # One object proves nothing by itself: it counts only where a sure prediction puts it.
        foreseen = (np.abs(self._shifts) < 2.5 * STEP) & (window <= WIDE and not unproved)
        strict = self._near | ~foreseen
        self._foreseen_moving = foreseen & ~self._standing
        self._peaks: dict[Cue, dict[int, float]] = {}
        for cue in cues:
            profile, support = cue.profile(target, transform, STEP * steps, reach)
            heights = _prominence(profile, steps)[inside]
            tops = profile[inside] >= np.maximum(profile[before], profile[after])
            self._peaks[cue] = {
                k: heights[k] for k in np.flatnonzero(tops & (support[inside] | ~strict)).tolist()
            }
        self._wide = window > WIDE
        self._allowed = np.abs(self._shifts) < window + 1e-6  # the last step may overshoot it

    def place(self, moving: Collection[Cue], lean: float) -> Place:
        """The most trusted cue without a rival peak decides, or else the one nearest to `lean`.

        Cues among `moving` may not say that the sensor is still near the keyframe.
        """
        options, proofs = [], {}
        for cue, found in self._peaks.items():
            # A peak too low to prove its own place may still cast doubt on another.
            heights = {k: h for k, h in found.items() if not (self._near[k] and cue in moving)}
            proofs[cue] = {
                k: proof
                for k, height in heights.items()
                if (proof := cue.proof(height, bool(self._standing[k]), self._wide))
            }
            if not proofs[cue]:
                continue
            best = max(proofs[cue], key=heights.__getitem__)
            # Scans from one place agree in every detail, so that peak dwarfs the other repeats.
            least = 0.0 if self._standing[best] else cue.rival * heights[best]
            rivals = proofs[cue] if self._standing[best] else heights
            # A foreseen peak may be the true one even if refuted: ribs a step apart also "follow".
            rivals = rivals | {k: h for k, h in found.items() if self._foreseen_moving[k]}
            rivalled = any(
                abs(k - best) > APART and found[k] > least and self._allowed[k] for k in rivals
            )
            if rivalled:
                likely = [k for k in proofs[cue] if heights[k] > 0.6 * cue.rival * heights[best]]
                best = min(likely, key=lambda k: abs(self._shifts[k] - lean))
            options.append((rivalled, best))
        if not options:
            return Place()
        rivalled, chosen = min(options, key=lambda option: option[0])
        backers = {
            cue: proof
            for cue, own in proofs.items()
            for k, proof in own.items()
            if abs(k - chosen) <= 1
        }
        return Place(float(self._shifts[chosen]), backers, rivalled)
