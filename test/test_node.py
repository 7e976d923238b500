"""The real rclpy node, in its own process, over real DDS."""

import importlib.util
import json
import subprocess
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace as Message
from unittest.mock import ANY

import numpy as np
import pytest
import yaml
from helpers import assert_one_line, worst_error
from helpers import play as track

from tunnel_slam.formats.maps import write_map
from tunnel_slam.formats.trajectories import read_trajectory
from tunnel_slam.geometry import from_quaternion, invert, rigid, separation
from tunnel_slam.ros.inbox import CLOUD_DEPTH, Inbox
from tunnel_slam.sensors import Trajectory
from tunnel_slam.simulation.drive import Drive
from tunnel_slam.simulation.motion import DriveSpec
from tunnel_slam.simulation.trial import Trial
from tunnel_slam.simulation.tunnel import coripe_like

ROOT = Path(__file__).parent.parent
ROS_PYTHON = ROOT / ".venv-ros" / "bin" / "python"


def in_ros(*arguments):
    if not ROS_PYTHON.exists():
        pytest.skip("`make test` builds .venv-ros, which this test needs")
    line = [ROOT / "test/ros/isolated.sh", ROS_PYTHON, *arguments]
    return subprocess.run(line, capture_output=True, text=True, timeout=400)


def play(bag, out, *options):
    done = in_ros(ROOT / "test/ros/play_into_node.py", bag, out, *options)
    assert done.returncode == 0, done.stderr
    return json.loads((out / "heard.json").read_text())


def trajectory(entries):
    poses = [rigid(from_quaternion(entry["pose"][3:]), entry["pose"][:3]) for entry in entries]
    return Trajectory(np.array([entry["stamp"] for entry in entries]), np.array(poses))


@pytest.fixture(scope="module")
def live(demo, tmp_path_factory):
    out = tmp_path_factory.mktemp("node")
    return out, play(demo[0] / "bag", out, "--views", "--services")


def test_odometry_and_tf_match_the_offline_run(demo, live):
    heard, offline = live[1], read_trajectory(demo[0] / "odometry.tum")
    odometry = trajectory(heard["odometry"])
    assert odometry.stamps_ns.tolist() == offline.stamps_ns.tolist()
    assert (
        np.max(list(map(separation, odometry.poses, offline.poses)), axis=0) < [0.02, 0.002]
    ).all()
    assert np.allclose(trajectory(heard["odom>base_link"]).poses, odometry.poses)
    in_map = trajectory(heard["map>odom"]).poses @ odometry.poses
    optimised = read_trajectory(demo[0] / "trajectory.tum").positions
    assert np.allclose(
        *(np.linalg.norm(p - p[0], axis=1) for p in (in_map[:, :3, 3], optimised)), atol=0.03
    )
    last = heard["odometry"][-1]
    assert last["frames"] == ["odom", "base_link"]
    speed = np.linalg.norm(odometry.positions[-1] - odometry.positions[-2]) * 10
    assert last["twist"][0] == pytest.approx(speed, abs=0.08)
    assert 0 < last["variances"][0] < 0.05**2


def test_the_node_shows_its_work_and_saves_it(demo, live):
    out, heard = live
    assert min(heard["registered_scan"]) > 10_000
    assert heard["map"][-1] > heard["map"][0]
    assert heard["path"][-1] > 5
    assert heard["diagnostics"][-1]["received_scans"] == str(len(heard["sent_at"]))
    assert heard["diagnostics"][-1]["degenerate"] == "0"
    assert heard["diagnostics"][-1]["cues"] == "geometry, reflectivity, imu, camera, registrar"
    assert heard["diagnostics"][-1]["LiDAR layout"].startswith("128 beams x 1024 columns")
    sigma = heard["odometry"][-1]["variances"][0] ** 0.5
    assert "reflectivity" in heard["status"][-1]
    assert float(heard["status"][-1].split()[-2]) == pytest.approx(sigma, abs=0.002)
    (folder,) = (path for path in out.iterdir() if path.is_dir())
    assert {path.name for path in folder.iterdir()} == {path.name for path in demo[0].iterdir()} - {
        "bag"
    }
    assert json.loads((folder / "summary.json").read_text())["factors"]["registrar"] > 0


def test_the_services_save_the_map_and_end_the_run(live):
    out, heard = live
    (folder,) = (path for path in out.iterdir() if path.is_dir())
    keyframes = json.loads((folder / "summary.json").read_text())["keyframes"]
    assert heard["services"] == [
        ["save", True, str(folder / "map"), ["map", "odometry.partial.tum"], keyframes],
        ["reset", True, str(folder), sorted(path.name for path in folder.iterdir()), keyframes],
        ["save", False, ANY, ANY, keyframes],
    ]


