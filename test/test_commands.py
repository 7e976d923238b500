import csv
import json
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import open3d as o3d
import pytest
from helpers import assert_one_line, worst_error

from tunnel_slam import Scan
from tunnel_slam.evaluation.report import Run, render_report
from tunnel_slam.evaluation.score import score
from tunnel_slam.formats.bag_writer import BagWriter
from tunnel_slam.formats.clouds import read_cloud
from tunnel_slam.formats.maps import read_map
from tunnel_slam.formats.stations import PrismTrack
from tunnel_slam.formats.trajectories import read_trajectory
from tunnel_slam.run_folder import JOURNAL, read_run
from tunnel_slam.settings import load_settings
from tunnel_slam.simulation.building import Building

CONTRACT = {"trajectory.tum", "odometry.tum", "poses.csv", "summary.json", "config.yaml"}
CONTRACT |= {"map", "map.laz", "report.html", "inspection"}


def summary_of(out):
    return json.loads((out / "summary.json").read_text())


def test_the_demo_reaches_the_figures(demo, command):
    out, printed = demo
    figures = json.loads(command("eval", out / "trajectory.tum", out / "bag", "--json").stdout)
    assert figures["ate_rmse"] <= 0.05
    assert figures["drift_percent"] <= 0.3
    assert f"{figures['ate_rmse']:.4f} m" in printed
    assert str(out / "report.html") in printed
    rows = list(csv.DictReader((out / "poses.csv").read_text().splitlines()))
    linked = [float(row["chainage"]) for row in rows if row["registrar"] == "1"]
    assert np.diff([0, *linked, float(rows[-1]["chainage"])]).max() <= 3.0
    seen = [float(row["chainage"]) for row in rows if float(row["camera"]) > 0]
    assert np.diff([0, *seen, float(rows[-1]["chainage"])]).max() <= 0.5
    assert not any(int(row["degenerate"]) for row in rows)


@pytest.mark.slow
def test_run_writes_the_contract_and_repeats_exactly(short_drive, short_bag, command, tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    assert command("run", short_bag, "--out", first).returncode == 0
    assert {path.name for path in first.iterdir()} == CONTRACT
    trajectory = read_trajectory(first / "trajectory.tum")
    assert worst_error(trajectory, short_drive) < 0.02
    scans = [reading for _, reading in short_drive.readings() if isinstance(reading, Scan)]
    assert np.abs(trajectory.stamps_ns - [scan.stamp_ns + 10**8 for scan in scans]).max() < 2e5
    assert len(read_map(first / "map").submaps) == summary_of(first)["keyframes"]
    assert (first / "inspection/images.csv").read_text().count("\n") == 1 + len(
        short_drive.camera_poses
    )
    width = np.ptp(np.quantile(read_cloud(first / "map.laz")[:, 1], [0.02, 0.98]))
    assert width == pytest.approx(short_drive.tunnel.spec.width, rel=0.15)

    assert_one_line(command("run", short_bag, "--out", first), "already holds")
    shutil.copytree(first, second)
    bare = next(short_bag.glob("*.mcap"))
    assert (
        command(
            "run", bare, "--out", second, "--overwrite", "--config", first / "config.yaml"
        ).returncode
        == 0
    )
    for name in ("trajectory.tum", "odometry.tum", "poses.csv", "map.laz"):
        assert (first / name).read_bytes() == (second / name).read_bytes()


def test_the_report_has_every_plot_and_keeps_text_as_text(demo, command, tmp_path):
    out, report = demo[0], tmp_path / "report.html"
    arguments = ("eval", out / "trajectory.tum", out / "bag", "--report", report)
    assert command(*arguments).returncode == 0
    for heading in (
        "The track from above",
        "Error against the total station",
        "What held the axis",
    ):
        assert f"<h2>{heading}</h2>" in report.read_text()
    assert "<script src" not in report.read_text()
    assert_one_line(command(*arguments), "already exists")
    run = read_run(out)
    page = render_report(
        Run(run.summary | {"warnings": ["<b>frame</b>"]}, run.columns, run.cloud), None
    )
    assert "&lt;b&gt;frame" in page


def test_bad_input_gets_one_line(short_drive, command, tmp_path):
    scan = next(reading for _, reading in short_drive.readings() if isinstance(reading, Scan))
    with BagWriter.create(tmp_path / "two") as bag:
        bag.scan(1, scan, "/front")
        bag.scan(2, Scan(0, np.full((9, 3), np.nan)), "/rear")
    with BagWriter.create(tmp_path / "none") as bag:
        bag.prism(1, 1, np.ones(3))
    (tmp_path / "cut.mcap").write_bytes(next((tmp_path / "two").glob("*.mcap")).read_bytes()[:9000])
    (tmp_path / "empty").mkdir()
    out = tmp_path / "out"
    for name, options, words in [
        ("absent", [], ["absent", "does not exist"]),
        ("empty", [], ["neither a bag nor scans"]),
        ("cut.mcap", [], ["no readable message", "cut off"]),
        ("none", [], ["no point cloud topic"]),
        ("two", [], ["/front", "/rear", "topics.points"]),
        ("two", ["--set", "topics.points=/rear"], ["no scan had enough points"]),
        ("two", ["--set", "speed=3"], ["unknown setting 'speed'"]),
    ]:
        assert_one_line(command("run", tmp_path / name, "--out", out, *options), *words)
        assert not out.exists()
    assert (
        command("run", tmp_path / "two", "--out", out, "--set", "topics.points=/front").returncode
        == 0
    )
    assert load_settings(out / "config.yaml").topics.points == "/front"


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_run_keeps_what_it_had(demo, tmp_path, how):
    line = [sys.executable, "-m", "tunnel_slam", "run", demo[0] / "bag", "--out", tmp_path]
    with subprocess.Popen(line) as process:
        journal = tmp_path / JOURNAL
        while process.poll() is None and not (
            journal.exists() and journal.read_text().count("\n") > 5
        ):
            time.sleep(0.01)
        process.send_signal(how)
    if how == signal.SIGINT:
        assert process.returncode == 130
        assert {path.name for path in tmp_path.iterdir()} == CONTRACT
        assert 5 < summary_of(tmp_path)["scans"] < summary_of(demo[0])["scans"]
    else:
        assert len(read_trajectory(journal).stamps_ns) > 5
        assert not (tmp_path / "summary.json").exists()


@pytest.mark.slow
def test_a_handheld_walk_of_75_m_stays_within_10_cm(command, tmp_path):
    (tmp_path / "scans").mkdir()
    truth = []
    for number, (cloud, pose) in enumerate(Building(105).scans(75.0, 2.0)):
        o3d.t.io.write_point_cloud(
            str(tmp_path / "scans" / f"{number}.pcd"), o3d.t.geometry.PointCloud(cloud)
        )
        truth.append(pose[:3, 3])
    assert (
        command("run", tmp_path / "scans", "--out", tmp_path, "--set", "input.rate=2").returncode
        == 0
    )
    trajectory = read_trajectory(tmp_path / "trajectory.tum")
    assert trajectory.stamps_ns.tolist() == [number * 500_000_000 for number in range(len(truth))]
    assert (
        score(trajectory, PrismTrack(trajectory.stamps_ns, np.array(truth)), offset=0.0).figures[
            "ate_rmse"
        ]
        <= 0.1
    )
