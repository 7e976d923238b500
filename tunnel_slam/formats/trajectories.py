"""Trajectories and position tracks as text: `time x y z`, then `qx qy qz qw` if known (TUM)."""

from decimal import Decimal
from pathlib import Path

import numpy as np

from tunnel_slam.errors import InputError
from tunnel_slam.formats.atomic import write_text
from tunnel_slam.formats.columns import find_columns
from tunnel_slam.formats.text import Table, read_table
from tunnel_slam.formats.times import NO_TIME, read_times
from tunnel_slam.geometry import Array, orthonormal, to_quaternion
from tunnel_slam.sensors import Trajectory

CONTROLLED = "# Fitted to a survey by --control. That survey cannot check these poses.\n"


def seconds_text(stamp_ns: int) -> str:
    return f"{Decimal(int(stamp_ns)).scaleb(-9):.9f}"


def tum_cells(stamp_ns: int, pose: Array) -> list[str]:
    position = [f"{value:.6f}" for value in pose[:3, 3]]
    return [seconds_text(stamp_ns), *position, *(f"{value:.9f}" for value in to_quaternion(pose))]


def tum_line(stamp_ns: int, pose: Array) -> str:
    return " ".join(tum_cells(stamp_ns, pose)) + "\n"


def write_trajectory(path: Path, trajectory: Trajectory, controlled: bool = False) -> None:
    lines = map(tum_line, trajectory.stamps_ns, trajectory.poses)
    write_text(path, CONTROLLED * controlled + "".join(lines))


def is_controlled(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(CONTROLLED)).strip() == CONTROLLED.strip().encode()


def _trajectory_of(table: Table) -> Trajectory:
    from scipy.spatial.transform import Rotation

    path, columns = table.path, find_columns(table)[0]
    if not columns.time or columns.polar:
        raise InputError(f"{path} is no trajectory; expected 'time x y z qx qy qz qw'")
    stamps = read_times(table, columns.time, columns.time_unit)[0].stamps_ns
    values = table.values(columns.place + columns.quaternion)
    kept = np.flatnonzero(np.isfinite(values).all(1) & (stamps != NO_TIME))
    if not len(kept):
        raise InputError(f"{path} has no row of finite numbers")
    if np.abs(values[kept]).max() > 1e9:
        raise InputError(f"{path} holds a value too large for a position")
    stamps, first = np.unique(stamps[kept], return_index=True)
    rows, poses = kept[first], np.tile(np.eye(4), (len(first), 1, 1))
    poses[:, :3, 3] = values[rows, :3] * [columns.metres(index) for index in columns.place]
    if columns.quaternion:
        odd = rows[np.abs(np.linalg.norm(values[rows, 3:], axis=1) - 1) > 0.05]
        if len(odd):
            raise InputError(
                f"{path}, line {table.lines[odd[0]]}: qx qy qz qw is not a unit quaternion"
            )
        poses[:, :3, :3] = Rotation.from_quat(values[rows, 3:]).as_matrix()
    return Trajectory(stamps, poses)


def read_trajectory(path: Path) -> Trajectory:
    """In order of time. Rows with NaN are left out."""
    return _trajectory_of(read_table(path))


def read_poses(path: Path) -> Array:
    """N x 4 x 4, from KITTI rows (a 3 x 4 or 4 x 4 matrix each) or from a TUM trajectory."""
    table = read_table(path)
    width = table.width
    if width == 8:
        return _trajectory_of(table).poses
    if width not in (12, 16):
        raise InputError(f"{path} has {width} columns; expected 12 (KITTI) or 8 (TUM)")
    poses = []
    for line, matrix in zip(table.lines, table.values(range(12)).reshape(-1, 3, 4), strict=True):
        rotation = matrix[:, :3]
        rotates = np.allclose(rotation @ rotation.T, np.eye(3), atol=0.02)
        if not (np.isfinite(matrix).all() and rotates and np.linalg.det(rotation) > 0):
            raise InputError(f"{path}, line {line}: not a rotation and a translation")
        poses.append(orthonormal(matrix))
    return np.array(poses)
