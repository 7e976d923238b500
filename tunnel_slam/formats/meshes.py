"""Triangle mesh files."""

import re
from pathlib import Path

import numpy as np

from tunnel_slam.errors import InputError
from tunnel_slam.formats.cloud_limits import HEADER_BYTES, check_ply
from tunnel_slam.formats.clouds import ply_faults_raised
from tunnel_slam.geometry import Array


def is_mesh(path: Path) -> bool:
    """An STL or OBJ file, or a PLY file that has faces."""
    if not path.is_file() or path.suffix.lower() not in (".stl", ".obj", ".ply"):
        return False
    if path.suffix.lower() != ".ply":
        return True
    try:
        with path.open("rb") as file:
            header = file.read(HEADER_BYTES).partition(b"end_header")[0]
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}") from error
    return bool(re.search(rb"\nelement +face +0*[1-9]", header))


def read_mesh(path: Path) -> tuple[Array, Array]:
    """Vertices and triangles."""
    import open3d as o3d

    quiet = o3d.utility.VerbosityContextManager(o3d.utility.VerbosityLevel.Error)
    try:
        if path.suffix.lower() == ".ply":
            check_ply(path)
        with quiet, ply_faults_raised():
            mesh = o3d.io.read_triangle_mesh(str(path))
        if not mesh.has_triangles():  # Open3D's only sign of failure
            raise ValueError("it is damaged or has no faces")
    except (OSError, ValueError, RuntimeError, IndexError) as error:
        raise InputError(f"{path} cannot be read: {' '.join(str(error).split())}") from error
    return np.array(mesh.vertices), np.array(mesh.triangles)
