"""A quick version of each scenario of `benchmarks/scenarios.py`, and traps for single cues."""

from dataclasses import replace
from itertools import takewhile

import numpy as np
import pytest

from tunnel_slam import ImuSample, Settings, Slam, WheelSample
from tunnel_slam.geometry import invert, rotation_log
from tunnel_slam.graph import smoother
from tunnel_slam.simulation.drive import START_NS
from tunnel_slam.simulation.motion import DriveSpec
from tunnel_slam.simulation.scenarios import (
    BARE,
    CAMERA_ONLY,
    SCENARIOS,
    Scenario,
    blind_stretch,
)
from tunnel_slam.simulation.trial import Trial, play
from tunnel_slam.tracking import organised

SMALL, FULL = (640, 440), (1600, 1100)
BRISK = {"length": 13.0, "speed": 3.0}


def trials(scenario, seed, *variants, image_size=SMALL, change=lambda reading: reading):
    """One a variant of the settings. The registrar has its own tests, and is slow."""
    drive = scenario.drive(seed, image_size, wheels=True)
    common = {"registrar.enabled": False, "wheels.enabled": False}
    slams = [Slam(Settings.of(common | own), drive.rig) for own in variants or [{}]]
    results = play((change(reading) for _, reading in drive.readings()), slams)
    return [Trial(drive, result) for result in results]


def quick(name, seed, *variants, image_size=SMALL, **motion):
    scenario = SCENARIOS[name](seed).driven(**(BRISK | motion))
    return trials(scenario, seed, *variants, image_size=image_size)


def assert_held(trial, drift):
    assert trial.figures["drift_percent"] <= drift
    assert trial.within_three_sigma.mean() >= 0.95
    assert trial.sigmas[-1] < 0.005 * trial.figures["length"]
    assert trial.flagged.mean() < 0.25


def main_cue(trial):
    held = [estimate.held_by for estimate in trial.result.estimates]
    return max({cue for own in held for cue in own}, key=lambda c: sum(o.get(c, 0) for o in held))


@pytest.mark.slow
def test_stop_and_go_is_harmed_by_no_cue():
    switches = "tracking.geometry", "tracking.reflectivity", "camera.enabled", "imu.enabled"
    default, wheels, *without = quick(
        "long", 201, {}, {"wheels.enabled": True}, *({key: False} for key in switches), stops=1
    )
    assert_held(default, 0.1)
    assert default.figures["ate_rmse"] <= 0.05
    for off, on in [(default, wheels), *((trial, default) for trial in without)]:
        drift = off.figures["drift_percent"]
        assert on.figures["drift_percent"] <= max(1.2 * drift, drift + 0.02)
    assert main_cue(without[1]) != "reflectivity" == main_cue(default)


@pytest.mark.parametrize(
    ("name", "seed", "cue", "drift"),
    [
        ("fixtures", 202, "geometry", 0.5),
        ("stains", 203, "reflectivity", 0.2),
        pytest.param("texture", 204, "camera", 0.2, marks=pytest.mark.slow),
        pytest.param("dirty-stains", 205, "reflectivity", 0.2, marks=pytest.mark.slow),
        pytest.param("dirty-texture", 206, "camera", 0.5, marks=pytest.mark.slow),
    ],
)
def test_one_cue_is_enough(name, seed, cue, drift):
    (trial,) = quick(name, seed, image_size=FULL if cue == "camera" else SMALL)
    assert_held(trial, drift)
    assert main_cue(trial) == cue


@pytest.mark.parametrize(
    ("name", "seed", "motion", "drift"),
    [
        ("bend", 207, {"length": 15.0}, 0.2),
        ("ribs", 208, {"length": 18.0, "speed": 5.0, "ramp": 0.5}, 0.5),
        ("fast", 209, {"length": 40.0, "speed": 15.0}, 0.5),
        ("handheld", 210, {"speed": 2.0}, 0.5),
    ],
)
@pytest.mark.slow
def test_hard_motions(name, seed, motion, drift):
    assert_held(*quick(name, seed, **motion), drift)


@pytest.mark.slow
def test_without_an_imu_a_slip_to_the_next_rib_is_not_called_sure(monkeypatch):
    monkeypatch.setattr(organised, "SAMPLES", 4000)  # then the true rib seems to follow the sensor
    drive = SCENARIOS["ribs"](2601).drive(2601, (800, 550), wheels=True)
    off = (f"{part}.enabled" for part in ("registrar", "wheels", "imu"))
    slam = Slam(Settings.of(dict.fromkeys(off, False)), drive.rig)
    readings = takewhile(
        lambda own: own.stamp_ns < START_NS + 5e9, (r for _, r in drive.readings())
    )
    trial = Trial(drive, *play(readings, [slam]))
    assert (trial.within_three_sigma | trial.flagged[1:]).all()


@pytest.mark.slow
def test_a_parked_robot_stays_put_across_windows_of_the_graph(monkeypatch):
    monkeypatch.setattr(smoother, "WINDOW", 60)
    monkeypatch.setattr(smoother, "OVERLAP", 15)
    fixtures_only = {"tracking.reflectivity": False, "camera.enabled": False}
    for trial in quick("parked", 211, {}, fixtures_only, length=6.0, stop_seconds=12.0):
        assert trial.creep < 0.01
        assert trial.result.summary["factors"]["standstill"] > 30
        assert trial.within_three_sigma.all()


