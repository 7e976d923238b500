"""Public recordings; docs/benchmarks.md credits them."""

import csv
import json

import cv2
import numpy as np
import open3d as o3d
import pytest
from helpers import play

from tunnel_slam import Camera, Image, Rig, Scan, Slam, run_recording
from tunnel_slam.evaluation.score import score
from tunnel_slam.formats.bag_writer import BagWriter
from tunnel_slam.formats.bags import Bag
from tunnel_slam.formats.clouds import read_cloud
from tunnel_slam.formats.messages import decode_cloud
from tunnel_slam.formats.stations import PrismTrack
from tunnel_slam.formats.trajectories import read_trajectory
from tunnel_slam.geometry import invert, rigid, separation


def ouster_scans(capture):
    with Bag.open(capture) as bag:
        return [decode_cloud(cloud) for *_, cloud in bag.messages(["/ouster/points"])]


def open3d_step(earlier, later):
    target, source = (
        o3d.geometry.PointCloud(
            o3d.utility.Vector3dVector(s.points[np.isfinite(s.points[..., 0])])
        ).voxel_down_sample(0.1)
        for s in (earlier, later)
    )
    target.estimate_normals(o3d.geometry.KDTreeSearchParamHybrid(0.5, 30))
    icp, step = o3d.pipelines.registration, np.eye(4)
    for reach in (1.0, 0.2):
        step = icp.registration_icp(
            source, target, reach, step, icp.TransformationEstimationPointToPlane()
        ).transformation
    return step


def test_real_os1_frames_take_the_projective_path_and_agree_with_icp(data):
    scans = ouster_scans(data / "ouster" / "OS-1-128_v2.3.0_1024x10_lb_n3.pcap")
    assert len(scans) == 3
    slam = Slam()
    for scan in scans:
        assert slam.add_scan(scan).tracking == "tracked"
        assert slam.sweep.frame.beams == 128
    poses = slam.finish().trajectory.poses
    for k in (0, 1):
        expected = open3d_step(scans[k], scans[k + 1])
        assert np.linalg.norm(expected[:3, 3]) > 0.1
        assert separation(invert(poses[k]) @ poses[k + 1], expected)[0] <= 0.03


def test_a_real_os0_frame_stands_still_against_itself(data):
    (scan,) = ouster_scans(data / "ouster" / "OS-0-128-U1_v2.3.0_1024x10.pcap")
    again = Scan(scan.stamp_ns + 10**8, scan.points, scan.reflectivity, scan.times)
    result = play([scan, again], Rig())
    assert not result.estimates[1].degenerate
    assert separation(*result.trajectory.poses)[0] < 0.002


def test_kitti_camera_and_lidar_agree_at_every_step(data, tmp_path):
    folder = data / "kitti-raw"
    lines = "".join(
        (folder / f"calib_{pair}.txt").read_text() for pair in ("velo_to_cam", "cam_to_cam")
    ).splitlines()
    entries = dict(line.split(": ", 1) for line in lines)
    turn, shift, rectify, projection = (
        np.array(entries[key].split(), float) for key in ("R", "T", "R_rect_00", "P_rect_02")
    )
    matrix, baseline = projection.reshape(3, 4)[:, :3], projection.reshape(3, 4)[:, 3]
    camera_from_lidar = rigid(rectify.reshape(3, 3), np.linalg.solve(matrix, baseline)) @ rigid(
        turn.reshape(3, 3), shift
    )
    with BagWriter.create(tmp_path / "bag") as bag:
        bag.static_transforms(0, [("os_lidar", "camera_optical", invert(camera_from_lidar))])
        for k in range(5):
            stamp_ns, cloud = (
                (10 + k) * 10**8,
                read_cloud(folder / f"velodyne_points/data/{k:010}.bin"),
            )
            pixels = cv2.imread(str(folder / f"image_02/data/{k:010}.png"), cv2.IMREAD_GRAYSCALE)
            bag.image(stamp_ns, Image(stamp_ns, pixels), Camera(matrix))
            bag.scan(stamp_ns, Scan(stamp_ns, cloud[:, :3], cloud[:, 3]))
    run = run_recording(tmp_path / "bag", tmp_path / "out")
    rows = list(csv.DictReader((tmp_path / "out" / "poses.csv").read_text().splitlines()))
    assert run.summary["factors"]["camera"] == 4
    assert max(float(row["camera_gap"]) for row in rows[1:]) <= 0.05


@pytest.mark.slow
def test_nclt_is_tracked_across_its_jump_and_its_loop_is_closed(data, command, tmp_path):
    assert command("run", data / "nclt" / "scans", "--out", tmp_path).returncode == 0
    trajectory = read_trajectory(tmp_path / "trajectory.tum")
    truth = np.loadtxt(data / "nclt" / "poses.txt").reshape(-1, 3, 4)[:, :, 3]
    assert len(trajectory.poses) == len(truth)
    assert json.loads((tmp_path / "summary.json").read_text())["factors"]["loop"] >= 3
    assert (
        score(trajectory, PrismTrack(trajectory.stamps_ns, truth), offset=0.0).figures["ate_rmse"]
        <= 0.9
    )
