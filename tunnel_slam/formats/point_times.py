"""The times of a cloud's points. Drivers differ in unit and origin, and a few may be wild."""

from typing import NamedTuple

import numpy as np

from tunnel_slam.geometry import Array
from tunnel_slam.sensors import SECOND_NS, USUAL_SWEEP

UNITS = (1.0, 1e-3, 1e-6, 1e-9)
SWEEPS = (0.001, 1.0)  # seconds; the two are as far apart as the units, so at most one unit fits
PROBES = 449


def _sane_range(probe: Array) -> tuple[float, float]:
    """Where all but the strays among these sorted values lie."""
    for share, margin in ((0.25, 2.0), (0.03, 0.1)):
        low, high = probe[int(share * len(probe))], probe[-1 - int(share * len(probe))]
        low, high = low - margin * (high - low), high + margin * (high - low)
        probe = probe[(probe >= low) & (probe <= high)]
    return float(low), float(high)


class PointTimes(NamedTuple):
    """A value between `low` and `high` is (value - origin) * unit seconds after the stamp."""

    values: Array
    origin: float
    unit: float
    low: float
    high: float


def point_times(stamp_ns: int, times: Array) -> PointTimes | None:
    """None if the values say nothing of the sweep."""
    if times.dtype.kind == "u" and times.itemsize == 4 and times.flat[0] >= 2**32 - SECOND_NS:
        times = times.view(times.dtype.str.replace("u", "i"))  # negative, in an unsigned field
    probe = times.flat[:: times.size // PROBES | 1].astype(float)
    probe = np.sort(probe[(np.abs(probe) < 2**63) & (probe != 0)])  # lost returns are often zero
    if not len(probe):
        return None
    low, high = _sane_range(probe)
    probe = probe[(probe >= low) & (probe <= high)]
    first, span = float(probe[0]), float(probe[-1] - probe[0])
    unit = next((unit for unit in UNITS if SWEEPS[0] < span * unit <= SWEEPS[1]), None)
    if unit is None or span < 8 * np.spacing(times.dtype.type(abs(first))):
        return None
    origins = (0.0, stamp_ns / SECOND_NS / unit, first)  # the last: another clock than the stamp's
    origin = next(origin for origin in origins if abs(first - origin) * unit < SWEEPS[1])
    if unit == 1 and not origin and span > 0.9:  # shares of the sweep
        unit = USUAL_SWEEP
    return PointTimes(times, origin, unit, low, high)
