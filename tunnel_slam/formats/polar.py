"""A total station's angles and distances as coordinates."""

import numpy as np

from tunnel_slam.geometry import Array

FULL_CIRCLE = {"gon": 400.0, "deg": 360.0, "dms": 360.0, "rad": 2 * np.pi, "mil": 6400.0}
NEARLY_LEVEL = np.radians(3.5)  # steeper than most road tunnels
SURELY_SEXAGESIMAL = 12  # so many decimal angles pass for D.MMSS once in 200,000 files


def _minutes_and_seconds(angles: Array) -> tuple[Array, Array]:
    return np.divmod(np.round(np.abs(angles) % 1 * 1e4, 4), 100)


def radians(angles: Array, unit: str) -> Array:
    if unit == "dms":
        minutes, seconds = _minutes_and_seconds(angles)
        angles = np.trunc(angles) + np.sign(angles) * (minutes / 60 + seconds / 3600)
    return angles * (2 * np.pi / FULL_CIRCLE[unit])


def from_polar(hz: Array, zenith: Array, slope: Array) -> Array:
    """East, north and up of the instrument, or NaN. Hz runs clockwise from north."""
    directions = [np.sin(zenith) * np.sin(hz), np.sin(zenith) * np.cos(hz), np.cos(zenith)]
    return (np.where(slope > 0, slope, np.nan) * directions).T


def possible_units(shots: Array, stated: str = "") -> tuple[list[str], bool]:
    """The units that N x (Hz, zenith, distance) may have, and whether the first is favoured."""
    shots = shots[np.isfinite(shots).all(1) & (shots[:, 2] > 0)]
    if not len(shots) or (stated in FULL_CIRCLE and stated != "deg"):
        return [stated if stated in FULL_CIRCLE else "gon"], True
    angles = np.unique(shots[:, :2])
    units = ["deg"] if stated == "deg" else ["gon", "deg"]
    if np.max(_minutes_and_seconds(angles)) < 60 and (angles % 1).any():
        sure = len(np.unique(np.round(angles % 1, 4))) >= SURELY_SEXAGESIMAL
        units = [*units[:-1], "dms"] if sure else [*units, "dms"]
    if stated != "deg" and np.abs(angles).max() > 360:
        return ["gon"], True
    if stated != "deg" and np.abs(angles).max() <= 2 * np.pi:
        return ["rad"], True
    far = shots[shots[:, 2] >= np.median(shots[:, 2]), 1]
    tilt = {unit: np.median(np.abs(np.cos(radians(far, unit)))) for unit in units}
    units.sort(key=lambda unit: (tilt[unit] > NEARLY_LEVEL, unit == "dms"))
    return units, bool(tilt[units[0]] <= NEARLY_LEVEL)
