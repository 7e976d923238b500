"""Trajectories and position tracks as text: `time x y z`, then `qx qy qz qw` if known (TUM)."""

import re
from decimal import Decimal
from pathlib import Path

import numpy as np

from tunnel_slam.errors import InputError
from tunnel_slam.formats.atomic import write_text
from tunnel_slam.formats.text import Table, read_table
from tunnel_slam.geometry import Array, from_quaternion, orthonormal, rigid, to_quaternion
from tunnel_slam.sensors import SECOND_NS, Trajectory

COLUMNS = (
    r"t|time.*|stamp.*",
    r"t?x|e|east(ing)?",
    r"t?y|n|north(ing)?",
    r"t?z|h|height|elevation",
    *(f"q_?{axis}" for axis in "xyzw"),
)


def seconds_text(stamp_ns: int) -> str:
    return f"{Decimal(int(stamp_ns)).scaleb(-9):.9f}"


def tum_cells(stamp_ns: int, pose: Array) -> list[str]:
    position = [f"{value:.6f}" for value in pose[:3, 3]]
    return [seconds_text(stamp_ns), *position, *(f"{value:.9f}" for value in to_quaternion(pose))]


def tum_line(stamp_ns: int, pose: Array) -> str:
    return " ".join(tum_cells(stamp_ns, pose)) + "\n"


def write_trajectory(path: Path, trajectory: Trajectory) -> None:
    write_text(path, "".join(map(tum_line, trajectory.stamps_ns, trajectory.poses)))


def _columns(path: Path, table: Table) -> list[int]:
    """By name where the header names them all; otherwise in TUM order."""
    width = table.width
    names = [re.sub(r"\s*[(\[].*|[ _](m|s)$", "", name) for name in table.header]
    found = [[i for i, name in enumerate(names) if re.fullmatch(form, name)] for form in COLUMNS]
    for count in (8, 4):
        if len(names) == width and all(len(indices) == 1 for indices in found[:count]):
            return [indices[0] for indices in found[:count]]
    if width not in (4, 8):
        raise InputError(
            f"{path} has {width} columns; expected 'time x y z' or 'time x y z qx qy qz qw'"
        )
    return list(range(width))


def read_trajectory(path: Path, positions_only: bool = False) -> Trajectory:
    """In order of time. Rows with NaN, as stations log for lost lock, are left out."""
    table = read_table(path)
    columns = _columns(path, table)[: 4 if positions_only else 8]
    cells = table.numbers(columns)
    values = np.array(cells, float)
    kept = np.flatnonzero(np.isfinite(values).all(1))
    if not len(kept):
        raise InputError(f"{path} has no row of finite numbers")
    latest = np.abs(values[kept, 0]).max()
    # Seconds, unless that would be past the year 2262: then a finer unit of the Unix epoch.
    unit = next(
        (unit for unit in (SECOND_NS, 10**6, 10**3, 1) if latest * unit < 2**63 * 0.999), None
    )
    if unit is None or np.abs(values[kept, 1:]).max() > 1e9:
        raise InputError(f"{path} holds a value too large for a time or a position")
    stamps = np.array([round(Decimal(cells[row][0]) * unit) for row in kept], np.int64)
    stamps, first = np.unique(stamps, return_index=True)
    poses = []
    for row in kept[first]:
        quaternion = values[row, 4:] if len(columns) == 8 else np.array([0.0, 0.0, 0.0, 1.0])
        if abs(np.linalg.norm(quaternion) - 1) > 0.05:
            raise InputError(
                f"{path}, line {table.lines[row]}: qx qy qz qw is not a unit quaternion"
            )
        poses.append(rigid(from_quaternion(quaternion), values[row, 1:4]))
    return Trajectory(stamps, np.array(poses))


def read_poses(path: Path) -> Array:
    """N x 4 x 4, from KITTI rows (a 3 x 4 or 4 x 4 matrix each) or from a TUM trajectory."""
    table = read_table(path)
    width = table.width
    if width == len(COLUMNS):
        return read_trajectory(path).poses
    if width not in (12, 16):
        raise InputError(f"{path} has {width} columns; expected 12 (KITTI) or 8 (TUM)")
    poses = []
    for line, cells in zip(table.lines, table.numbers(range(12)), strict=True):
        matrix = np.array(cells, float).reshape(3, 4)
        rotation = matrix[:, :3]
        rotates = np.allclose(rotation @ rotation.T, np.eye(3), atol=0.02)
        if not (np.isfinite(matrix).all() and rotates and np.linalg.det(rotation) > 0):
            raise InputError(f"{path}, line {line}: not a rotation and a translation")
        poses.append(orthonormal(matrix))
    return np.array(poses)
