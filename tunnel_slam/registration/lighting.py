"""Reflectivity without what travels with the sensor or runs the length of the tunnel."""

from itertools import product

import numpy as np

from tunnel_slam.geometry import Array
from tunnel_slam.pointops import as_float32, label_means, log_reflectivity, voxel_labels

SECTION_CELL = 0.25  # metres
BEAM_BIN = np.radians(0.25)
FITTED_POINTS = 24_000
ROUNDS = 3
DEGREE = 3
OUTLIER = 0.7  # of the logarithm: reflectors and deep shadows must not bend the fit


def _falloff_terms(points: Array, section: Array) -> Array:
    """On an extruded wall, range and incidence follow from two distances to the sensor."""
    distance = np.sqrt(np.einsum("ij,ij->i", points, points)).clip(0.1)
    first = np.log(distance / 4)
    second = np.log(distance / np.hypot(section[:, 1], section[:, 2]).clip(0.1))
    powers = [[np.ones_like(v), v, v * v, v * v * v] for v in (first, second)]
    orders = [(a, b) for a, b in product(range(DEGREE + 1), repeat=2) if 0 < a + b <= DEGREE]
    return np.stack([powers[0][a] * powers[1][b] for a, b in orders])


def wall_shade(cloud: Array, in_tunnel: Array) -> Array:
    """Log reflectivity less each beam's gain, the fall-off and the cross-section's own shade.

    `cloud` is in the sensor's frame. `in_tunnel` holds the same points about the sensor, with x
    along the tunnel. Without reflectivity, all is zero.
    """
    shade = log_reflectivity(cloud[:, 3] if cloud.shape[1] > 3 else None)
    if shade is None:
        return np.zeros(len(cloud), np.float32)
    points = as_float32(cloud[:, :3])
    elevation = np.arctan2(points[:, 2], np.hypot(points[:, 0], points[:, 1]))
    beams = ((elevation + 1.6) / BEAM_BIN).astype(np.int64)
    cells, cell_count = voxel_labels(in_tunnel * np.array([0, 1, 1], np.float32), SECTION_CELL)
    terms = _falloff_terms(points, in_tunnel)

    rows = np.random.default_rng(0).integers(len(cloud), size=FITTED_POINTS)
    beam, cell, term, beam_count = beams[rows], cells[rows], terms[:, rows], int(beams.max()) + 1
    term_means = np.stack([label_means(cell, row, 1e-9, count=cell_count) for row in term])
    term = term - term_means[:, cell]
    solver = np.linalg.solve(term @ term.T + np.eye(len(term)), term)
    of_cell = label_means(cell, shade[rows], 1e-9, count=cell_count)
    of_beam, weights = np.zeros(beam_count), np.zeros(len(term))

    def left() -> Array:
        rest = shade[rows] - of_cell[cell] - of_beam[beam] - weights @ term
        return rest.clip(-OUTLIER, OUTLIER)

    for _ in range(ROUNDS):
        weights += solver @ left()
        of_beam += label_means(beam, left(), 8.0, count=beam_count)
        of_cell += label_means(cell, left(), 1.0, count=cell_count)
    of_cell -= weights @ term_means
    rest = shade - of_cell[cells] - of_beam[beams] - weights.astype(np.float32) @ terms
    sampled = np.bincount(cell, minlength=cell_count) > 0
    return (rest * sampled[cells]).astype(np.float32)
