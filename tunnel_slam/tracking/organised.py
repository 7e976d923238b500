"""The fast path: surfels from a spinning LiDAR's range image, matched by projection."""

import math

import cv2
import numpy as np

from tunnel_slam.geometry import Array
from tunnel_slam.pointops import evenly, kernel, log_reflectivity
from tunnel_slam.sensors import Scan
from tunnel_slam.tracking.surfels import COLUMNS, GRADIENT, NORMAL, SHADE, THICKNESS, Frame

FEWEST_BEAMS, FEWEST_COLUMNS = 32, 360
SURFEL_COLUMNS = 512  # surfels a beam
STENCIL, OUTLINE_STENCIL = 0.06, 0.25  # metres from a surfel's centre to its edge
HIGH_PASS = math.radians(13)
SAMPLES = 2500
MAST = 0.7  # metres; the shade of anything nearer would bleed into the walls behind it


class BeamLayout:
    """What a scan's own points say of its beams; no sensor metadata is needed."""

    def __init__(self, shifts: Array, row_angle: float) -> None:
        self.shifts = shifts  # columns to roll each row by, for a column to share an azimuth
        self.row_angle = row_angle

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
        return cls(np.round(-sense * offsets).astype(np.int64), abs(float(np.median(steps))))


def _destagger(image: Array, shifts: Array) -> Array:
    if np.abs(shifts).max() <= 1:
        return image
    return np.stack([np.roll(row, shift, 0) for row, shift in zip(image, shifts, strict=True)])


def _beam_gains(logarithm: Array, seen: Array) -> Array:
    """Each beam's log gain, from the median step between it and the next."""
    both = (seen[1:] & seen[:-1])[:, ::2]
    steps = np.sort(np.where(both, np.diff(logarithm[:, ::2], axis=0), np.inf), axis=1)
    counts = both.sum(1, keepdims=True)
    # Reflectivity is quantised, so the median alone is too: average the middle half.
    middle = np.take_along_axis(steps, (counts * np.linspace(0.25, 0.75, 33)).astype(int), axis=1)
    profile = np.cumsum([0, *np.where(counts > 20, middle, 0).mean(1)], dtype=np.float32)[:, None]
    return profile - cv2.GaussianBlur(
        profile, (1, 0), 0.1, sigmaY=6, borderType=cv2.BORDER_REPLICATE
    )


def _shades(logarithm: Array, seen: Array, row_angle: float) -> tuple[Array, Array]:
    """Log reflectivity without the beams' gains, and its high-pass, which is NaN near a border.

    High-passing takes out the fall-off with range and incidence, and a second pass its curvature.
    """
    column_angle = 2 * np.pi / seen.shape[1]
    window = (round(HIGH_PASS / column_angle) | 1, max(5, round(HIGH_PASS / row_angle) | 1))
    mask = seen.astype(np.float32)
    cover = cv2.blur(mask, window, borderType=cv2.BORDER_CONSTANT)
    scale = mask / np.maximum(cover, 1e-3)
    shade = cv2.blur((logarithm - _beam_gains(logarithm, seen)) * mask, (3, 1))
    shade *= mask / np.maximum(cv2.blur(mask, (3, 1)), 1e-3)
    detail = shade - cv2.blur(shade, window, borderType=cv2.BORDER_CONSTANT) * scale
    detail -= cv2.blur(detail, window, borderType=cv2.BORDER_CONSTANT) * scale
    detail[(cover < 0.75) | ~seen] = np.nan
    return shade, detail


