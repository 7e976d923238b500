"""A sweep's packets as an organised, destaggered cloud in the LiDAR's frame."""

import numpy as np

from tunnel_slam.formats.ouster.packets import Layout
from tunnel_slam.formats.ouster.sweeps import Sweep
from tunnel_slam.geometry import Array
from tunnel_slam.pointops import kernel
from tunnel_slam.sensors import SECOND_NS

POINT = np.dtype([("x", "<f4"), ("y", "<f4"), ("z", "<f4"), ("t", "<u4"), ("reflectivity", "<f4")])


@kernel
def _project(
    ranges: Array, shades: Array, delays_ns: Array, rays: Array, shifts: Array, points: Array
) -> None:
    """The inputs are in the order of firing. A ray is a direction, and the point of range 0."""
    beams, columns = ranges.shape
    for beam in range(beams):
        for fired in range(columns):
            column = fired + shifts[beam]
            point = points[beam, column - columns if column >= columns else column]
            distance, ray = ranges[beam, fired], rays[beam, fired]
            distance = distance if distance > 0 else np.float32(np.nan)
            point.x = distance * ray[0] + ray[3]
            point.y = distance * ray[1] + ray[4]
            point.z = distance * ray[2] + ray[5]
            point.t, point.reflectivity = delays_ns[fired], shades[beam, fired]


class Projector:
    def __init__(self, layout: Layout) -> None:
        self._layout, metadata = layout, layout.metadata
        columns, (out, up) = metadata.columns_per_frame, metadata.beam_origin
        encoder = 2 * np.pi * (1 - np.arange(columns) / columns)
        offsets = np.radians(metadata.beam_azimuth_angles)
        azimuth = encoder - offsets[:, None]
        altitude = np.radians(metadata.beam_altitude_angles)[:, None] + np.zeros(columns)
        flat = np.cos(altitude)
        directions = np.dstack([np.cos(azimuth) * flat, np.sin(azimuth) * flat, np.sin(altitude)])
        origins = np.dstack([out * np.cos(encoder), out * np.sin(encoder), np.full(columns, up)])
        self._rays = np.dstack(
            [directions * layout.profile.range_unit, origins - np.hypot(out, up) * directions]
        ).astype(np.float32)
        shifts = metadata.pixel_shift_by_row or np.round(offsets * columns / (2 * np.pi))
        self._shifts = np.mod(shifts, columns).astype(np.int64)

    def __call__(self, sweep: Sweep) -> Array:
        """Beams x columns of POINT. Misses are NaN, and `t` is 0 in a lost column."""
        layout, (beams, width) = self._layout, self._rays.shape[:2]
        data = b"".join(layout.columns(packet) for packet in sweep.packets.values())
        columns = np.frombuffer(data, layout.column)
        delays_ns = columns["time_ns"] - sweep.stamp_ns
        valid = (columns["status"] & 1 == 1) & (columns["number"] < width)
        valid &= (delays_ns >= 0) & (delays_ns < SECOND_NS)
        source = np.full(width, -1)
        source[columns["number"][valid]] = np.flatnonzero(valid)
        masks = np.where(source >= 0, 2**layout.profile.range_bits - 1, 0).astype(np.uint32)
        ranges = columns["pixels"]["range"][source] & masks[:, None]
        shades = columns["pixels"]["reflectivity"][source] * (source >= 0)[:, None]
        points = np.empty((beams, width), POINT)
        _project(
            ranges.T.astype(np.float32, order="C"),
            np.ascontiguousarray(shades.T),
            (delays_ns[source] * (source >= 0)).astype(np.uint32),
            self._rays,
            self._shifts,
            points,
        )
        return points
