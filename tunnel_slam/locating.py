"""A pixel of a finished run's image, as a place. It needs the run's folder, and not its bag."""

from os import PathLike
from pathlib import Path

import numpy as np

from tunnel_slam.errors import InputError
from tunnel_slam.formats.image_poses import read_images
from tunnel_slam.formats.maps import read_map
from tunnel_slam.formats.trajectories import seconds_text
from tunnel_slam.geometry import Array
from tunnel_slam.inspection.spots import Spot, spot_at

STAMP_TOLERANCE_NS = 1_000_000


def _number_of(stamps_ns: Array, stamp_ns: int) -> int:
    if not abs(stamp_ns) < 2**62:
        raise InputError("the stamp is too large for a time; check its unit")
    gaps = np.abs(stamps_ns - stamp_ns)
    nearest = np.flatnonzero(gaps == gaps.min())
    if gaps.min() > STAMP_TOLERANCE_NS:
        raise InputError(
            f"no image has the stamp {seconds_text(stamp_ns)}; "
            f"the nearest is image {nearest[0]}, at {seconds_text(stamps_ns[nearest[0]])}"
        )
    if len(nearest) > 1:
        raise InputError(f"images {nearest[0]} and {nearest[1]} share that stamp; give a number")
    return int(nearest[0])


def locate(
    run: str | PathLike[str],
    column: float,
    row: float,
    *,
    stamp_ns: int | None = None,
    image: int | None = None,
) -> Spot:
    """What a pixel shows. Name the image by its header's stamp, or by its number from 0."""
    if (stamp_ns is None) == (image is None):
        raise InputError("name the image either by its stamp or by its number")
    if not (Path(run) / "summary.json").is_file():
        raise InputError(f"{run} is not the folder of a finished run: it has no summary.json")
    keyframes = read_map(Path(run) / "map")
    images = read_images(Path(run), keyframes.grid_from_map)
    number = _number_of(images.stamps_ns, stamp_ns or 0) if image is None else image
    if not 0 <= number < len(images.stamps_ns):
        raise InputError(f"there is no image {number}; the last is {len(images.stamps_ns) - 1}")
    return spot_at(images, keyframes, number, np.array([column, row], float))
