"""`align`: many scans in, a pose for each out."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from tunnel_slam.alignment.corners import METRICS
from tunnel_slam.alignment.placing import Placer, by_method
from tunnel_slam.alignment.result import Alignment
from tunnel_slam.alignment.scans import Scans, Source
from tunnel_slam.alignment.sequential import align_in_sequence
from tunnel_slam.alignment.unordered import align_unordered
from tunnel_slam.errors import InputError
from tunnel_slam.geometry import Array
from tunnel_slam.progress import Progress, silent
from tunnel_slam.registration.methods import Choice

STRIDE = 10
MOST_UNORDERED = 100
MOST_IN_SEQUENCE = 200_000


def _priors(scans: Scans, poses: ArrayLike | None) -> Array:
    if poses is None:
        return np.tile(np.eye(4), (len(scans), 1, 1))
    priors = np.asarray(poses, float)
    if priors.shape[1:] != (4, 4):
        raise InputError(f"poses must be N x 4 x 4, not {priors.shape}")
    if len(priors) != len(scans):
        raise InputError(f"there are {len(priors)} poses for {len(scans)} scans")
    turns = priors[:, :3, :3]
    square = np.isfinite(priors).all() and np.allclose(
        turns @ turns.swapaxes(1, 2), np.eye(3), atol=1e-3
    )
    if not (
        square and (np.linalg.det(turns) > 0).all() and np.allclose(priors[:, 3], [0, 0, 0, 1])
    ):
        raise InputError("each pose must be a rotation and a translation")
    if (np.diff(scans.flown_order()) < 0).any():
        raise InputError("the files are not in numerical order, unlike poses; name their folder")
    return priors


def align(
    scans: Scans | Iterable[Source] | str | PathLike[str],
    method: str = "auto",
    *,
    refine: bool = True,
    weights: str | PathLike[str] | None = None,
    sequential: bool = False,
    stride: int | None = None,
    metric: str | None = None,
    poses: ArrayLike | None = None,
    progress: Progress = silent,
) -> Alignment:
    """Find the pose of each scan: an N x 3 or N x 4 array, a file, or a folder's files.

    `sequential` scans are in order and roughly pre-aligned, already or by their `poses`. Every
    `stride`-th grows a map, if the corner `metric` agrees. Without `refine` there is no joint
    refinement, and a sequence takes a named method's own answers.
    """
    choice = Choice(method, Path(weights).expanduser() if weights else None)
    scans = scans if isinstance(scans, Scans) else Scans(scans)
    if len(scans) > (most := MOST_IN_SEQUENCE if sequential else MOST_UNORDERED):
        remedy = "split the sequence" if sequential else "for a flight or a drive, use --sequential"
        raise InputError(f"there are {len(scans)} scans, and the limit is {most}; {remedy}")
    if not sequential:
        if any(option is not None for option in (stride, metric, poses)):
            raise InputError("--stride, --metric and --poses need --sequential")
        return align_unordered(scans, choice, refine, progress)
    if stride is not None and stride < 1:
        raise InputError(f"the stride must be at least 1, not {stride}")
    if metric not in (None, *METRICS):
        raise InputError(f"unknown metric '{metric}'; choose {' or '.join(METRICS)}")
    registrar = None if choice.free else by_method(choice, refine)
    placer = Placer(registrar, metric or METRICS[0], refine)
    return align_in_sequence(scans, _priors(scans, poses), stride or STRIDE, placer, progress)
