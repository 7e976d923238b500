"""Single raw scans from scattered places in a tunnel, for training and scoring registrars."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from tunnel_slam.geometry import Array, invert, separation
from tunnel_slam.simulation.lidar import SWEEP, Lidar
from tunnel_slam.simulation.motion import Motion
from tunnel_slam.simulation.robot import Robot
from tunnel_slam.simulation.tunnel import Tunnel, TunnelSpec

PAIR_DISTANCE = (1.0, 4.0)


def scattered_scans(spec: TunnelSpec, count: int) -> Iterator[tuple[Array, Array]]:
    """N x 4 motion-skewed clouds about a metre apart, at any yaw, with their mid-sweep poses."""
    rng = np.random.default_rng([spec.seed, 4])
    tunnel = Tunnel(spec, float(count), margin=30.0)
    robot = Robot(rng, "person" if rng.random() < 0.15 else None)
    lidar = Lidar(rng, beams=int(rng.choice([128, 128, 128, 64])))
    carried = robot.carried(robot.base_from_lidar, lidar.beams)
    room = max(tunnel.road_half_width - 1.2, 0.1)
    lane, spread = rng.uniform(-0.7, 0.7) * room, rng.uniform(0.0, 0.3) * room
    times = np.array([0.0, SWEEP])
    for index in range(count):
        chainage = 0.85 * index + rng.uniform(0, 0.85) + rng.uniform(-2.0, 2.0) * times
        positions = tunnel.place(
            chainage, np.array(lane + rng.uniform(-1, 1) * spread), np.zeros(2)
        )
        angles = np.array([rng.uniform(0, 2 * np.pi), *rng.normal(0, 0.02, 2)])
        motion = Motion(times, positions, angles + times[:, None] * rng.normal(0, 0.06, 3))
        poses = motion.poses(lidar.column_times) @ robot.base_from_lidar
        yield lidar.sweep(tunnel.world, poses, rng, carried).cloud(), poses[len(poses) // 2]


def scan_pairs(spec: TunnelSpec, count: int) -> list[tuple[Array, Array, Array]]:
    """(source, target, target_from_source) for those of `count` scans that are 1 to 4 m apart."""
    clouds, poses = zip(*scattered_scans(spec, count), strict=True)
    return [
        (clouds[j], clouds[i], invert(poses[i]) @ poses[j])
        for i, j in combinations(range(count), 2)
        if PAIR_DISTANCE[0] <= separation(poses[i], poses[j])[0] <= PAIR_DISTANCE[1]
    ]
