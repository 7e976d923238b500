"""From a pixel of an image to a place on the lining."""

from dataclasses import dataclass

import numpy as np

from tunnel_slam.errors import InputError
from tunnel_slam.geometry import Array, apply, skew
from tunnel_slam.inspection.centre_line import CentreLine, clock_of
from tunnel_slam.inspection.rays import FARTHEST, Corridor
from tunnel_slam.keyframe_map import KeyframeMap
from tunnel_slam.results import PlacedImages
from tunnel_slam.sensors import SECOND_NS, Camera
from tunnel_slam.vision.features import pixels_of, rays_of

PIXEL_SIGMA = 1.0
POSE_SIGMAS = (0.0007, 0.005)  # radians and metres, of a scan against the keyframes about it
GRAZING = 0.2  # the cosine of the angle of incidence
EDGE = 0.05  # metres by which a neighbouring ray may miss the plane
NO_SURFACE = f"no mapped surface lies within {FARTHEST:.0f} m along this pixel's ray"


@dataclass(frozen=True)
class Spot:
    """Lengths are in metres, and sigmas are against the map about the spot."""

    image: int
    position: Array  # in the survey's grid if the map has one, else in the map
    covariance: Array
    sigma: float  # in the least certain direction
    distance: float  # from the camera
    chainage: float | None  # None outside a tunnel
    sigma_chainage: float | None
    clock: float | None  # hours from 0 to 12, seen towards rising chainage
    sigma_clock: float | None
    sigma_along: float  # of the robot since the start, or against the saved map
    warnings: list[str]


def _direction(camera: Camera, pixel: Array) -> Array:
    """OpenCV stops short in the corners of a wide lens, so its answer is refined."""
    ray = np.append(rays_of(camera, pixel[None])[0], 1.0)
    for _ in range(10):
        here, *beside = pixels_of(camera, ray + 1e-3 * np.eye(3, k=-1))
        miss = pixel - here
        ray[:2] += 1e-3 * np.linalg.lstsq((np.array(beside) - here).T, miss, rcond=None)[0]
    if not np.abs(miss).max() < 0.1:
        raise InputError("the camera's distortion model does not hold at this pixel")
    return ray / np.linalg.norm(ray)


def _ray_covariance(images: PlacedImages, number: int, offset: Array) -> Array:
    """Of the point at this offset from the camera, were its depth exact."""
    rotation, sigmas = images.poses[number, :3, :3], images.sigmas
    turn = np.hypot(PIXEL_SIGMA / images.camera.matrix[0, 0], POSE_SIGMAS[0])
    by_turn = skew(offset) @ rotation * np.hypot(sigmas[:3], turn)
    by_shift = rotation * np.hypot(sigmas[3:6], POSE_SIGMAS[1])
    beside = [k for k in (number - 1, number + 1) if 0 <= k < len(images.poses)]
    moved = images.poses[beside] @ np.append(offset @ rotation, 1) - images.poses[number, :, 3]
    seconds = np.abs(images.times_ns[beside] - images.times_ns[number]).clip(1e6) / SECOND_NS
    by_time = np.nan_to_num((moved[:, :3] - offset).T / seconds * sigmas[6] / np.sqrt(2))
    slopes = np.hstack([by_turn, by_shift, by_time])
    return slopes @ slopes.T


def _in_tunnel(line: Array | None, point: Array, covariance: Array) -> list[float | None]:
    """Chainage and clock position, each with its sigma."""
    if line is None:
        return [None] * 4
    centre = CentreLine(line)
    straight = centre.straightened(point + 0.01 * np.eye(4, 3, -1))
    if not centre.holds(straight[:1])[0]:
        return [None] * 4
    hours = clock_of(straight)
    slopes = (
        np.array([straight[1:, 0] - straight[0, 0], (hours[1:] - hours[0] + 6) % 12 - 6]) / 0.01
    )
    sigmas = np.sqrt(np.diag(slopes @ covariance @ slopes.T))
    return [float(value) for value in (straight[0, 0], sigmas[0], hours[0], sigmas[1])]


def spot_at(images: PlacedImages, keyframes: KeyframeMap, number: int, pixel: Array) -> Spot:
    """`pixel` is the column and row in the raw image, from 0 at the top left pixel's centre."""
    width, height = images.size
    if not (-0.5 <= pixel[0] <= width - 0.5 and -0.5 <= pixel[1] <= height - 0.5):
        raise InputError(f"pixel ({pixel[0]:g}, {pixel[1]:g}) is not in a {width} x {height} image")
    if not np.isfinite(pose := images.poses[number]).all():
        raise InputError(f"image {number} has no pose: no localised scan was taken at its time")
    direction = pose[:3, :3] @ _direction(images.camera, pixel)
    doubt = np.sqrt(np.linalg.eigvalsh(_ray_covariance(images, number, 5 * direction))[-1]) / 5
    corridor = Corridor(keyframes, pose[:3, 3], direction, 2 * doubt)
    hit, passed = corridor.cast(direction)
    if hit is None:
        raise InputError(NO_SURFACE)
    offset, facing = hit.distance * direction, hit.normal @ direction
    onto_wall = np.eye(3) - np.outer(direction, hit.normal) / facing
    covariance = onto_wall @ _ray_covariance(images, number, offset) @ onto_wall.T

    # Within its doubt the ray may pass an edge, and end on quite another surface.
    jump = 0.0
    for aside in np.linalg.svd(direction[None])[2][1:]:
        for other in (direction + sign * doubt * aside for sign in (1, -1)):
            beside = corridor.cast(other := other / np.linalg.norm(other))[0]
            if beside and abs(hit.normal @ (beside.distance * other - offset)) > EDGE:
                jump = max(jump, abs(beside.distance - hit.distance))
    covariance += np.outer(direction, direction) * ((hit.sigma / facing) ** 2 + jump**2 / 4)
    warnings = {
        "the ray grazes the surface; choose an image from nearer by": abs(facing) < GRAZING,
        "the pixel is at the edge of something, so its depth is in doubt": jump,
        "something that moved has crossed this ray; check that the image shows the wall": passed,
    }
    point = pose[:3, 3] + offset
    grid = np.eye(4) if keyframes.grid_from_map is None else keyframes.grid_from_map
    chainage, sigma_chainage, clock, sigma_clock = _in_tunnel(
        keyframes.centre_line, point, covariance
    )
    return Spot(
        number,
        apply(grid, point),
        grid[:3, :3] @ covariance @ grid[:3, :3].T,
        float(np.sqrt(np.linalg.eigvalsh(covariance)[-1])),
        hit.distance,
        chainage,
        sigma_chainage,
        clock,
        sigma_clock,
        float(images.sigma_along[number]),
        [text for text, applies in warnings.items() if applies],
    )
