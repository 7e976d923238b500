"""The time of every other feature, as a whole command and, for `register`, as a Python call."""

import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import open3d as o3d
from common import FIRST_SEED, command, measured, print_header, print_row

from tunnel_slam import register
from tunnel_slam.registration.methods import METHODS
from tunnel_slam.simulation.scenes import scene_scans
from tunnel_slam.simulation.stations import scan_pairs
from tunnel_slam.simulation.tunnel import coripe_like

VOXEL = 0.2  # metres; Open3D's other lengths and limits are those of its tutorial


def by_open3d(*clouds):
    tools, near, described = o3d.pipelines.registration, o3d.geometry.KDTreeSearchParamHybrid, []
    for points in clouds:
        cloud = o3d.geometry.PointCloud(o3d.utility.Vector3dVector(points[:, :3].astype(float)))
        cloud = cloud.voxel_down_sample(VOXEL)
        cloud.estimate_normals(near(2 * VOXEL, 30))
        described.append((cloud, tools.compute_fpfh_feature(cloud, near(5 * VOXEL, 100))))
    (source, first), (target, second) = described
    checks = [
        tools.CorrespondenceCheckerBasedOnEdgeLength(0.9),
        tools.CorrespondenceCheckerBasedOnDistance(1.5 * VOXEL),
    ]
    limits = tools.RANSACConvergenceCriteria(100_000, 0.999)
    tools.registration_ransac_based_on_feature_matching(
        source, target, first, second, True, 1.5 * VOXEL, checkers=checks, criteria=limits
    )


def call_seconds(function, *arguments):
    """Of the second call, since the first loads kernels and weights."""
    for _ in range(2):
        began = time.perf_counter()
        function(*arguments)
    return time.perf_counter() - began


def first_pose_seconds(folder):
    began, line = time.perf_counter(), command("run", "bag", "--out", "first")
    with subprocess.Popen(line, cwd=folder, stdout=subprocess.DEVNULL) as run:
        while run.poll() is None and not (folder / "first/odometry.partial.tum").exists():
            time.sleep(0.01)
        return time.perf_counter() - began


def main():
    hall = [cloud for cloud, _ in scene_scans("hall", FIRST_SEED)]
    print_header("Python call", "s")
    pairs = [scan_pairs(coripe_like(FIRST_SEED + k), 5)[0][:2] for k in range(5)]
    seconds = np.array([[call_seconds(f, *pair) for f in (by_open3d, register)] for pair in pairs])
    for name, column in zip(
        ("Open3D's FPFH and RANSAC", "`register`, auto"), seconds.T, strict=True
    ):
        print_row(f"{name}, five tunnels", ", ".join(f"{value:.2f}" for value in column))
    for method in METHODS:
        print_row(f"`register`, {method}, hall", f"{call_seconds(register, *hall[:2], method):.2f}")
    lines = [
        "--help",
        "simulate --out bag --length 12",
        "doctor bag",
        "run bag --out run",
        "run bag --out again --map run",
        "eval run/trajectory.tum bag --report scored.html",
        "register tunnel/0.npy tunnel/1.npy",
        "register hall/0.npy hall/1.npy",
        "align hall --out aligned",
        "train --worlds 2 --steps 20 --out model.safetensors",
    ]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for kind, clouds in (("tunnel", pairs[0]), ("hall", hall)):
            (folder / kind).mkdir()
            for number, cloud in enumerate(clouds):
                np.save(folder / kind / f"{number}.npy", cloud)
        print_header("command", "s", "GB")
        for line in lines:
            seconds, gigabytes = measured(command(*line.split()), folder)
            print_row(f"`{line}`", f"{seconds:.2f}", f"{gigabytes:.2f}")
        print_row("`run`, until its first pose", f"{first_pose_seconds(folder):.2f}", "")


if __name__ == "__main__":
    main()
