"""Points on a mesh. A solid's inner faces, which no scan shows, are left out."""

import numpy as np
import open3d as o3d

from tunnel_slam.errors import InputError
from tunnel_slam.geometry import Array
from tunnel_slam.pointops import as_float32

SAMPLES = 150_000
RAYS = 5  # from each side of a point
CLEARANCE = 1e-4  # of the mesh's size
LEAST_SKIN, MOST_SHEET = 0.3, 0.1  # shares of a solid's points that are open on one side; on both


def _corners(vertices: Array, triangles: Array) -> Array:
    if vertices.ndim != 2 or vertices.shape[1] != 3 or vertices.dtype.kind not in "fiu":
        raise InputError(f"a mesh's vertices must be N x 3 numbers, not {vertices.shape}")
    if triangles.ndim != 2 or triangles.shape[1] != 3 or triangles.dtype.kind not in "iu":
        raise InputError(f"a mesh's triangles must be N x 3 integers, not {triangles.shape}")
    if ((triangles < 0) | (triangles >= len(vertices))).any():
        raise InputError("a mesh's triangle names a vertex that it does not have")
    corners = vertices[triangles].astype(float)
    return corners[np.isfinite(corners).all((1, 2))]


def _open_sides(corners: Array, points: Array, normals: Array) -> Array:
    """2 x N: whether a ray escapes from the front of each point, and from its back."""
    rng, scene = np.random.default_rng(1), o3d.t.geometry.RaycastingScene(nthreads=1)
    middle, size = points.mean(0), np.ptp(points, axis=0).max()
    indices = np.arange(3 * len(corners), dtype=np.uint32).reshape(-1, 3)
    scene.add_triangles(as_float32((corners.reshape(-1, 3) - middle) / size), indices)
    escapes = np.zeros((2, len(points)), bool)
    for escaped, side in zip(escapes, (normals, -normals), strict=True):
        for _ in range(RAYS):
            rows = np.flatnonzero(~escaped)
            ways = rng.normal(size=(len(rows), 3))
            ways *= np.sign(np.einsum("ij,ij->i", ways, side[rows]))[:, None]
            starts = (points[rows] - middle) / size + CLEARANCE * side[rows]
            rays = o3d.core.Tensor.from_numpy(as_float32(np.hstack([starts, ways])))
            escaped[rows] = ~scene.test_occlusions(rays, nthreads=1).numpy()
    return escapes


def skin_of(vertices: Array, triangles: Array) -> tuple[Array, Array | None]:
    """The points and, for a solid, their outward normals. The triangles' winding is not used."""
    rng, corners = np.random.default_rng(0), _corners(vertices, triangles)
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    areas = np.linalg.norm(normals, axis=1)
    if not 0 < areas.sum() < np.inf:
        raise InputError("the mesh has no surface")
    chosen = rng.choice(len(areas), SAMPLES, p=areas / areas.sum())
    points = np.einsum("ij,ijk->ik", rng.dirichlet(np.ones(3), SAMPLES), corners[chosen])
    normals = normals[chosen] / areas[chosen, None]
    front, back = _open_sides(corners, points, normals)
    skin = front != back
    if skin.mean() < LEAST_SKIN or (front & back).mean() > MOST_SHEET:
        return points, None
    return points[skin], (normals * np.where(front, 1, -1)[:, None])[skin]