@pytest.mark.slow
def test_in_a_saved_map_it_gives_no_pose_there_until_it_is_sure(tmp_path):
    tunnel = replace(coripe_like(109), length=12.0)
    first = Drive(
        tunnel, DriveSpec(12.0, 4.0, moving_start=True), None, None, lidar_size=(64, 1024)
    )
    mapped = Trial(first, track((reading for _, reading in first.readings()), first.rig))
    write_map(tmp_path / "saved", mapped.result.map)
    before = (tmp_path / "saved" / "map.json").read_bytes()
    spec = DriveSpec(0.3, 0.2, visit=1, start=8.0, against=True)  # too short to find its own way
    drive = Drive(tunnel, spec, None, None, lidar_size=(64, 1024))
    drive.record(tmp_path / "bag")
    options = "--map", tmp_path / "saved", "--views", "--initial-pose", "9.5", "0.5", "2.9"
    heard = play(tmp_path / "bag", tmp_path, *options)
    to_odom, odometry = trajectory(heard["map>odom"]), trajectory(heard["odometry"])
    assert len(odometry.poses) == len(heard["sent_at"]) == len(heard["odom>base_link"])
    assert to_odom.stamps_ns[0] > odometry.stamps_ns[4]
    assert "NOT LOCALISED" in heard["status"][0]
    assert heard["map"][0] > 100_000
    stamps = mapped.result.trajectory.stamps_ns
    map_from_world = mapped.result.trajectory.poses[-9] @ invert(first.truth(stamps).poses[-9])
    true = map_from_world @ drive.truth(odometry.stamps_ns).poses[-1]
    assert separation(to_odom.poses[-1] @ odometry.poses[-1], true)[0] < 0.05
    assert (tmp_path / "saved" / "map.json").read_bytes() == before


def test_rviz_shows_what_the_node_publishes(live):
    displays = yaml.safe_load((ROOT / "rviz/tunnel_slam.rviz").read_text())[
        "Visualization Manager"
    ]["Displays"]
    shown = {display["Topic"]["Value"]: display for display in displays if "Topic" in display}
    assert set(shown) == {
        topic for topic in live[1]["published"] if topic.startswith("/tunnel_slam/")
    }
    for topic, display in shown.items():
        kind, reliability = live[1]["published"][topic]
        assert kind.split("/")[-1] == display["Class"].split("/")[-1]
        assert reliability == display["Topic"]["Reliability Policy"].upper()


@pytest.mark.slow
def test_beside_a_robots_odometry_it_publishes_map_to_odom_alone(tmp_path):
    drive = Drive(coripe_like(108), DriveSpec(6.0, 2.0, moving_start=True), None, None, wheels=True)
    drive.record(tmp_path / "bag")
    # Without our profile, the clouds hold up the small messages for longer than this run lasts.
    options = "--reliable", "--profile", "--lidar-only", "--robot-odometry"
    heard = play(tmp_path / "bag", tmp_path, *options)
    (summary,) = tmp_path.glob("*/summary.json")
    assert json.loads(summary.read_text())["factors"]["wheels"] > 20
    assert len(heard["odometry"]) == len(heard["sent_at"])
    assert len(heard["odom>base_link"]) == 1  # the robot's own
    to_odom = trajectory(heard["map>odom"])
    in_map = to_odom.poses @ trajectory(heard["odom>base_link"]).poses
    assert np.allclose(in_map[-1], trajectory(heard["odometry"]).poses[-1])
    assert worst_error(Trajectory(to_odom.stamps_ns[1:], in_map[1:]), drive) < 0.05


def test_a_misspelt_parameter_is_refused():
    done = in_ros("-m", "tunnel_slam.ros.main", "--ros-args", "-p", "camera.enable:=false")
    assert_one_line(done, "unknown setting 'camera.enable'")


def test_a_backlog_drops_the_oldest_clouds_and_gaps_are_counted():
    inbox, seconds = Inbox(), [*range(CLOUD_DEPTH + 2), CLOUD_DEPTH + 4]
    for second in seconds:
        inbox.put_cloud(Message(header=Message(stamp=Message(sec=second, nanosec=0))))
    inbox.close()
    assert [cloud.message.header.stamp.sec for cloud in inbox] == seconds[3:]
    assert (inbox.dropped, inbox.missing) == (3, 2)


@pytest.mark.parametrize(
    ("name", "own"), [("robot", {"sensor_hostname"}), ("replay", {"bag", "rate"})]
)
def test_the_launch_files_declare_their_arguments(name, own):
    pytest.importorskip("launch_ros", reason="needs a ROS installation with this package built")
    spec = importlib.util.spec_from_file_location(name, ROOT / "launch" / f"{name}.launch.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    declared = {
        argument.name for argument in module.generate_launch_description().get_launch_arguments()
    }
    assert declared == {"config", "map", "out", "rviz", "record"} | own
