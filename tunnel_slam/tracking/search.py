"""A search along a free direction for the one place where the cues agree with the keyframe."""

import numpy as np

from tunnel_slam.geometry import Array, from_vector
from tunnel_slam.tracking.cues import Cue
from tunnel_slam.tracking.surfels import Surface

STEP = 0.05  # metres
FLANK = 8  # steps on each side within which a peak must fall off
STANDING = 0.1  # metres from the keyframe, within which sensor-fixed things also agree
WIDE = 0.45  # metres
RIVAL = 0.8  # a second peak this high, relative to the first, makes the place ambiguous


def _prominence(profile: Array, steps: Array) -> Array:
    """How far each sample stands above the higher of the valleys on its two sides."""
    apart = steps - steps[:, None]
    sides = [
        np.where((side > 0) & (side <= FLANK), profile, np.inf).min(1) for side in (apart, -apart)
    ]
    return profile - np.maximum(np.maximum(*sides), 0)


def search_along(
    cues: list[Cue], target: Surface, transform: Array, twist: Array, window: float, reach: float
) -> tuple[Array, dict[Cue, float]]:
    """The transform moved to the best place within `window`, and each cue's proof of it."""
    last = int(np.ceil(window / STEP))
    flank = last + np.array([1, FLANK // 2, FLANK])
    steps = np.concatenate([-flank[::-1], np.arange(-last, last + 1), flank])
    shifts, inside = STEP * steps, slice(len(flank), -len(flank))
    inner = shifts[inside]
    offsets = transform[:3, 3] + inner[:, None] * (transform[:3, :3] @ twist[3:])
    standing = np.linalg.norm(offsets, axis=1) < STANDING
    chosen, proved = None, {}
    for cue in cues:
        profile = cue.profile(target, transform, shifts, reach)
        heights = _prominence(profile, steps)[inside]
        tops = (profile >= np.maximum(np.roll(profile, 1), np.roll(profile, -1)))[inside]
        proofs = {
            k: cue.proof(heights[k], bool(standing[k]), window > WIDE) for k in np.flatnonzero(tops)
        }
        peaks = [k for k, proof in proofs.items() if proof]
        if not peaks:
            continue
        best = max(peaks, key=lambda k: heights[k])
        if chosen is None:
            if any(
                abs(k - best) > FLANK // 2 and heights[k] > RIVAL * heights[best] for k in peaks
            ):
                continue
            chosen = best
        if abs(best - chosen) <= 1:
            proved[cue] = proofs[best]
    return (transform if chosen is None else transform @ from_vector(inner[chosen] * twist)), proved
