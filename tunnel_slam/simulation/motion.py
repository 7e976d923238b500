"""Smooth motions of the robot's base, with the exact derivatives that an IMU feels."""

from dataclasses import dataclass

import numpy as np
from scipy.integrate import cumulative_trapezoid
from scipy.interpolate import CubicSpline
from scipy.ndimage import gaussian_filter1d
from scipy.spatial.transform import Rotation

from tunnel_slam.geometry import Array
from tunnel_slam.simulation.tunnel import Tunnel

KNOT_STEP = 0.02
TURN = 4.0  # seconds to turn on the spot


class Motion:
    """world_from_base over time, through knots of position and (yaw, pitch, roll)."""

    def __init__(self, times: Array, positions: Array, angles: Array) -> None:
        self.duration = float(times[-1])
        self._position = CubicSpline(times, positions)
        self._angles = CubicSpline(times, angles)

    def poses(self, times: Array) -> Array:
        poses = np.tile(np.eye(4), (len(times), 1, 1))
        poses[:, :3, :3] = Rotation.from_euler("ZYX", self._angles(times)).as_matrix()
        poses[:, :3, 3] = self._position(times)
        return poses

    def pose(self, time: float) -> Array:
        return self.poses(np.array([time]))[0]


@dataclass(frozen=True)
class DriveSpec:
    length: float = 40.0  # metres driven
    speed: float = 1.2
    moving_start: bool = False
    stops: int = 0
    reverse: bool = False  # back up for the last third
    stop_seconds: float = 3.5
    ramp: float = 0.4  # seconds; a change of speed takes about four times as long
    surge: float = 0.15  # share by which the speed wanders
    rocking: float = 1.0  # 0: as on rails, with no weave either
    swing: float = 0.0  # if set, the rig is carried by hand and swung at up to this many rad/s
    visit: int = 0  # another one has another robot, and other noise
    start: float = 0.0  # chainage
    against: bool = False  # it drives towards falling chainage
    lane: float | None = None  # from -1 at the right to 1 at the left, seen towards rising chainage
    way_back: str = ""  # the second half returns: "reversing", or "turning" on the spot first


def wander(rng: np.random.Generator, at: Array, amplitude: float, wavelength: float) -> Array:
    """A smooth random signal of roughly this amplitude."""
    rates = 2 * np.pi / (wavelength * rng.uniform(0.6, 1.6, 3))
    return amplitude / 2 * np.sin(at[:, None] * rates + rng.uniform(0, 7, 3)).sum(1)


def _speeds(drive: DriveSpec, rng: np.random.Generator) -> Array:
    steps = round(drive.length / drive.speed / KNOT_STEP)
    speeds = 1 + wander(rng, np.arange(steps) * KNOT_STEP, drive.surge, 9.0)
    speeds *= drive.speed / speeds.mean()
    if drive.reverse:
        speeds[2 * steps // 3 :] *= -1
    if drive.way_back:
        out = speeds[: steps // 2]
        pause = np.zeros(round((TURN + 6 * drive.ramp) / KNOT_STEP) * (drive.way_back == "turning"))
        speeds = np.concatenate([out, pause, -out[::-1]])
    halts = (np.arange(1, drive.stops + 1) * steps) // (drive.stops + 1)
    speeds = np.insert(speeds, np.repeat(halts, round(drive.stop_seconds / KNOT_STEP)), 0.0)
    if not drive.moving_start:
        speeds = np.concatenate([np.zeros(round(4 * drive.ramp / KNOT_STEP)), speeds])
    return gaussian_filter1d(speeds, drive.ramp / KNOT_STEP, truncate=3.0, mode="nearest")


def _swings(times: Array, rate: float, effort: Array, rng: np.random.Generator) -> Array:
    """Yaw, pitch and roll of a scanner in a walker's hand."""
    reach = np.radians(rng.uniform(40, 90))
    yaw = reach * np.sin(rate / reach * times)
    nods = (wander(rng, times, 0.15, 1.6) for _ in range(2))
    return effort.clip(max=1)[:, None] * np.column_stack([yaw, *nods])


def drive_through(tunnel: Tunnel, drive: DriveSpec, rng: np.random.Generator) -> Motion:
    """A wheeled drive: it weaves a little, and rocks on the road only while it moves."""
    speeds = _speeds(drive, rng)
    times = np.arange(len(speeds)) * KNOT_STEP
    driven = cumulative_trapezoid(speeds, times, initial=0)
    chainage = drive.start + (-driven if drive.against else driven)
    grid = np.arange(-2.0, drive.length + 2.0, 0.05) + drive.start - drive.against * drive.length
    stretch = max(1.0, drive.speed / 1.5)  # a fast vehicle is longer and better sprung
    room = max(tunnel.road_half_width - 1.6, 0.0)
    weave = wander(rng, grid, drive.rocking * min(0.25, 0.1 + room), 22.0 * stretch)
    lane = rng.uniform(-0.6, 0.6)
    left = CubicSpline(grid, (lane if drive.lane is None else drive.lane) * room + weave)
    heave, pitch, roll = (
        CubicSpline(grid, wander(rng, grid, drive.rocking * amplitude, 1.8 * stretch))(chainage)
        for amplitude in (0.004, 0.007, 0.007)
    )
    yaw = tunnel.heading(chainage) + np.arctan(left(chainage, 1))
    facing = np.full_like(times, np.pi * drive.against)
    if drive.way_back == "turning":
        share = (times - times[driven > driven.max() - 1e-9].mean()) / TURN
        facing += np.pi * (1 + np.sin(np.pi * share.clip(-0.5, 0.5))) / 2
    slope = np.arctan(tunnel.spec.grade)
    angles = np.stack(
        [yaw + facing, pitch - slope * np.cos(facing), roll - slope * np.sin(facing)], 1
    )
    if drive.swing:
        effort = np.abs(speeds) / drive.speed
        angles += _swings(times, drive.swing, effort, rng)
        heave += 0.03 * effort * np.sin(2 * np.pi * 1.8 * times)
    return Motion(times, tunnel.place(chainage, left(chainage), heave), angles)
