"""The layout of a spinning LiDAR's beams."""

import numpy as np

from tunnel_slam.geometry import Array
from tunnel_slam.pointops import kernel
from tunnel_slam.sensors import Scan

FEWEST_BEAMS, FEWEST_COLUMNS = 32, 360


@kernel
def _rolled(rows: Array, shifts: Array) -> Array:
    """As `np.roll` of each row by its own shift, in one pass and without the GIL."""
    rolled, width = np.empty_like(rows), rows.shape[1]
    for row in range(len(rows)):
        shift = shifts[row] % width
        head, tail = rows[row, : width - shift], rows[row, width - shift :]
        front, back = rolled[row, :shift], rolled[row, shift:]
        for k in range(len(tail)):
            front[k] = tail[k]
        for k in range(len(head)):
            back[k] = head[k]
    return rolled


class BeamLayout:
    """What a scan's own points say of its beams; no sensor metadata is needed."""

    def __init__(self, shifts: Array, row_angle: float, clockwise: bool) -> None:
        self.shifts = shifts  # columns to roll each row by, for a column to share an azimuth
        self.row_angle, self.clockwise = row_angle, clockwise

    @classmethod
    def of(cls, scan: Scan) -> "BeamLayout | None":
        """None unless rows are beams in order and columns sweep one full turn."""
        shape = scan.points.shape
        if len(shape) != 3 or shape[0] < FEWEST_BEAMS or shape[1] < FEWEST_COLUMNS:
            return None
        columns = np.arange(0, shape[1], shape[1] // 48)
        probe = np.nan_to_num(scan.points[:, columns], posinf=0, neginf=0).clip(-1e4, 1e4)
        flat = probe[..., 0] + 1j * probe[..., 1]
        seen = np.abs(flat) > 0.3
        rows = np.flatnonzero(seen.sum(1) >= 3)
        if len(rows) < FEWEST_BEAMS // 2:
            return None
        bearings = flat * seen / np.maximum(np.abs(flat), 0.3)
        turn = np.exp(2j * np.pi * columns / shape[1])
        sense, phases = max(
            ((s, bearings @ turn**s) for s in (1, -1)), key=lambda o: np.abs(o[1]).sum()
        )
        elevations = (np.arctan2(probe[..., 2], np.abs(flat)) * seen).sum(1)[rows] / seen.sum(1)[
            rows
        ]
        steps = np.diff(elevations) / np.diff(rows)
        if np.abs(phases).sum() < 0.999 * seen.sum() or abs(np.sign(steps).mean()) < 0.8:
            return None
        offsets = np.angle(phases * phases.sum().conjugate()) * shape[1] / (2 * np.pi)
        offsets -= np.median(offsets[rows] % 1) if np.abs(offsets).max() > 1 else 0
        return cls(
            np.round(-sense * offsets).astype(np.int64), abs(float(np.median(steps))), sense > 0
        )

    @property
    def staggered(self) -> bool:
        """Even a destaggered OS0 drifts by a few columns from top to bottom."""
        return bool(np.median(np.abs(np.diff(self.shifts))) > 1)

    def destagger(self, scan: Scan) -> Scan:
        if np.abs(np.diff(self.shifts)).max() <= 2:  # a slight shear harms no surfel
            return scan

        def rolled(image: Array) -> Array:
            rows = image.reshape(len(image), -1)
            return _rolled(rows, self.shifts * (rows.shape[1] // image.shape[1])).reshape(
                image.shape
            )

        extras = (
            None if image is None else rolled(image) for image in (scan.reflectivity, scan.times)
        )
        return Scan(scan.stamp_ns, rolled(scan.points), *extras)
