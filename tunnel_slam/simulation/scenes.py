"""Procedural rooms, buildings, streets and objects, each scanned from several places."""

from collections.abc import Callable

import numpy as np
from scipy.interpolate import RegularGridInterpolator

from tunnel_slam.geometry import Array, apply, invert, rigid, rotation_exp
from tunnel_slam.pointops import voxel_means
from tunnel_slam.simulation.props import Props, standing
from tunnel_slam.simulation.world import RayCaster

SCANS = 6
Scans = list[tuple[Array, Array]]  # points in the sensor's frame, and world_from_sensor


def _rays(azimuths: Array, elevations: Array) -> Array:
    """A grid of directions about x, in degrees."""
    around, up = (np.radians(grid.ravel()) for grid in np.meshgrid(azimuths, elevations))
    return np.column_stack([np.cos(up) * np.cos(around), np.cos(up) * np.sin(around), np.sin(up)])


def _scan(
    shape: RayCaster, pose: Array, rays: Array, reach: float, noise: float, rng: np.random.Generator
) -> Array:
    """`noise` is a share of the range. Grazing beams are lost."""
    hits = shape.cast(pose[:3, 3], rays @ pose[:3, :3].T)
    seen = (hits.distance < reach) & (
        hits.incidence > rng.uniform(0.02, 0.2) * rng.random(len(rays))
    )
    ranges = hits.distance[seen] * rng.normal(1, noise, seen.sum())
    return (rays[seen] * ranges[:, None]).astype(np.float32)


def _facing(position: Array, yaw: float, down: float, roll: float = 0.0) -> Array:
    tilt = rotation_exp(np.array([0, down, 0])) @ rotation_exp(np.array([roll, 0, 0]))
    return standing(0, 0, 0, yaw) @ rigid(tilt) + rigid(None, position) - np.eye(4)


def _free_spot(shape: RayCaster, draw: Callable[[], Array], clearance: float) -> Array:
    """A drawn position with room around it, or else the roomiest."""
    rays, spots = _rays(np.arange(0, 360, 30), np.array([0, 25])), [draw() for _ in range(12)]
    room = [
        min(np.quantile(shape.cast(s, rays).distance.clip(0, 99), 0.2), clearance) for s in spots
    ]
    return spots[int(np.argmax(room))]


def _furnished(make: Props, size: Array) -> RayCaster:
    rng = make.rng
    make.box(np.eye(4), size)
    for turn in range(4):
        length, across = size[:2][:: -1 if turn % 2 else 1]
        wall = standing(0, 0, 0, turn * np.pi / 2) @ standing(0, -across / 2)
        for x in rng.uniform(-0.45, 0.45, rng.poisson(make.any(0.2, 0.9) * length)) * length:
            make.furniture(wall @ standing(x, make.any(0.2, 0.5)))
        for x in rng.uniform(-0.5, 0.5, rng.poisson(0.35 * length)) * length:  # frames and units
            make.box(wall, rng.uniform([0.3, 0.04, 0.3], [1.6, 0.6, 1.2]), (x, 0, make.any(0.3, 2)))
        if rng.random() < 0.5:  # a pier or a partition
            sides = (make.any(0.1, 1.5), make.any(0.1, 0.8) * across, size[2])
            make.box(wall, sides, (make.any(-0.5, 0.5) * length, 0, 0))
        if rng.random() < 0.3:  # a beam
            make.box(wall, (length, 0.3, 0.3), (0, make.any(0, across), size[2] - 0.3))
    for x, y in rng.uniform(-0.4, 0.4, (rng.poisson(make.any(0.05, 0.35) * np.prod(size[:2])), 2)):
        yaw = rng.integers(4) * np.pi / 2 if rng.random() < 0.6 else make.any(0, 7)
        make.furniture(standing(x * size[0], y * size[1], 0, yaw))
    return RayCaster(make.mesh)