@kernel
def _stencil_surfels(
    points: Array, shade: Array, detail: Array, row_angle: float, size: float, steps: Array
) -> Array:
    """Fit a plane, and a slope of shade, to 3 x 3 pixels spread about `size` metres apart."""
    height, width = shade.shape
    table = np.empty(((height // steps[0] + 1) * (width // steps[1] + 1), COLUMNS), np.float32)
    patch = np.empty((9, 3), np.float32)
    count = 0
    for row in range(1, height - 1, steps[0]):
        for column in range(row % steps[1], width, steps[1]):
            x, y, z = points[row, column, 0], points[row, column, 1], points[row, column, 2]
            distance = math.sqrt(x * x + y * y + z * z)
            if not distance > 0:
                continue
            across = max(1, min(width // 24, int(size * width / (2 * math.pi * distance) + 0.5)))
            down = max(1, min(row, height - 1 - row, int(size / (row_angle * distance) + 0.5)))
            mx = my = mz = ux = uy = uz = vx = vy = vz = level = level_u = level_v = 0.0
            missing = 0
            for v in range(-1, 2):
                for u in range(-1, 2):
                    r, c = row + v * down, column + u * across
                    c += width if c < 0 else -width if c >= width else 0
                    if math.isnan(
                        points[r, c, 0]
                    ):  # the centre stands in: it lies on the same plane
                        r, c, missing = row, column, missing + 1
                    a, b, d, value = points[r, c, 0], points[r, c, 1], points[r, c, 2], detail[r, c]
                    patch[3 * v + u + 4, 0], patch[3 * v + u + 4, 1], patch[3 * v + u + 4, 2] = (
                        a,
                        b,
                        d,
                    )
                    mx, my, mz, level = mx + a, my + b, mz + d, level + shade[r, c]
                    ux, uy, uz, level_u = ux + u * a, uy + u * b, uz + u * d, level_u + u * value
                    vx, vy, vz, level_v = vx + v * a, vy + v * b, vz + v * d, level_v + v * value
            nx, ny, nz = uy * vz - uz * vy, uz * vx - ux * vz, ux * vy - uy * vx
            area = math.sqrt(nx * nx + ny * ny + nz * nz)
            facing = nx * x + ny * y + nz * z
            # A patch seen edge-on spans a jump in depth rather than a surface.
            if missing > 2 or not abs(facing) > 0.07 * area * distance:
                continue
            scale = 1 / area
            nx, ny, nz, mx, my, mz = nx * scale, ny * scale, nz * scale, mx / 9, my / 9, mz / 9
            squares = 0.0
            for k in range(9):
                squares += (
                    nx * (patch[k, 0] - mx) + ny * (patch[k, 1] - my) + nz * (patch[k, 2] - mz)
                ) ** 2
            if math.isnan(level_u):
                level_u = level_v = 0.0
            wx, wy, wz = (
                level_u * vx - level_v * ux,
                level_u * vy - level_v * uy,
                level_u * vz - level_v * uz,
            )
            sign = -1.0 if facing > 0 else 1.0
            table[count, 0], table[count, 1], table[count, 2] = mx, my, mz
            table[count, NORMAL], table[count, NORMAL + 1] = sign * nx, sign * ny
            table[count, NORMAL + 2] = sign * nz
            table[count, GRADIENT] = (wy * nz - wz * ny) * scale
            table[count, GRADIENT + 1] = (wz * nx - wx * nz) * scale
            table[count, GRADIENT + 2] = (wx * ny - wy * nx) * scale
            table[count, SHADE], table[count, THICKNESS] = level / 9, math.sqrt(squares / 9)
            count += 1
    return table[:count]


def _by_area(surfels: Array, count: int, typical_range: float) -> Array:
    """A sample in which the dense returns next to the sensor do not outweigh the rest."""
    surfels = evenly(surfels, 5 * count)
    squares = np.einsum("ij,ij->i", surfels[:, :3], surfels[:, :3])
    share = np.cumsum(np.minimum(squares, (2 * typical_range) ** 2), dtype=float)
    if not len(share):
        return surfels
    return surfels[np.diff((share * (count / share[-1])).astype(int), prepend=0) > 0]


def organised_frame(scan: Scan, points: Array, layout: BeamLayout) -> Frame:
    """The frame of an organised scan, given its deskewed points."""
    height, width = points.shape[:2]
    points = _destagger(points, layout.shifts)
    logarithm = log_reflectivity(scan.reflectivity)
    shades = (np.zeros((height, width), np.float32),) * 2
    if logarithm is not None:
        seen = np.einsum("ijk,ijk->ij", points, points) > MAST**2
        shades = _shades(_destagger(logarithm, layout.shifts), seen, layout.row_angle)
    steps = np.array([1, max(1, width // SURFEL_COLUMNS)])
    surfels = _stencil_surfels(points, *shades, layout.row_angle, STENCIL, steps)
    steps = np.array([max(1, height // 40), width // 96])
    outline = _stencil_surfels(points, *shades, layout.row_angle, OUTLINE_STENCIL, steps)
    typical = float(np.median(np.linalg.norm(outline[:, :3], axis=1))) if len(outline) else 1.0
    return Frame(
        surfels,
        _by_area(surfels, SAMPLES, typical),
        _by_area(outline[outline[:, THICKNESS] < max(0.04, 0.005 * typical)], SAMPLES, typical),
        typical,
        spacing=typical * max(layout.row_angle, 2 * np.pi / SURFEL_COLUMNS),
        beams=height,
    )


@kernel
def _project(x: float, y: float, z: float) -> tuple[float, float]:
    """Turns of azimuth in [0, 1] and the sine of elevation. Smooth and cheap, not exact."""
    ratio = min(abs(x), abs(y)) / max(abs(x), abs(y), 1e-9)
    turns = ratio * (0.125 + 0.0435 * (1 - ratio))
    turns = 0.25 - turns if abs(y) > abs(x) else turns
    turns = 0.5 - turns if x < 0 else turns
    return (1 - turns if y < 0 else turns), z / math.sqrt(x * x + y * y + z * z + 1e-12)


@kernel
def _index_image(surfels: Array, rows: int, columns: int) -> tuple[Array, float, float]:
    """Each pixel's nearest surfel, and the offset and scale from sine of elevation to row."""
    places = np.empty((len(surfels), 2))
    low, high = 1.0, -1.0
    for i in range(len(surfels)):
        places[i, 0], places[i, 1] = _project(surfels[i, 0], surfels[i, 1], surfels[i, 2])
        low, high = min(low, places[i, 1]), max(high, places[i, 1])
    scale = (rows - 3) / max(high - low, 1e-3)
    low -= 1.5 / scale
    index = np.full((rows, columns), len(surfels), np.int32)
    best = np.full((rows, columns), 1e9, np.float32)
    for i in range(len(surfels)):
        u, v = places[i, 0] * columns, (places[i, 1] - low) * scale
        for r in range(int(v) - 1, int(v) + 2):
            for c in range(int(u) - 1, int(u) + 2):
                gap = (r + 0.5 - v) ** 2 + (c + 0.5 - u) ** 2
                wrapped = c + (columns if c < 0 else -columns if c >= columns else 0)
                if gap < best[r, wrapped]:
                    best[r, wrapped], index[r, wrapped] = gap, i
    return index, low, scale


@kernel
def _look_up(
    surfels: Array, index: Array, low: float, scale: float, points: Array, reach: float
) -> Array:
    found = np.full(len(points), len(surfels), np.int32)
    for i in range(len(points)):
        x, y, z = points[i, 0], points[i, 1], points[i, 2]
        turns, sine = _project(x, y, z)
        row = (sine - low) * scale
        if not 0 <= row < index.shape[0]:
            continue
        j = index[int(row), min(int(turns * index.shape[1]), index.shape[1] - 1)]
        if j < len(surfels):
            gap = (surfels[j, 0] - x) ** 2 + (surfels[j, 1] - y) ** 2 + (surfels[j, 2] - z) ** 2
            if gap < reach**2 + 0.002 * (x * x + y * y + z * z):  # pixels grow with range
                found[i] = j
    return found


class ProjectiveSurface:
    """Matches a point to the surfel that the sensor saw in its direction."""

    def __init__(self, surfels: Array, beams: int) -> None:
        self.surfels = surfels
        self._index = _index_image(surfels, 3 * beams // 2, 3 * SURFEL_COLUMNS // 2)

    def match(self, points: Array, reach: float) -> Array:
        return _look_up(self.surfels, *self._index, points, float(reach))
