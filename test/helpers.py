import numpy as np

from tunnel_slam import Settings, Slam
from tunnel_slam.geometry import invert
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
