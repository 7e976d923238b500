from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tunnel_slam import register
from tunnel_slam.geometry import apply, from_vector, invert, rigid, separation, yaw_rotation
from tunnel_slam.registration.tube import Tube
from tunnel_slam.registration.verifier import verify
from tunnel_slam.simulation.lidar import SWEEP, Lidar
from tunnel_slam.simulation.motion import Motion
from tunnel_slam.simulation.robot import Robot
from tunnel_slam.simulation.stations import scan_pairs
from tunnel_slam.simulation.tunnel import Fixtures, Tunnel, coripe_like
from tunnel_slam.tracking.unorganised import NearestSurface, unorganised_frame

BARE = {"laser_stains": 0.0, "fixtures": ()}
BLOCKS = Fixtures(0.1, (0.2, 0.2, 0.2), 2.5, under_pipe=True)
LAMPS = Fixtures(0.5, (1.0, 0.3, 0.2), 5.0)


def scans_at(spec, chainages, companion=None, speed=1.0, turn_rate=0.0):
    """Scans of one robot that keeps its lane and heading, so that what it carries agrees."""
    rng, tunnel = np.random.default_rng(spec.seed), Tunnel(spec, max(chainages) + 1, margin=30.0)
    robot, lidar, times = Robot(rng, companion), Lidar(rng), np.array([0, SWEEP])
    carried = robot.carried(robot.base_from_lidar, lidar.beams)
    for index, chainage in enumerate(chainages):
        angles = np.outer(times, [turn_rate * (-1) ** index, 0, 0])
        path = tunnel.place(chainage + speed * times, np.zeros(2), np.zeros(2))
        poses = Motion(times, path, angles).poses(lidar.column_times) @ robot.base_from_lidar
        yield lidar.sweep(tunnel.world, poses, rng, carried).cloud(), poses[len(poses) // 2]


@pytest.mark.parametrize(
    "change",
    [{}, {"fixtures": (BLOCKS, LAMPS)}, {"joint_spacing": 3.0}, {"rib_spacing": 1.5}],
    ids=["bare", "periodic fixtures", "periodic joints", "ribs"],
)
def test_a_tunnel_that_repeats_itself_is_ambiguous(change):
    spec = replace(coripe_like(117), **BARE | change)
    (target, _), *others = scans_at(spec, [0.0, 1.6, 3.0], "person")
    for source, _ in others:
        found = register(source, target)
        assert found.reason.startswith("ambiguous")
        assert np.linalg.eigvalsh(found.covariance[3:, 3:])[-1] > 100


def test_bulky_repeats_are_ambiguous_though_they_hold_the_axis():
    rows = tuple(Fixtures(around, (0.25, 0.9, 0.9), 1.5) for around in np.linspace(0.03, 0.6, 10))
    spec = replace(coripe_like(118), **BARE | {"fixtures": rows}, width=5.5, height=4.5)
    (target, here), (source, there) = scans_at(spec, [0.0, 1.7])
    assert register(source, target).reason.startswith("ambiguous")
    frames = [unorganised_frame(cloud[:, :3], None) for cloud in (source, target)]
    scans = [SimpleNamespace(frame=f, surface=NearestSurface(f.surfels)) for f in frames]
    one_period_short = invert(here) @ rigid(None, (-1.5, 0, 0)) @ there
    assert verify(*scans, [one_period_short]).reason.startswith("ambiguous")


def test_scans_of_different_places_are_not_accepted():
    (target, _), *others = scans_at(coripe_like(119), [0.0, 60.0, 73.0])
    assert not any(register(source, target).accepted for source, _ in others)


def test_a_parked_robot_is_accepted_where_there_are_stains():
    (target, _), (source, _) = scans_at(coripe_like(120), [0.0, 0.0], speed=0.0)
    found = register(source, target)
    assert found.accepted
    assert separation(found.transform, np.eye(4))[0] < 0.01


@pytest.mark.parametrize(
    "change",
    [
        {"fixtures": (BLOCKS, LAMPS), "joint_spacing": 3.0},
        {"curvature": 1 / 60, "section": "box"},
        BARE | {"section": "rock", "relief": 0.12},
    ],
    ids=["stains among repeats", "bend", "rough rock"],
)
def test_a_pattern_that_does_not_repeat_is_accepted(change):
    source, target, truth = scan_pairs(replace(coripe_like(121), **change), 4)[0]
    found = register(source, target)
    assert found.accepted
    assert separation(found.transform, truth)[0] < 0.04


def test_the_pose_is_that_of_mid_sweep_wherever_the_sweep_starts():
    (target, here), (source, there) = scans_at(coripe_like(122), [0, 2], speed=3.0, turn_rate=0.4)
    turn = rigid(yaw_rotation(2.0))
    source[:, :3] = apply(turn, source[:, :3])
    found = register(source, target)
    distance, angle = separation(found.transform @ turn, invert(here) @ there)
    assert found.accepted
    assert distance < 0.02
    assert np.degrees(angle) < 0.15


def test_an_empty_room_that_fits_turned_round_is_ambiguous():
    rays = np.random.default_rng(0).normal(size=(2, 40_000, 3))
    source, target = rays / np.abs(rays / [3.5, 3, 1.5]).max(2, keepdims=True)
    assert register(source, target).reason == "ambiguous: another pose fits as well"


@pytest.mark.parametrize("radius", [0.002, 0.05, 3.0, 3000.0])
def test_a_round_pipe_of_any_size_is_not_accepted(radius):
    along, angle = np.random.default_rng(0).uniform(-10, 10, (2, 2, 8000))
    source, target = radius * np.stack([along, np.cos(angle), np.sin(angle)], -1)
    assert not register(source, target).accepted


@given(st.floats(1e-6, 0.03), st.floats(-10, 10), st.floats(-3, 3))
def test_a_slide_changes_only_the_distance_along_the_tube(curvature, distance, turn):
    tube = Tube(from_vector(np.array([turn, 1, 0.5, 0, 0, 0])), curvature)
    points = np.random.default_rng(0).uniform(-6, 6, (20, 3))
    change = tube.straightened(apply(tube.slide(distance), points)) - tube.straightened(points)
    assert np.allclose(change, [distance, 0, 0], atol=1e-6)