def _fragments(make: Props) -> Scans:
    """A room, as a depth camera's fragments: each fuses three frames of a short pan."""
    rng, size = make.rng, make.rng.uniform([3, 3, 2.4], [7, 6, 3.2])
    shape, half = _furnished(make, size), make.any(27, 42)
    rays = _rays(np.linspace(-half, half, 112), np.linspace(-0.75 * half, 0.75 * half, 84))
    home, yaw = rng.uniform(-0.2, 0.2, 2) * size[:2], make.any(0, 7)
    reach, noise, scans = make.any(3.5, 7), make.any(0.0005, 0.005), Scans()

    def nearby() -> Array:
        return np.append(home + rng.uniform(-0.2, 0.2, 2) * size[:2], make.any(1.1, 1.8))

    for _ in range(SCANS):
        position = _free_spot(shape, nearby, 1.2)
        pose = _facing(position, yaw + make.any(-0.7, 0.7), make.any(0, 0.6), make.any(-0.1, 0.1))
        pan = rng.normal(0, [0.02, 0.08, 0.15, 0.03, 0.1, 0.05])
        frames = [rigid(rotation_exp(k * pan[:3]), k * pan[3:]) for k in (-1, 0, 1)]
        parts = [apply(f, _scan(shape, pose @ f, rays, reach, noise, rng)) for f in frames]
        scans.append((np.concatenate(parts), pose))
    return scans


def _panorama(make: Props) -> Array:
    """The rays of a terrestrial scanner or of a spinning LiDAR."""
    if make.rng.random() < 0.6:
        return _rays(np.arange(0, 360, 0.9), np.arange(make.any(-60, -35), make.any(50, 85), 0.9))
    half, beams = make.any(15, 45), make.rng.choice([32, 64])
    return _rays(np.arange(0, 360, 0.6), np.linspace(-half, half, beams))


def _hall(make: Props) -> Scans:
    """A larger room, scanned all round."""
    rng, size = make.rng, make.rng.uniform([4.5, 4, 2.5], [16, 11, 4.5])
    shape, rays, noise = _furnished(make, size), _panorama(make), make.any(0.0003, 0.003)

    def inside() -> Array:
        return np.append(rng.uniform(-0.35, 0.35, 2) * size[:2], make.any(0.8, 1.8))

    spots = [_free_spot(shape, inside, 1.2) for _ in range(SCANS)]
    poses = [_facing(spot, make.any(0, 7), *rng.normal(0, 0.03, 2)) for spot in spots]
    return [(_scan(shape, pose, rays, 50, noise, rng), pose) for pose in poses]


def _outdoors(make: Props, houses: int, lane: float) -> tuple[RayCaster, Callable[..., Array]]:
    """Rolling ground with a free lane along x, and a frame on that ground for any place."""
    rng, axis = make.rng, np.linspace(-130, 130, 66)
    grid = np.dstack(np.meshgrid(axis, axis, indexing="ij"))
    heights = make.any(0, 1.5) * make.waves(grid, 200) + make.any(0, 0.2) * make.waves(grid, 35)
    make.sheet(np.eye(4), np.dstack([grid, heights]))
    ground, heading = RegularGridInterpolator((axis, axis), heights), rng.normal(0, 0.2)

    def on_ground(x: float, y: float, yaw: float = 0.0) -> Array:
        return standing(x, y, float(ground([x, y])[0]), yaw)

    def beside(nearest: float, farthest: float, length: float) -> tuple[float, float]:
        return make.any(-length, length), rng.choice([-1, 1]) * make.any(nearest, farthest)

    for _ in range(houses):
        width, depth = make.any(8, 45), make.any(8, 25)
        frame = on_ground(*beside(lane + depth / 2 + 3, lane + depth / 2 + 30, 55), heading)
        make.house(
            frame @ standing(0, 0, 0, rng.normal(0, 0.4) * (rng.random() < 0.3)),
            width,
            depth,
            make.any(4, 20),
        )
    for _ in range(int(make.any(0, 1) * 70)):
        make.tree(on_ground(*beside(lane, 40, 50)))
    for _ in range(rng.integers(8, 60)):
        make.street_thing(
            on_ground(*beside(lane, 25, 40), float(rng.choice([heading, make.any(0, 7)])))
        )
    return RayCaster(make.mesh), on_ground


