"""Takes the change of lighting between two viewpoints out of the residuals of their shades."""

import math

import numpy as np

from tunnel_slam.geometry import Array
from tunnel_slam.pointops import kernel
from tunnel_slam.tracking.residuals import robust_weight, turned_back
from tunnel_slam.tracking.surfels import NORMAL

MODEL_SCALE, PATCH_SCALE = 0.5, 0.3  # of the residuals that count, in log reflectivity
PATCH_PRIOR = 2.0  # surfels


@kernel
def _ratios(source: Array, target: Array, matches: Array, transform: Array) -> Array:
    """For each match, in rows: the ratio of incidence cosines, that of ranges, and e."""
    ratios = np.ones((3, len(source)), np.float32)
    for i in range(len(source)):
        j = matches[i]
        if j >= len(target):
            continue
        a, b, c = target[j, NORMAL], target[j, NORMAL + 1], target[j, NORMAL + 2]
        x, y, z = turned_back(transform, a, b, c)
        x, y, z = x + source[i, NORMAL], y + source[i, NORMAL + 1], z + source[i, NORMAL + 2]
        a, b, c = turned_back(transform, target[j, 0], target[j, 1], target[j, 2])
        u, v, w = source[i, 0], source[i, 1], source[i, 2]
        there, here = math.sqrt(a * a + b * b + c * c), math.sqrt(u * u + v * v + w * w)
        facing_there = max(abs(x * a + y * b + z * c), 0.2 * there) * here
        ratios[0, i] = facing_there / (max(abs(x * u + y * v + z * w), 0.2 * here) * there)
        ratios[1, i], ratios[2, i] = there / here, math.e
    return ratios


@kernel
def _normal_equations(terms: Array, causes: Array) -> Array:
    """3 x 4, for the residuals as a sum of the three `causes`."""
    sums = np.zeros((3, 4))
    for i in range(terms.shape[1]):
        weight = robust_weight((terms[2, i] / MODEL_SCALE) ** 2) * (terms[1, i] != 0)
        for m in range(3):
            for n in range(4):
                sums[m, n] += weight * causes[m, i] * (causes[n, i] if n < 3 else terms[2, i])
    return sums


@kernel
def _subtract(terms: Array, causes: Array, gains: Array, patches: Array) -> None:
    sums, weights = np.zeros(len(patches)), np.full(len(patches), PATCH_PRIOR)
    for i in range(len(patches)):
        terms[2, i] -= gains[0] * causes[0, i] + gains[1] * causes[1, i] + gains[2] * causes[2, i]
        weight = robust_weight((terms[2, i] / PATCH_SCALE) ** 2) * (terms[1, i] != 0)
        sums[patches[i]] += weight * terms[2, i]
        weights[patches[i]] += weight
    for i in range(len(patches)):
        terms[2, i] -= sums[patches[i]] / weights[patches[i]]


def remove_lighting(
    terms: Array, source: Array, target: Array, matches: Array, transform: Array, patches: Array
) -> None:
    """From the last row of `cue_terms`: what incidence and range explain, then patches' means."""
    causes = np.log(_ratios(source, target, matches, transform))
    sums = _normal_equations(terms, causes)
    _subtract(terms, causes, np.linalg.solve(sums[:, :3] + 0.01 * np.eye(3), sums[:, 3]), patches)
