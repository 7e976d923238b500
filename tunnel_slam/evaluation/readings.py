"""Lets the motion choose how a truth file is read, and says what stays in doubt."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from tunnel_slam.errors import InputError
from tunnel_slam.evaluation.matching import Match, match_reading
from tunnel_slam.evaluation.mirror import has_sides
from tunnel_slam.evaluation.strides import SPARSE
from tunnel_slam.formats.fixes import PrismTrack, in_metres
from tunnel_slam.geometry import Array
from tunnel_slam.sensors import Trajectory

# Errors as a share of the truth's extent.
GOOD_FIT, POOR_FIT = 0.04, 0.15
CLEARLY = 1.5  # times less error
WRONG_UNITS = {"ft": "feet", "cm": "centimetres", "mm": "millimetres"}


def _chosen(matches: list[Match], first_matched: bool) -> Match | None:
    """The file's likeliest reading, unless another fits well and clearly better."""
    if not matches:
        return None
    least = min(found.relative_error for found in matches)
    if least > GOOD_FIT:
        return matches[0] if first_matched else None
    close = [found for found in matches if found.relative_error <= CLEARLY * least + 1e-9]
    # Readings of a date differ by whole days, and the estimate's own day is meant.
    best = min(close, key=lambda found: round(abs(found.offset or 0.0) / 86_400))
    for other in close:
        if best.track.toss_up and abs(other.error - best.error) > 0.1 * best.error + 0.001:
            raise InputError(
                f"the truth fits both with {best.track.reading} and with {other.track.reading}; "
                "choose with --angles"
            )
    return best


def _refuse_other_units(
    trajectory: Trajectory, track: PrismTrack, lever_arm: Array | None, offset: float | None
) -> None:
    for unit, word in WRONG_UNITS.items():
        found = None
        with suppress(InputError):
            found = match_reading(trajectory, in_metres(track, unit), lever_arm, offset)
        if found and found.relative_error < GOOD_FIT:
            raise InputError(
                f"the truth fits the estimate only if it is in {word}; if so, give --unit {unit}"
            )


def _doubts(found: Match, had_choice: bool) -> list[str]:
    doubts, left_out = [], len(found.track.positions) - len(found.rows)
    if had_choice:
        doubts.append(f"the truth can be read in several ways; taken as {found.track.reading}")
    if found.mirrored:
        doubts.append(
            "the truth's grid is mirrored (Northing before Easting?), unless the estimate is "
            "upside down; it is scored with x and y swapped"
        )
    if found.mirrored is None and has_sides(found.estimate, found.truth):
        doubts.append(
            "the truth's grid may be mirrored, or the estimate's z axis may not point up; the "
            "track is too flat to tell, and the grid is taken as it is"
        )
    if not found.track.timed and left_out:
        doubts.append(f"{left_out} check points lie at no stop of the robot and are left out")
    if found.lever_source == "unobservable":
        doubts.append(
            "no lever arm, and the motion does not reveal it: the prism is taken to sit at the "
            "estimate's origin; see --lever-arm"
        )
    sparse = bool(np.median(np.diff(found.times)) >= SPARSE)
    if sparse and found.offset_source == "found":
        doubts.append("the truth is sparse, so the clock offset may be seconds out")
    if found.relative_error > POOR_FIT or (
        found.relative_error > GOOD_FIT / 4 and found.offset_source == "unobservable" and not sparse
    ):
        size = "poorly" if found.relative_error > POOR_FIT else "at no better clock offset"
        doubts.append(
            f"the truth fits {size}: the error is the estimate's only if both are of the same "
            "drive and on the same clock; see --clock-offset"
        )
    return doubts


def match(
    trajectory: Trajectory,
    track: PrismTrack,
    lever_arm: Array | None = None,
    offset: float | None = None,
) -> Match:
    """`lever_arm` overrides the track's own, and `offset` the one found from the motion."""
    if len(trajectory.stamps_ns) < 2:
        raise InputError("the estimate has fewer than two poses")
    matches, faults = [], {}
    for index, reading in enumerate((track, *track.alternatives)):
        try:
            reading = replace(reading, lever_arm=track.lever_arm)
            matches.append(match_reading(trajectory, reading, lever_arm, offset))
        except InputError as fault:
            faults[index] = fault
    best = _chosen(matches, 0 not in faults)
    if not best or best.relative_error > POOR_FIT:
        _refuse_other_units(trajectory, track, lever_arm, offset)
    if not best:
        raise InputError("; ".join([*track.warnings[-1:], str(faults[0])]))
    # Nothing is in doubt where the likeliest reading alone fits.
    clear = best.track.reading == track.reading and all(
        other is best or other.relative_error > CLEARLY * best.relative_error for other in matches
    )
    return replace(best, warnings=(*best.track.warnings, *_doubts(best, not clear)))
