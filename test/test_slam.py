"""Simulated drives through the Python interface."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import errors, play, worst_error

from tunnel_slam import ImuSample, Rig, Scan, Settings, Slam
from tunnel_slam.errors import InputError
from tunnel_slam.geometry import rigid, rotation_exp
from tunnel_slam.graph import smoother
from tunnel_slam.registration.worker import shared_worker
from tunnel_slam.simulation.drive import START_NS, Drive
from tunnel_slam.simulation.motion import DriveSpec
from tunnel_slam.simulation.tunnel import Fixtures, coripe_like

NO_REGISTRAR = {"registrar.enabled": False}


@pytest.fixture(scope="module")
def readings(short_drive):
    return [reading for _, reading in short_drive.readings()]


def drive_and_result(seed, spec, companion=None, image_size=None, **tunnel):
    drive = Drive(replace(coripe_like(seed), **tunnel), spec, companion, image_size)
    return drive, play((reading for _, reading in drive.readings()), drive.rig, **NO_REGISTRAR)


@pytest.mark.parametrize(
    ("off", "factor"), [("imu", "imu"), ("camera", "camera"), ("registrar", "registrar")]
)
def test_each_cue_is_optional(short_drive, readings, off, factor):
    result = play(readings, short_drive.rig, **{f"{off}.enabled": False})
    factors = result.summary["factors"]
    assert [name for name in ("tracking", "imu", "camera", "registrar") if not factors[name]] == [
        factor
    ]
    assert worst_error(result.trajectory, short_drive) < 0.03


def test_odometry_has_the_true_twist_and_an_honest_sigma(short_drive, readings):
    result = play(readings, short_drive.rig, **NO_REGISTRAR)
    last = result.estimates[-1]
    before, now = short_drive.truth(np.array([last.stamp_ns - 10**6, last.stamp_ns])).poses
    assert np.allclose(last.twist[3:], now[:3, :3].T @ (now - before)[:3, 3] * 1000, atol=0.03)
    assert abs(errors(result.trajectory, short_drive)[-1, 0]) < 3 * last.sigma_along + 0.002 < 0.03


def test_an_unorganised_cloud_without_times_holds_the_axis(short_drive, readings):
    scans = [r for r in readings if isinstance(r, Scan)]
    flat = [Scan(s.middle_ns, s.points.reshape(-1, 3), s.reflectivity.ravel()) for s in scans]
    result = play(flat, Rig(short_drive.rig.base_from_lidar), **NO_REGISTRAR)
    assert np.abs(errors(result.trajectory, short_drive)[:, 0]).max() < 0.06


@pytest.mark.parametrize("method", ["cofinet", "fpfh"])
def test_any_method_can_be_the_registrar(short_drive, readings, method):
    result = play(readings, short_drive.rig, **{"registrar.method": method})
    assert result.summary["registrar_attempts"] > 0
    assert result.summary["factors"]["registrar"] > 0 or method == "fpfh"
    assert worst_error(result.trajectory, short_drive) < 0.03


def test_a_hole_in_all_sensors_is_bridged(short_drive, readings):
    kept = [r for r in readings if not 0.8e9 < r.stamp_ns - START_NS < 2.3e9]
    result = play(kept, short_drive.rig)
    assert worst_error(result.trajectory, short_drive) < 0.05
    assert result.summary["degenerate_scans"] == 0


def test_only_the_registrar_finds_a_robot_that_moved_during_a_hole():
    drive = Drive(coripe_like(106), DriveSpec(5.0, 2.0), image_size=None)
    kept = [r for _, r in drive.readings() if not 0.4e9 < r.stamp_ns - START_NS < 3.2e9]
    assert worst_error(play(kept, drive.rig).trajectory, drive) < 0.05
    without = play(kept, drive.rig, **NO_REGISTRAR)
    assert (
        0.2 < abs(errors(without.trajectory, drive)[-1, 0]) < 3 * without.estimates[-1].sigma_along
    )


def test_a_hole_among_periodic_fixtures_is_never_bridged_wrongly():
    blocks = (Fixtures(0.1, (0.3, 0.3, 0.3), 1.5),)
    tunnel = replace(coripe_like(107), laser_stains=0.0, fixtures=blocks)
    drive = Drive(tunnel, DriveSpec(5.0, 2.0), image_size=None)
    kept = [r for _, r in drive.readings() if not 0.4e9 < r.stamp_ns - START_NS < 3.2e9]
    result = play(kept, drive.rig)
    assert abs(errors(result.trajectory, drive)[-1, 0]) < 3 * result.estimates[-1].sigma_along


def test_bad_scans_are_skipped_and_counted(short_drive, readings):
    mixed, scans = [], 0
    for reading in readings:
        if isinstance(reading, Scan):
            scans += 1
            if scans in (1, 9):
                mixed.append(Scan(reading.stamp_ns, np.empty((0, 3))))
                reading = replace(reading, points=np.full_like(reading.points, np.nan))
            mixed += [reading] * (scans == 15)
        mixed.append(reading)
    result = play(mixed, short_drive.rig, **NO_REGISTRAR)
    assert (result.summary["scans"], result.summary["skipped_scans"]) == (scans - 2, 5)
    assert worst_error(result.trajectory, short_drive) < 0.03


def test_sensors_on_another_clock_are_named(short_drive, readings):
    shifted = [
        r if isinstance(r, Scan) else replace(r, stamp_ns=r.stamp_ns + 37 * 10**9) for r in readings
    ]
    warnings = play(shifted, short_drive.rig, **NO_REGISTRAR).summary["warnings"]
    assert [warning.split(":")[0] for warning in warnings] == [
        "the IMU gave no factor",
        "the camera gave no factor",
    ]


def test_a_late_imu_levels_the_map_without_a_jump_in_odom(short_drive, readings):
    tilt = rigid(rotation_exp(np.array([0.0, 0.4, 0.0])))
    rig = replace(short_drive.rig, base_from_lidar=tilt @ short_drive.rig.base_from_lidar)
    late = [r for r in readings if not isinstance(r, ImuSample) or r.stamp_ns > START_NS + 10**9]
    result = play(late, rig, **NO_REGISTRAR)
    assert abs(result.trajectory.positions[-1, 2]) < 0.4  # it would be 2.3 m, unlevelled
    assert np.linalg.norm(np.diff(result.odometry.positions[1:], axis=0), axis=1).max() < 0.26


def test_the_solver_may_fail_or_move_its_window_without_harm(short_drive, readings, monkeypatch):
    undisturbed = play(readings, short_drive.rig, **NO_REGISTRAR)

    class Failing(smoother.gtsam.ISAM2):
        calls = 0

        def update(self, *arguments):
            Failing.calls += 1
            if Failing.calls in (7, 16, 17):
                raise RuntimeError("Indeterminate linear system")
            return super().update(*arguments)

    monkeypatch.setattr(smoother.gtsam, "ISAM2", Failing)
    monkeypatch.setattr(smoother, "WINDOW", 10)
    monkeypatch.setattr(smoother, "OVERLAP", 4)
    result = play(readings, short_drive.rig)
    assert result.summary["solver_failures"] >= 2
    assert worst_error(result.trajectory, short_drive) < 0.03
    assert 0.5 < result.estimates[-1].sigma_along / undisturbed.estimates[-1].sigma_along < 3


def test_a_dead_registrar_process_is_named_and_replaced(short_drive, readings):
    shared_worker("auto", None)._process.kill()
    result = play(readings, short_drive.rig)
    assert any("registrar's process" in warning for warning in result.summary["warnings"])
    assert result.summary["factors"]["registrar"] > 0


def test_unreadable_weights_are_refused_before_the_first_scan(tmp_path):
    with pytest.raises(InputError, match="weights file"):
        Slam(Settings.of({"registrar.weights": str(tmp_path / "absent.safetensors")}))


def test_fixtures_alone_hold_the_axis_beside_a_person():
    drive, result = drive_and_result(102, DriveSpec(6.0, 2.0), "person", laser_stains=0.0)
    assert worst_error(result.trajectory, drive) < 0.06
    assert all("reflectivity" not in estimate.held_by for estimate in result.estimates)


def test_bad_arrays_are_refused_at_the_door():
    with pytest.raises(InputError, match="N x 3"):
        Scan(0, np.zeros((5, 2)))
    with pytest.raises(InputError, match="no scan"):
        Slam().finish()
