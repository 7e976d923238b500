"""The compiled fast paths, against plain NumPy or a known answer."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tunnel_slam.geometry import from_vector, invert
from tunnel_slam.graph import smoother
from tunnel_slam.graph.factors import Edge, State
from tunnel_slam.graph.inertial import ImuLog, Readings
from tunnel_slam.graph.motion import MotionModel
from tunnel_slam.pointops import turns
from tunnel_slam.sensors import GRAVITY, SECOND_NS, ImuSample, Rig, Scan
from tunnel_slam.tracking.solver import Alignment
from tunnel_slam.tracking.stencil import stencil_surfels
from tunnel_slam.tracking.surfels import NORMAL, THICKNESS

seeded = settings(max_examples=20, deadline=None, derandomize=True)
seeds = st.integers(0, 2**32 - 1)


@seeded
@given(seeds, st.integers(1, 1440), st.integers(0, 300))
def test_sectors_are_those_of_arctan2(seed, count, size):
    points = np.random.default_rng(seed).normal(size=(size, 2))
    exact = (np.arctan2(points[:, 1], points[:, 0]) / (2 * np.pi) + 0.5) * count
    clear = np.abs(exact - exact.round()) > 3e-6 * count
    assert np.array_equal(turns(points, count)[clear], exact[clear].astype(int))


@seeded
@given(seeds)
def test_readings_are_interpolated_and_held_beyond_their_ends(seed):
    rng = np.random.default_rng(seed)
    times, knots = np.sort(rng.random(rng.integers(2, 20))), np.linspace(-0.2, 1.2, 31)
    values, middles = rng.normal(size=(len(times), 6)), (knots[1:] + knots[:-1]) / 2
    expected = [np.interp(middles, times, column) for column in values.T]
    assert np.allclose(Readings(times, values).over(knots).T, expected)


@seeded
@given(seeds)
def test_an_imu_on_a_lever_is_brought_to_the_lidar(seed):
    rng, log = np.random.default_rng(seed), ImuLog()
    mounting, (rate, spin_up) = from_vector(rng.normal(0, 0.5, 6)), rng.normal(size=(2, 3))
    rotation, lever, force = mounting[:3, :3], mounting[:3, 3], np.array([0, 0, GRAVITY])
    for step in range(11):
        turn = rate + spin_up * step / 100
        felt = force + np.cross(spin_up, lever) + np.cross(turn, np.cross(turn, lever))
        log.add(ImuSample(step * SECOND_NS // 100, felt @ rotation, turn @ rotation))
    values = log.between(0, SECOND_NS // 10, mounting).values
    assert np.allclose(values[:, :3], force)
    assert np.allclose(values[0, 3:], rate)


@pytest.mark.parametrize("steps", [(1, 1), (1, 7), (3, 5)])
def test_surfels_lie_on_a_sphere_despite_misses_and_dust(steps):
    rng, row_angle = np.random.default_rng(0), 0.02
    up, around = np.meshgrid(
        row_angle * np.arange(-20, 21), np.arange(500) * np.pi / 250, indexing="ij"
    )
    rays = np.dstack([np.cos(up) * np.cos(around), np.cos(up) * np.sin(around), np.sin(up)])
    ranges = rng.choice([4.0, np.nan, 0.7], up.shape, p=[0.96, 0.02, 0.02])
    blank = np.zeros(up.shape, np.float32)
    images = (rays * ranges[..., None]).astype(np.float32), blank, blank
    surfels = stencil_surfels(images, row_angle, 0.06, steps)
    surfels = surfels[surfels[:, THICKNESS] < 0.05]  # a mote's own patch is not flat
    assert len(surfels) > 0.85 * up.size / np.prod(steps)
    assert np.allclose(np.linalg.norm(surfels[:, :3], axis=1), 4, atol=0.003)
    assert np.allclose(surfels[:, NORMAL : NORMAL + 3], -surfels[:, :3] / 4, atol=0.02)
    assert not len(stencil_surfels((images[0] * np.nan, blank, blank), row_angle, 0.06, steps))


def test_a_step_of_the_graph_touches_only_recent_scans(monkeypatch):
    """An uneven speed without an IMU relinearises the newest velocities at every scan."""
    touched = []

    class Counting(smoother.gtsam.ISAM2):
        def update(self, *arguments):
            touched.append(super().update(*arguments).getVariablesReeliminated())

    monkeypatch.setattr(smoother.gtsam, "ISAM2", Counting)
    rng, model = np.random.default_rng(1), MotionModel(Rig())
    graph, reference = smoother.Smoother(State(np.eye(4))), 0
    for node in range(1, 300):
        guess = model.predict(0, Scan(SECOND_NS // 10, np.empty((0, 3))), graph)
        pose = graph.newest.pose @ from_vector(
            rng.normal([0, 0, 0, 0.6, 0, 0], [0.01] * 3 + [0.2] * 3)
        )
        measured = invert(graph.pose(reference)) @ pose, 1e-5 * np.eye(6)
        found = Alignment(*measured, 1.0, np.eye(3)[0], {"geometry": 1.0}, False, 1.0)
        motion = model.reconcile(guess, graph.newest, pose, found)
        edges = [Edge("tracking", reference, node, *measured)]
        graph.add_node(guess.corrected(pose, graph.newest), motion, False, None, edges)
        reference = node if rng.random() < 0.5 else reference
    assert not graph.failures
    assert np.mean(touched) < 50
