"""Wheel odometry, from the bag to the graph."""

import json
from dataclasses import replace
from types import SimpleNamespace as Message

import numpy as np
import pytest
from helpers import play, worst_error

from tunnel_slam import Settings, WheelSample, run_recording
from tunnel_slam.formats.bag_writer import BagWriter
from tunnel_slam.formats.bags import Bag
from tunnel_slam.formats.messages import WheelDecoder
from tunnel_slam.formats.trajectories import read_trajectory
from tunnel_slam.inputs.topics import input_topics
from tunnel_slam.sensors import Scan
from tunnel_slam.simulation.drive import START_NS
from tunnel_slam.simulation.motion import DriveSpec
from tunnel_slam.simulation.scenarios import BARE, LASER_ONLY, Scenario

NO_REGISTRAR = {"registrar.enabled": False}


@pytest.fixture(scope="module")
def stained():
    drive = Scenario(DriveSpec(8.0, 2.0, moving_start=True), LASER_ONLY).drive(231, None, True)
    return drive, [reading for _, reading in drive.readings()]


def with_wheels(readings, speed):
    return [replace(r, speed=speed(r)) if isinstance(r, WheelSample) else r for r in readings]


def test_the_scale_is_learnt(stained):
    drive, readings = stained
    scales = [
        play(with_wheels(readings, lambda r, k=k: k * r.speed), drive.rig, **NO_REGISTRAR).summary[
            "calibration"
        ]["wheel_scale"]
        for k in (1.0, 1.08)
    ]
    assert scales[0] / scales[1] == pytest.approx(1.08, abs=0.005)


@pytest.mark.parametrize(
    ("speed", "warned"),
    [
        (lambda r: 0.0, True),
        (lambda r: -r.speed, True),
        (lambda r: r.speed * (1 + 0.5 * (2e9 < r.stamp_ns - START_NS < 3e9)), False),
    ],
    ids=["dead", "reversed", "slipping"],
)
def test_wrong_wheels_do_not_pull(stained, speed, warned):
    drive, readings = stained
    result = play(with_wheels(readings, speed), drive.rig, **NO_REGISTRAR)
    assert worst_error(result.trajectory, drive) < 0.015
    assert any("wheel odometry was left out" in w for w in result.summary["warnings"]) == warned


def test_wheels_in_a_bag_hold_a_bare_tube(tmp_path):
    drive = Scenario(DriveSpec(4.0, 2.0), BARE).drive(232, None, wheels=True)
    drive.record(tmp_path / "bag")
    run = run_recording(tmp_path / "bag", tmp_path / "out", Settings.of(NO_REGISTRAR))
    summary = json.loads((tmp_path / "out" / "summary.json").read_text())
    assert summary["factors"]["wheels"] == summary["scans"] - 1
    assert (run.columns["wheels"][1:] == 1).all()
    error = worst_error(read_trajectory(tmp_path / "out" / "trajectory.tum"), drive)
    assert error < min(3 * run.columns["sigma_along"][-1], 0.1)


@pytest.mark.parametrize(
    ("topics", "asked", "chosen", "warned"),
    [
        (["/odom"], "", "/odom", False),
        (["/ground_truth/odom", "/gt/odom", "/tunnel_slam/odometry"], "", "", False),
        (["/odom", "/husky/wheel_odom", "/odometry/filtered"], "", "/husky/wheel_odom", False),
        (["/left/odom", "/right/odom"], "", "", True),
        (["/odom", "/odometry/filtered"], "odometry/filtered", "/odometry/filtered", False),
    ],
)
def test_only_dead_reckoning_is_taken_unasked(tmp_path, topics, asked, chosen, warned):
    with BagWriter.create(tmp_path / "bag") as writer:
        writer.scan(1, Scan(1, np.ones((5, 3))))
        for topic in topics:
            writer.wheels(1, WheelSample(1, 0.0), topic)
    warnings = []
    with Bag.open(tmp_path / "bag") as bag:
        found = input_topics(bag, Settings.of({"topics.wheels": asked}), warnings.append)
    assert (found.wheels, bool(warnings)) == (chosen, warned)


def test_odometry_without_a_twist_gives_its_speed_by_its_poses():
    def backing_north(second):
        heading = Message(x=0.0, y=0.0, z=-(0.5**0.5), w=0.5**0.5)
        return Message(
            pose=Message(
                pose=Message(position=Message(x=5.0, y=2.0 * second, z=0.0), orientation=heading)
            ),
            twist=Message(twist=Message(linear=Message(x=0.0))),
        )

    *_, last = map(WheelDecoder(), map(backing_north, (1, 2, 4)), (10**9, 2 * 10**9, 4 * 10**9))
    assert (last.stamp_ns, last.speed) == (3 * 10**9, pytest.approx(-2.0))


def test_dead_wheels_are_no_proof_of_standing():
    drive = Scenario(DriveSpec(3.0, 2.0, moving_start=True), BARE).drive(233, None, wheels=True)
    readings = with_wheels((reading for _, reading in drive.readings()), lambda _: 0.0)
    assert all(e.degenerate for e in play(readings, drive.rig, **NO_REGISTRAR).estimates[1:])