def _street(make: Props) -> Scans:
    """A spinning LiDAR on a vehicle. Some logs are thinned to a few thousand points."""
    rng = make.rng
    shape, on_ground = _outdoors(make, int(rng.integers(1, 10)), make.any(2.5, 6))
    low, high, beams = [(-15, 15, 16), (-30, 10, 32), (-25, 3, 64), (-22, 22, 32), (-12, 28, 32)][
        rng.integers(5)
    ]
    rays = _rays(np.arange(0, 360, 0.4), np.linspace(low, high, beams))
    height, reach, step = make.any(0.8, 2.2), make.any(35, 100), make.any(1.5, 5)
    thinning, scans = make.any(0.15, 0.5) * (rng.random() < 0.6), Scans()
    for x in (np.arange(SCANS) - SCANS / 2) * step:
        position = on_ground(x, make.any(-1, 1))[:3, 3] + [0, 0, height]
        pose = _facing(position, make.any(0, 7), *rng.normal(0, 0.035, 2))
        cloud = _scan(shape, pose, rays, reach, 0.0015, rng)
        if thinning:
            cloud = voxel_means(cloud, thinning)
            cloud = cloud[rng.random(len(cloud)) < make.any(0.55, 0.7)]
        scans.append((cloud, pose))
    return scans


def _square(make: Props) -> Scans:
    """Buildings, from a terrestrial scanner's stations."""
    rng, spread, reach = make.rng, make.any(5, 16), make.any(30, 80)
    shape, on_ground = _outdoors(make, int(rng.integers(5, 12)), make.any(2, 5))
    rays = _rays(np.arange(0, 360, 0.7), np.arange(-40, 55, 0.7))

    def station() -> Array:
        return on_ground(make.any(-spread, spread), make.any(-5, 5))[:3, 3] + [0, 0, 1.6]

    poses = [_facing(_free_spot(shape, station, 3), make.any(0, 7), 0) for _ in range(SCANS)]
    return [(_scan(shape, pose, rays, reach, 0.0005, rng), pose) for pose in poses]


def _figure(make: Props) -> Scans:
    """Lumps and solids grown together, about a metre across, seen from outside."""
    rng, organic, spot = make.rng, make.any(0, 1.4), np.zeros(3)
    for _ in range(rng.integers(3, 12)):
        frame, size = rigid(make.any_turn(), spot), rng.uniform(0.1, 0.6, 3)
        if rng.random() < organic:
            make.lump(frame, size, make.any(0.05, 0.25), 32)
        elif rng.random() < 0.5:
            make.box(frame, size)
        else:
            make.turned(frame, rng.uniform(0.03, 0.2, rng.integers(2, 7)), 1.5 * size[2])
        spot = 0.7 * spot + rng.normal(0, 0.14, 3)
    shape, rays = RayCaster(make.mesh), _rays(*[np.linspace(-14, 14, 200)] * 2)
    noise, scans = make.any(0.0001, 0.001), Scans()
    for _ in range(SCANS):
        pose = invert(_facing(np.array([3.0, 0, 0]), make.any(-1, 1), *rng.uniform(-0.6, 0.6, 2)))
        scans.append((_scan(shape, pose, rays, 9, noise, rng), pose))
    return scans


SCENES = {
    "room": _fragments,
    "hall": _hall,
    "street": _street,
    "building": _square,
    "object": _figure,
}


def scene_scans(kind: str, seed: int) -> Scans:
    """A scan that sees next to nothing is left out."""
    scans = SCENES[kind](Props(np.random.default_rng([seed, 70])))
    return [(cloud, pose) for cloud, pose in scans if len(cloud) >= 1500]
