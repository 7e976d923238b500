"""A sensor's place from how thickly its rays fell: by the cosine, over the range squared."""

import numpy as np
from scipy.optimize import least_squares

from tunnel_slam.geometry import Array
from tunnel_slam.pointops import Neighbours, Planes

SAMPLE = 2000
NEIGHBOURS = 48
FEWEST = 150
MOST_MISFIT = 0.06  # of the logarithm of the density, at the median
EXPLAINED = 0.5  # the misfit, as a share of the density's own spread
CLEARLY = 0.4  # of the cost; with parallel rays, front and back are alike


def _samples(points: Array) -> tuple[Array, Array, Array]:
    """Points in the flat interior, their normals, and the logarithm of the area that each has."""
    centres = points[np.random.default_rng(0).integers(len(points), size=SAMPLE)]
    around = Neighbours(points).query(centres, NEIGHBOURS)
    planes, offsets = Planes.of_neighbours(points, around), points[around] - centres[:, None]
    heights = np.einsum("ijk,ik->ij", offsets, planes.normals)
    squares = np.square(offsets).sum(2) - np.square(heights)
    reach = np.sqrt(squares.max(1).clip(1e-30))
    # A smooth kernel, because a count within a circle would depend on the rows of pixels.
    weights = np.square(1 - squares / np.square(reach)[:, None]).sum(1)
    off_centre = np.linalg.norm(planes.centres - centres, axis=1)
    kept = (planes.thickness < 0.3 * planes.width) & (off_centre < 0.13 * reach)
    return centres[kept], planes.normals[kept], np.log(np.square(reach) / weights)[kept]


def place_by_density(points: Array, guess: Array) -> Array | None:
    """Near the guess or opposite it. None if no place explains the density, as after resampling."""
    if len(points) < 4 * FEWEST:
        return None
    centres, normals, areas = (values.astype(float) for values in _samples(points))
    if len(areas) < FEWEST:
        return None
    spread, middle = np.median(np.abs(areas - np.median(areas))), centres.mean(0)
    size = centres.std(0).max()

    def misfits(place: Array) -> Array:
        rays = centres - middle - place * size
        ranges = np.linalg.norm(rays, axis=1) + 1e-9 * size
        rays /= ranges[:, None]
        facing = np.abs(np.einsum("ij,ij->i", rays, normals)).clip(0.1)
        # A pinhole camera's pixels are closer, in angle, away from its axis.
        axis = rays.mean(0)
        off_axis = (rays @ axis / np.linalg.norm(axis)).clip(0.5)
        misses = areas - np.log(np.square(ranges) * off_axis**3 / facing)
        return misses - np.median(misses)

    start = (guess - middle) / size
    near, opposite = (
        least_squares(misfits, way * start, loss="cauchy", f_scale=0.05, max_nfev=15)
        for way in (1, -1)
    )
    best = opposite if opposite.cost < CLEARLY * near.cost else near
    explained = np.median(np.abs(best.fun)) < min(MOST_MISFIT, EXPLAINED * spread)
    return middle + best.x * size if explained else None
