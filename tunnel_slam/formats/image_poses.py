"""`images.csv` and `camera.json`: all that a pixel needs to become a ray."""

import json
from decimal import Decimal
from pathlib import Path

import numpy as np

from tunnel_slam.errors import InputError
from tunnel_slam.formats.atomic import write_text
from tunnel_slam.formats.tables import INSPECTION, as_written, read_rows, table_text
from tunnel_slam.formats.text import read_text
from tunnel_slam.formats.trajectories import seconds_text, tum_cells
from tunnel_slam.geometry import Array, from_quaternion, invert, rigid
from tunnel_slam.results import PlacedImages
from tunnel_slam.sensors import Camera

IMAGES, CAMERA = f"{INSPECTION}/images.csv", f"{INSPECTION}/camera.json"
PLACE = ("x", "y", "z", "qx", "qy", "qz", "qw", "chainage", "sigma_along")


def write_images(run: Path, images: PlacedImages, grid_from_map: Array | None) -> None:
    poses, rows = images.poses if grid_from_map is None else grid_from_map @ images.poses, []
    for number, (pose, time_ns) in enumerate(zip(poses, images.times_ns, strict=True)):
        cells = [seconds_text(time_ns), *[""] * len(PLACE)]
        if np.isfinite(pose).all():
            along = images.chainage[number], images.sigma_along[number]
            cells = [*tum_cells(time_ns, pose), *(f"{value:.4f}" for value in along)]
        rows.append([str(number), seconds_text(images.stamps_ns[number]), *cells])
    write_text(run / IMAGES, table_text(("image", "stamp", "time", *PLACE), rows))
    camera = {"size": images.size, **vars(images.camera), "sigmas": images.sigmas}
    write_text(run / CAMERA, json.dumps(camera, indent=2, default=np.ndarray.tolist) + "\n")


def read_images(run: Path, grid_from_map: Array | None) -> PlacedImages:
    if not (run / IMAGES).exists():
        raise InputError(f"{run} has no {IMAGES}: its run had no calibrated, mounted camera")
    with as_written(f"{IMAGES} or {CAMERA} in {run}"):
        rows, camera = read_rows(run / IMAGES), json.loads(read_text(run / CAMERA))
        if [int(row["image"]) for row in rows] != list(range(max(len(rows), 1))):
            raise ValueError("rows are missing")
        stamps_ns, times_ns = (
            np.array([int(Decimal(row[name]).scaleb(9)) for row in rows], np.int64)
            for name in ("stamp", "time")
        )
        places = np.array([[row[name] or "nan" for name in PLACE] for row in rows], float)
        poses = np.array([rigid(from_quaternion(place[3:7]), place[:3]) for place in places])
        matrix, distortion = (
            np.array(camera["matrix"], float),
            np.array(camera["distortion"], float),
        )
        width, height = map(int, camera["size"])
        return PlacedImages(
            stamps_ns,
            times_ns,
            poses if grid_from_map is None else invert(grid_from_map) @ poses,
            places[:, 7],
            places[:, 8],
            Camera(matrix.reshape(3, 3), distortion, bool(camera["fisheye"])),
            (width, height),
            np.array(camera["sigmas"], float).reshape(7),
        )
