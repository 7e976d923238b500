"""Loops, a second visit in a saved map, and a survey as control."""

import csv
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import assert_one_line

from tunnel_slam import Scan, Settings, Slam, run_recording
from tunnel_slam.formats.clouds import read_cloud
from tunnel_slam.formats.fixes import PrismTrack
from tunnel_slam.formats.maps import read_map, write_map
from tunnel_slam.formats.trajectories import read_trajectory
from tunnel_slam.geometry import apply, procrustes, rigid
from tunnel_slam.keyframe_map import KeyframeMap
from tunnel_slam.sensors import Trajectory
from tunnel_slam.simulation.drive import Drive
from tunnel_slam.simulation.motion import DriveSpec
from tunnel_slam.simulation.trial import Trial, play
from tunnel_slam.simulation.tunnel import coripe_like

TUNNEL = replace(coripe_like(331), length=30.0)
NO_REGISTRAR = Settings.of({"registrar.enabled": False})
SECOND = DriveSpec(12.0, 4.0, ramp=0.5, visit=1, start=20.0, against=True, lane=-0.8)


def drive_of(tunnel, motion):
    return Drive(tunnel, motion, image_size=None, lidar_size=(64, 1024))


def trial(tunnel, motion, saved=None, settings=NO_REGISTRAR):
    drive = drive_of(tunnel, motion)
    slam = Slam(settings, drive.rig, saved=saved)
    return Trial(drive, play((reading for _, reading in drive.readings()), [slam])[0])


@pytest.fixture(scope="module")
def first():
    motion = DriveSpec(60.0, 6.0, ramp=0.6, lane=0.6, way_back="reversing")
    return trial(TUNNEL, motion, settings=Settings())


@pytest.mark.slow
def test_a_loop_takes_out_the_drift_and_odom_does_not_jump(first):
    def readings():
        """On the way back the tunnel seems longer."""
        for second, reading in first.drive.readings():
            stretch = 1 + 0.0022 * (second > first.drive.motion.duration / 2 + 1)
            scan = isinstance(reading, Scan)
            yield replace(reading, points=reading.points * [stretch, 1, 1]) if scan else reading

    result = play(readings(), [Slam(NO_REGISTRAR, first.drive.rig)])[0]
    assert min(run.summary["factors"]["loop"] for run in (result, first.result)) >= 5
    assert first.end_error(first.result.trajectory) < 0.02
    assert first.end_error(result.trajectory) < 0.02 < 0.04 < first.end_error(result.odometry)
    live = Trajectory(np.zeros(2), np.array([result.estimates[k].pose for k in (0, -1)]))
    assert first.end_error(live) < 0.03
    true = first.drive.truth(result.odometry.stamps_ns).positions
    steps = [np.linalg.norm(np.diff(p, axis=0), axis=1) for p in (result.odometry.positions, true)]
    assert np.abs(steps[0] - steps[1]).max() < 0.02


@pytest.mark.slow
def test_a_second_visit_from_the_other_end_in_another_lane(first):
    second = trial(TUNNEL, SECOND, first.result.map, Settings())
    live, final = second.errors_in_map_of(first)
    assert not second.result.estimates[0].localised
    assert second.driven_unlocalised < 10
    assert max(live.max(), final.max()) < 0.05


@pytest.mark.slow
def test_two_stretches_that_are_alike_localise_in_neither(first):
    known = first.result.map
    further = [rigid(None, (200, 0, 0)) @ pose for pose in known.poses]
    twice = KeyframeMap(known.submaps * 2, known.poses + further)
    assert not trial(TUNNEL, SECOND, twice).result.localised.any()


def test_a_map_of_a_few_points_is_no_place_even_with_a_hint():
    drive = drive_of(TUNNEL, DriveSpec(2.0, 2.0, moving_start=True))
    slam = Slam(NO_REGISTRAR, drive.rig, saved=read_map(Path(__file__).parent / "stored/map_v1"))
    for _, reading in drive.readings():
        if isinstance(reading, Scan):
            slam.add_scan(reading)
            slam.hint(np.eye(4))
    assert not slam.finish().localised.any()


def test_a_tunnel_that_repeats_itself_closes_no_loop():
    rows = tuple(replace(row, spacing=3.0, jitter=0.0) for row in TUNNEL.fixtures)
    tunnel = replace(TUNNEL, length=None, lay_bys=(2.0, 32.0), period=30.0, fixtures=rows)
    done = trial(tunnel, DriveSpec(45.0, 9.0, ramp=0.9))
    assert done.result.summary["factors"]["loop"] == 0
    assert np.abs(done.along).max() < 0.2


