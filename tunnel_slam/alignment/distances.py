"""Overlap, Chamfer and Hausdorff distance, in their standard forms."""

from dataclasses import dataclass

import numpy as np

from tunnel_slam.alignment.joint import overlaps
from tunnel_slam.geometry import Array
from tunnel_slam.pointops import Neighbours


@dataclass(frozen=True)
class Fit:
    """Of a scan and the one that it overlaps most. What only one of them saw counts too."""

    partner: int
    overlap: float  # share of the scan with a point of the partner within the radius
    chamfer: float  # the sum of both mean distances, not squared
    hausdorff: float

    @property
    def figures(self) -> tuple[float, float, float]:
        return self.overlap, self.chamfer, self.hausdorff


def fits(clouds: dict[int, Array], radius: float) -> dict[int, Fit]:
    """`clouds` lie in one frame, about a near origin."""
    if len(clouds) < 2:
        return {}
    indices, trees = list(clouds), {index: Neighbours(cloud) for index, cloud in clouds.items()}
    shares = overlaps(list(clouds.values()), 2 * radius) - np.eye(len(clouds))

    def gaps(source: int, target: int) -> Array:
        nearest = clouds[target][trees[target].query(clouds[source])[:, 0]]
        return np.linalg.norm(nearest - clouds[source], axis=1)

    def fit(scan: int, partner: int) -> Fit:
        there, back = gaps(scan, partner), gaps(partner, scan)
        chamfer, hausdorff = there.mean() + back.mean(), max(there.max(), back.max())
        return Fit(partner, float(np.mean(there < radius)), float(chamfer), float(hausdorff))

    return {
        scan: fit(scan, indices[row.argmax()]) for scan, row in zip(indices, shares, strict=True)
    }
