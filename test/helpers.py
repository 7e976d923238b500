import numpy as np
from scipy.spatial.transform import Rotation

from tunnel_slam import Settings, Slam
from tunnel_slam.geometry import invert, rigid, separation
from tunnel_slam.simulation import trial


def play(readings, rig, **settings):
    return trial.play(readings, [Slam(Settings.of(settings), rig)])[0]


def errors(trajectory, drive):
    """Position errors in the first pose's frame, where x is along the tunnel. Nothing is fitted."""
    poses, truth = trajectory.poses, drive.truth(trajectory.stamps_ns).poses
    return (invert(poses[0]) @ poses - invert(truth[0]) @ truth)[:, :3, 3]


def worst_error(trajectory, drive):
    return np.linalg.norm(errors(trajectory, drive), axis=1).max()


def assert_one_line(done, *words):
    assert done.returncode == 1
    assert len(done.stderr.strip().splitlines()) == 1, done.stderr
    for word in words:
        assert word in done.stderr


def any_pose(seed, reach):
    rng = np.random.default_rng(seed)
    return rigid(Rotation.from_quat(rng.normal(size=4)).as_matrix(), rng.uniform(-reach, reach, 3))


def close(found, truth, metres, degrees):
    distance, angle = separation(found, truth)
    return distance < metres and np.degrees(angle) < degrees
