import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import cKDTree
from scipy.spatial.transform import Rotation

from tunnel_slam import geometry
from tunnel_slam.pointops import Neighbours, Planes, voxel_means
from tunnel_slam.results import chainage
from tunnel_slam.sensors import Scan
from tunnel_slam.tracking.deskew import SweepMotion, deskew

vectors = st.lists(st.floats(-4, 4), min_size=6, max_size=6).map(np.array)
generators = st.integers(0, 2**32).map(np.random.default_rng)


@given(vectors)
def test_rotations_agree_with_scipy(vector):
    expected = Rotation.from_rotvec(vector[:3])
    rotation = geometry.rotation_exp(vector[:3])
    assert np.allclose(rotation, expected.as_matrix())
    assert abs(geometry.to_quaternion(rotation) @ expected.as_quat()) == pytest.approx(1)
    assert np.allclose(geometry.from_quaternion(expected.as_quat()), rotation)
    assert np.allclose(geometry.rotation_exp(geometry.rotation_log(rotation)), rotation)


@given(vectors, vectors)
def test_the_adjoint_carries_small_motions(vector, small):
    pose, small = geometry.from_vector(vector), 1e-6 * small
    moved = pose @ geometry.from_vector(small) @ geometry.invert(pose)
    assert np.allclose(geometry.to_vector(moved), geometry.adjoint(pose) @ small, atol=1e-9)


@given(vectors, generators)
def test_procrustes_recovers_a_motion_in_survey_coordinates(vector, rng):
    pose = geometry.from_vector(vector + np.array([0, 0, 0, 5e5, 4e6, 300]))
    points = rng.normal(0, [20, 2, 0], (30, 3))  # a plane, where a mirror fits as well
    assert np.allclose(geometry.procrustes(points, geometry.apply(pose, points)), pose, atol=1e-6)


@given(generators, st.integers(0, 300))
def test_voxel_means_agree_with_numpy(rng, count):
    cloud = rng.uniform(-3, 3, (count, 4)).astype(np.float32)
    cells = np.unique(np.floor(cloud[:, :3]), axis=0, return_inverse=True)[1].ravel()
    expected = [cloud[cells == cell].mean(0) for cell in dict.fromkeys(cells)]
    assert np.allclose(voxel_means(cloud, 1.0), np.reshape(expected, (-1, 4)), atol=1e-5)


@given(generators)
def test_neighbours_and_planes_agree_with_scipy(rng):
    points = (rng.normal(0, [1, 0.5, 0.05], (60, 3)) @ Rotation.random(rng=rng).as_matrix()).astype(
        "f4"
    )
    around = Neighbours(points).query(points, 12, 5.0)
    assert (around == cKDTree(points).query(points, 12, distance_upper_bound=5.0)[1]).all()
    spreads, directions = np.linalg.eigh(np.cov(points[around[0]].T, bias=True))
    planes = Planes.of_neighbours(points, around)
    assert abs(planes.normals[0] @ directions[:, 0]) == pytest.approx(1, abs=1e-4)
    assert planes.thickness[0] == pytest.approx(np.sqrt(spreads[0]), rel=1e-3)


@given(vectors, generators)
def test_deskewing_undoes_the_motion(twist, rng):
    world, times = rng.uniform(2, 9, (50, 3)), np.linspace(0, 0.1, 50)
    poses = [geometry.from_vector(twist * (time - 0.05)) for time in times]
    seen = [
        geometry.apply(geometry.invert(pose), point)
        for pose, point in zip(poses, world, strict=True)
    ]
    moved = deskew(Scan(0, np.array(seen), None, times), SweepMotion.steady(twist), (0.5, 100))
    assert np.allclose(moved, world, atol=0.006)


def test_chainage_counts_down_in_reverse_and_ignores_jitter():
    along = np.concatenate([np.linspace(0, 10, 101), np.full(2000, 10.0), np.linspace(10, 4, 61)])
    positions = along[:, None] * [0.6, 0.8, 0] + np.random.default_rng(0).normal(
        0, 0.001, (len(along), 3)
    )
    assert np.allclose(chainage(positions), along, atol=0.02)
