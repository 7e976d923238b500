"""What a user should know before trusting a score."""

from collections.abc import Iterator

import numpy as np

from tunnel_slam.evaluation.matching import Match
from tunnel_slam.evaluation.mirror import has_sides
from tunnel_slam.evaluation.strides import SPARSE

LOOSE_FIT, POOR_FIT = 0.01, 0.15  # errors as a share of the truth's extent
WILD = 0.3  # metres


def _wild_fixes(found: Match) -> int:
    """Those whose error is far from that of both neighbours, as on a stray reflector."""
    leaps = np.linalg.norm(np.diff(found.misses, axis=0), axis=1)
    across = np.linalg.norm(found.misses[2:] - found.misses[:-2], axis=1)
    return int(
        (np.minimum(leaps[1:], leaps[:-1]) - across > max(WILD, 20 * np.median(leaps))).sum()
    )


def doubts(found: Match, had_choice: bool) -> Iterator[str]:
    sparse = np.median(np.diff(found.times)) >= SPARSE
    if had_choice:
        yield f"the truth can be read in several ways; taken as {found.track.reading}"
    if found.mirrored:
        yield (
            "the truth's grid is mirrored (Northing before Easting?), unless the estimate is "
            "upside down; it is scored with x and y swapped"
        )
    if found.mirrored is None and has_sides(found.estimate, found.truth):
        yield (
            "the truth's grid may be mirrored, or the estimate's z axis may not point up; the "
            "track is too flat to tell, and the grid is taken as it is"
        )
    if not found.track.timed and (left_out := len(found.track.positions) - len(found.rows)):
        yield f"{left_out} check points lie at no stop of the robot and are left out"
    if wild := _wild_fixes(found):
        yield f"at {wild} single fixes the error leaps and returns; they count in the score"
    if found.lever_source == "unobservable":
        yield (
            "no lever arm, and the motion does not reveal it: the prism is taken to sit at the "
            "estimate's origin; see --lever-arm"
        )
    if sparse and found.offset_source == "found":
        yield "the truth is sparse: if it was taken at stops, the clock offset may be seconds out"
    unconfirmed = found.offset_source in ("unobservable", "arrival") and not sparse
    if found.relative_error > (LOOSE_FIT if unconfirmed else POOR_FIT):
        yield (
            "the truth fits poorly: the error is the estimate's only if both are of the same "
            "drive and on the same clock; see --clock-offset"
        )