@pytest.mark.slow
def test_the_imu_or_the_wheels_carry_a_blind_stretch(monkeypatch):
    monkeypatch.setattr(smoother, "WINDOW", 110)  # the speed must outlive a window
    monkeypatch.setattr(smoother, "OVERLAP", 10)
    scenario = blind_stretch(speed=8.0, lead=25.0, reach=10.0)
    inertial, wheeled = trials(scenario, 212, {}, {"wheels.enabled": True, "imu.enabled": False})
    rows = inertial.blank_rows(25.0)
    assert inertial.flagged[rows].all()
    assert not inertial.flagged[-3:].any()
    assert inertial.sigmas[rows[-1]] > 2 * inertial.sigmas[rows[0]]
    assert all(set(wheeled.result.estimates[row].held_by) == {"wheels"} for row in rows)
    for trial, most in (inertial, 0.3), (wheeled, 0.5):
        stretch = trial.along[trial.blank_rows(0.0)]
        assert np.abs(stretch - stretch[0]).max() < most
        assert trial.within_three_sigma.mean() >= 0.95


@pytest.mark.parametrize(
    ("name", "seed", "motion"),
    [
        ("nothing", 213, {}),
        ("nothing", 214, {"moving_start": True, "rocking": 0.0, "surge": 0.0}),
        pytest.param("dirty-nothing", 215, {"length": 30.0}, marks=pytest.mark.slow),
        pytest.param("dirty-nothing", 216, {"moving_start": True}, marks=pytest.mark.slow),
    ],
)
def test_with_nothing_along_the_axis_it_says_so_and_holds_the_rest(name, seed, motion):
    (trial,) = quick(name, seed, **motion)
    assert trial.flagged.mean() >= 0.9
    assert trial.within_three_sigma.all()
    assert trial.across.max() < 0.05
    assert trial.turn_errors.max() < np.radians(0.1)


@pytest.mark.slow
def test_sigma_keeps_growing_beside_a_vehicle_once_the_last_cue_is_gone():
    def wheels_fail(reading):
        late = isinstance(reading, WheelSample) and reading.stamp_ns > START_NS + 2.5e9
        return replace(reading, speed=np.nan) if late else reading

    scenario = Scenario(DriveSpec(24.0, 2.0), BARE, "vehicle")
    (trial,) = trials(scenario, 222, {"wheels.enabled": True}, image_size=None, change=wheels_fail)
    assert trial.flagged[30:].all()
    assert trial.within_three_sigma.all()
    assert trial.sigmas[-1] > 1.7 * trial.sigmas[75]


@pytest.mark.slow
def test_ribs_do_not_discredit_the_camera():
    (trial,) = trials(SCENARIOS["ribs"](219).driven(length=12.0), 219, image_size=(800, 550))
    assert not any("contradicts" in warning for warning in trial.result.summary["warnings"])


@pytest.mark.slow
def test_the_cameras_clock_and_mounting_are_learnt():
    (trial,) = quick("loose-camera", 217, image_size=FULL, stops=0)
    assert_held(trial, 0.5)
    drive, learnt = trial.drive, trial.result.summary["calibration"]
    assert learnt["camera_delay_s"] == pytest.approx(drive.nuisances.camera_delay, abs=0.01)
    stated = drive.rig.base_from_lidar @ drive.rig.lidar_from_camera
    turn = np.degrees(rotation_log(invert(stated) @ drive.robot.base_from_camera))
    assert np.allclose(learnt["camera_turn_deg"][:2], turn[:2], atol=0.15)


@pytest.mark.slow
def test_the_camera_finds_a_fast_start_by_itself():
    scenario = Scenario(DriveSpec(25.0, 12.0, moving_start=True, surge=0.05), CAMERA_ONLY)
    (trial,) = trials(scenario, 218, image_size=FULL)
    assert_held(trial, 0.5)


def test_a_moving_start_among_repeats_is_followed_but_not_believed():
    scenario = Scenario(DriveSpec(6.0, 2.0, moving_start=True), BARE | {"joint_spacing": 0.6})
    (trial,) = trials(scenario, 219)
    assert np.abs(trial.along).max() < 0.05
    assert trial.flagged[1:].all()
    assert trial.sigmas[-1] > 6.0


def test_a_wrong_guess_among_repeats_is_withdrawn_at_the_first_proof():
    tunnel = {"joint_spacing": 0.6, "fixtures": (), "blank": (-60.0, 14.0), "laser_stains": 0.3}
    (trial,) = trials(Scenario(DriveSpec(22.0, 7.0, moving_start=True, surge=0.0), tunnel), 220)
    assert trial.result.estimates[3].twist[3] < 2  # a repeat short
    assert not trial.flagged[-1]
    assert trial.within_three_sigma.all()
    assert abs(trial.along[-1]) < 0.2


@pytest.mark.slow
def test_a_jolt_that_the_imu_gets_wrong_does_not_lose_the_axis():
    def jolted(reading):
        if isinstance(reading, ImuSample) and 0 < reading.stamp_ns - START_NS - 3e9 < 0.03e9:
            return replace(reading, acceleration=reading.acceleration + np.array([30.0, 0, 0]))
        return reading

    (trial,) = trials(SCENARIOS["stains"](221).driven(**BRISK), 221, change=jolted)
    assert np.abs(trial.along).max() < 0.05
