"""A floor of a building, and a walk through it with a handheld scanner."""

from collections.abc import Iterator

import numpy as np
from scipy.ndimage import gaussian_filter1d

from tunnel_slam.geometry import Array, yaw_rotation
from tunnel_slam.simulation.lidar import Lidar
from tunnel_slam.simulation.motion import KNOT_STEP, Motion, wander
from tunnel_slam.simulation.world import Finish, Material, Mesh, RayCaster, World

ROOMS = (4, 3)
DOOR = (1.1, 2.1)  # width, height
WALL = 0.15
WALKING_SPEED = 0.9
EYE_HEIGHT = 1.35


class Building:
    """A grid of furnished rooms. Every inner wall has a doorway."""

    def __init__(self, seed: int) -> None:
        self._rng = rng = np.random.default_rng([seed, 8])
        self._lines = [np.cumsum([0, *rng.uniform(3.5, 9.0, count)]) for count in ROOMS]
        self._height = rng.uniform(2.6, 3.6)
        self._doors: dict[frozenset[tuple[int, ...]], Array] = {}
        self._mesh = Mesh()
        far = np.array([lines[-1] for lines in self._lines])
        self._box(np.zeros(2), far, 0.0, self._height)
        for room in np.ndindex(ROOMS):
            self._furnish(room)
            for axis in (0, 1):
                if room[axis]:
                    self._add_wall(room, axis)
        self.world = World(RayCaster(self._mesh), *[Finish.random(rng, 0.05, 2)] * 2)

    def _box(self, low: Array, high: Array, bottom: float, top: float) -> None:
        centre, size = (
            np.append((low + high) / 2, (bottom + top) / 2),
            np.append(high - low, top - bottom),
        )
        self._mesh.add_box(centre, size, np.eye(3), Material.LINING)

    def _corners(self, room: tuple[int, ...]) -> Array:
        return np.array([lines[i : i + 2] for lines, i in zip(self._lines, room, strict=True)]).T

    def _add_wall(self, room: tuple[int, ...], axis: int) -> None:
        """The wall on the room's low side, in three pieces around its doorway."""
        (low, high), normal, along = self._corners(room), np.eye(2)[axis], np.eye(2)[1 - axis]
        length = (high - low) @ along
        door = self._rng.uniform(0.3, 0.7) * length
        left, right = door - DOOR[0] / 2, door + DOOR[0] / 2
        for start, end, bottom in ((0, left, 0), (left, right, DOOR[1]), (right, length, 0)):
            self._box(
                low + start * along - normal * WALL / 2,
                low + end * along + normal * WALL / 2,
                bottom,
                self._height,
            )
        self._doors[frozenset([room, tuple(room - normal.astype(int))])] = low + door * along

    def _furnish(self, room: tuple[int, ...]) -> None:
        rng, (low, high) = self._rng, self._corners(room)
        for corner in np.ndindex(2, 2):
            for _ in range(rng.integers(0, 3)):
                size = rng.uniform([0.3, 0.3, 0.4], [1.2, 0.7, 2.0])
                inset = rng.uniform(0.05, 0.15, 2) * (high - low) + 0.15
                centre = np.append(np.where(corner, high - inset, low + inset), size[2] / 2)
                self._mesh.add_box(
                    centre, size, yaw_rotation(rng.uniform(0, np.pi)), Material.FIXTURE
                )

    def _waypoints(self) -> Iterator[Array]:
        """From room to room without end, seldom turning back."""
        room: tuple[int, ...] = (0, 0)
        visits = {room: 1}
        while True:
            yield self._corners(room).mean(0)
            beyond = [other for pair in self._doors if room in pair for other in pair - {room}]
            onward = min(beyond, key=lambda other: visits.get(other, 0) + self._rng.random())
            door, through = self._doors[frozenset([room, onward])], np.subtract(onward, room)
            yield from (door - 0.8 * through, door + 0.8 * through)
            room, visits[onward] = onward, visits.get(onward, 0) + 1

    def walk(self, length: float) -> Motion:
        """The walker sways and looks about, at times by 50 degrees in half a second."""
        rng, waypoints = self._rng, self._waypoints()
        corners = np.array([next(waypoints) for _ in range(round(length) + 3)])
        marks = np.cumsum([0, *np.linalg.norm(np.diff(corners, axis=0), axis=1)])
        times = np.arange(0, 1.2 * length / WALKING_SPEED, KNOT_STEP)
        path = np.stack(
            [np.interp(times * WALKING_SPEED, marks, column) for column in corners.T], 1
        )
        path = gaussian_filter1d(path, 0.35 / KNOT_STEP, axis=0, mode="nearest")
        steps = np.gradient(path, axis=0)
        kept = np.cumsum(np.linalg.norm(steps, axis=1)) <= length
        yaw = np.unwrap(np.arctan2(steps[:, 1], steps[:, 0])) + wander(rng, times, 0.7, 4.0)
        angles = np.column_stack([yaw, wander(rng, times, 0.12, 3.0), wander(rng, times, 0.1, 2.5)])
        positions = np.column_stack([path, EYE_HEIGHT + wander(rng, times, 0.04, 1.1)])
        return Motion(times[kept], positions[kept], angles[kept])

    def scans(self, length: float, rate: float) -> Iterator[tuple[Array, Array]]:
        """N x 3 clouds of a 32-beam scanner, as its software exports them, each with its pose.

        That is: deskewed, unordered and without reflectivity.
        """
        motion, lidar = self.walk(length), Lidar(self._rng, beams=32, columns=512, fov=45.0)
        for pose in motion.poses(np.arange(0, motion.duration, 1 / rate)):
            poses = np.tile(pose, (len(lidar.column_times), 1, 1))
            yield (
                self._rng.permutation(lidar.sweep(self.world, poses, self._rng).cloud()[:, :3]),
                pose,
            )