@pytest.mark.slow
def test_in_another_tunnel_the_command_gives_no_pose_and_keeps_the_map(first, command, tmp_path):
    write_map(saved := tmp_path / "first" / "map", first.result.map)
    before = {file.name: file.read_bytes() for file in saved.iterdir()}
    drive_of(replace(TUNNEL, seed=332), SECOND).record(tmp_path / "bag")
    line = "run", tmp_path / "bag", "--map", saved, "--set", "registrar.enabled=false", "--out"
    assert_one_line(command(*line, saved.parent, "--overwrite"), "would replace the map")
    done = command(*line, tmp_path / "out")
    assert done.returncode == 0
    assert "never localised" in done.stderr
    assert (tmp_path / "out" / "trajectory.tum").read_text() == ""
    rows = list(csv.DictReader((tmp_path / "out" / "poses.csv").read_text().splitlines()))
    assert {(row["x"], row["chainage"], row["localised"]) for row in rows} == {("", "", "0")}
    assert len(rows) == len(read_trajectory(tmp_path / "out" / "odometry.tum").poses)
    assert {file.name: file.read_bytes() for file in saved.iterdir()} == before


def in_grid(drive, stamps_ns):
    """The exact poses, in the station's grid. Its frame is level, which a fit alone would miss."""
    track, lift = drive.station, [[0, 0, 0], [0, 0, 100]]
    prism = (drive.motion.poses(track.times) @ drive.robot.base_from_prism)[:, :3, 3]
    both = (np.concatenate([p + up for up in lift]) for p in (prism, track.positions))
    return procrustes(*both) @ drive.truth(stamps_ns).poses


@pytest.mark.slow
def test_control_puts_the_results_in_the_grid_and_is_marked(command, tmp_path):
    drive = drive_of(TUNNEL, DriveSpec(10.0, 3.0, ramp=0.4))
    drive.record(bag := tmp_path / "bag")
    run = run_recording(bag, out := tmp_path / "out", NO_REGISTRAR, control=bag)
    trajectory = read_trajectory(out / "trajectory.tum")
    true = in_grid(drive, trajectory.stamps_ns)
    prisms = (poses @ drive.robot.base_from_prism[:, 3] for poses in (trajectory.poses, true))
    assert np.sqrt(np.square(np.subtract(*prisms)).mean()) < 0.003
    assert (
        np.abs(trajectory.positions - true[:, :3, 3]).max() < 0.03
    )  # the IMU alone gives the roll
    assert "leaves the roll about it open" in run.summary["warnings"][-1]
    assert run.summary["factors"]["control"] == run.summary["control"]["fixes"] > 15
    cloud = read_cloud(out / "map.laz")[:, :3]
    local = read_map(out).merged(NO_REGISTRAR.map.voxel)
    exact = apply(np.array(run.summary["control"]["grid_from_map"]), local[:, :3].astype(float))
    assert np.abs(cloud - exact).max() < 0.00051
    assert np.linalg.norm(np.median(cloud, axis=0) - true[:, :3, 3].mean(0)) < 6
    scored = command("eval", out / "trajectory.tum", bag, "--json")
    assert json.loads(scored.stdout)["controlled"]
    assert "residuals and not its accuracy" in scored.stderr

    drive_of(TUNNEL, replace(SECOND, start=9.0, length=7.0)).record(tmp_path / "again")
    run_recording(tmp_path / "again", tmp_path / "next", NO_REGISTRAR, saved_map=out)
    visit = read_trajectory(tmp_path / "next" / "trajectory.tum")
    again = drive_of(TUNNEL, replace(SECOND, start=9.0, length=7.0)).truth(visit.stamps_ns).poses
    grid = trajectory.poses[0] @ np.linalg.inv(drive.truth(trajectory.stamps_ns).poses[0])
    assert np.abs(visit.positions - (grid @ again)[:, :3, 3]).max() < 0.05


@pytest.mark.slow
def test_surveyed_stops_take_out_an_error_of_scale():
    """Nothing but the wheels and the IMU holds this tunnel's axis."""
    bare = replace(TUNNEL, laser_stains=0.0, fixtures=())
    motion = DriveSpec(12.0, 3.0, ramp=0.25, stops=3, stop_seconds=2.6)
    drive = Drive(bare, motion, image_size=None, wheels=True, lidar_size=(32, 512))
    slam = Slam(NO_REGISTRAR, drive.rig)
    free = play((reading for _, reading in drive.readings()), [slam])[0].trajectory
    true = drive.truth(free.stamps_ns).positions
    still = np.linalg.norm(np.diff(true, axis=0), axis=1) < 1e-6
    stops = true[:-1][still & ~np.roll(still, 1)][1:]
    stretched = true[0] + (stops - true[0]) * 1.01 + [5e5, 4.6e6, 300]
    result = slam.finish(PrismTrack(np.empty(0, int), stretched, np.zeros(3)))
    assert result.summary["control"]["rmse_before"] > 0.015
    assert result.summary["control"]["rmse_after"] < 0.004
