"""Stands in for the ROS package of this name, which no wheel provides."""

from scipy.spatial.transform import Rotation


def quaternion_from_matrix(matrix):
    assert matrix.shape == (4, 4)
    return Rotation.from_matrix(matrix[:3, :3]).as_quat()
