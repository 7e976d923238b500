"""Lets the motion choose how a truth file is read."""

from contextlib import suppress
from dataclasses import replace

from tunnel_slam.errors import InputError
from tunnel_slam.evaluation.doubts import POOR_FIT, doubts
from tunnel_slam.evaluation.matching import Match, match_reading
from tunnel_slam.formats.fixes import PrismTrack, in_metres
from tunnel_slam.geometry import Array
from tunnel_slam.sensors import Trajectory

GOOD_FIT = 0.04  # error as a share of the truth's extent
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
    readings = (track, *track.alternatives)
    for index, reading in enumerate(readings):
        try:
            reading = replace(reading, lever_arm=track.lever_arm)
            matches.append(match_reading(trajectory, reading, lever_arm, offset))
        except InputError as fault:
            faults[index] = fault
    best = _chosen(matches, 0 not in faults)
    if not best or best.relative_error > POOR_FIT:
        _refuse_other_units(trajectory, track, lever_arm, offset)
    if not best:
        untimed = [
            f"read as check points, {faults[i]}" for i in faults if i and not readings[i].timed
        ]
        raise InputError("; ".join([str(faults[0]), *untimed[:1], *track.warnings]))
    # Nothing is in doubt where the likeliest reading alone fits.
    clear = best.track.reading == track.reading and all(
        other is best or other.relative_error > CLEARLY * best.relative_error for other in matches
    )
    return replace(best, warnings=(*best.track.warnings, *doubts(best, not clear)))
