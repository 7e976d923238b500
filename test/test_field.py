"""One drive in the forms that the field gives it. benchmarks/field_forms.py runs each alone."""

import json
import resource
import subprocess
import sys
from dataclasses import replace
from itertools import islice

import forms
import numpy as np
import pytest
from helpers import assert_one_line, play

from tunnel_slam import Rig, Settings, run_recording
from tunnel_slam.errors import InputError, SettingsError
from tunnel_slam.formats.image_poses import read_images
from tunnel_slam.formats.static_tf import StaticTree
from tunnel_slam.formats.trajectories import read_trajectory
from tunnel_slam.geometry import rigid, rotation_exp, to_quaternion
from tunnel_slam.inputs.checkup import examine
from tunnel_slam.inputs.intake import Intake
from tunnel_slam.run_folder import JOURNAL
from tunnel_slam.simulation.drive import START_NS, Drive
from tunnel_slam.simulation.motion import DriveSpec
from tunnel_slam.simulation.scenarios import CAMERA_ONLY, Scenario
from tunnel_slam.simulation.trial import Trial
from tunnel_slam.simulation.tunnel import coripe_like

NO_REGISTRAR = {"registrar.enabled": False}


@pytest.fixture(scope="module")
def drive():
    spec = DriveSpec(6.0, 2.0, ramp=0.25)
    return Drive(coripe_like(301), spec, image_size=(640, 440), lidar_size=(64, 512))


@pytest.fixture(scope="module")
def records(drive, tmp_path_factory):
    drive.record(path := tmp_path_factory.mktemp("clean") / "bag")
    return list(forms.records_of(path))


def joined(names):
    parts = [forms.FORMS[name] for name in names.split(" + ")]
    lates = [part.late for part in parts]
    return forms.Form(
        sum((part.changes for part in parts), ()),
        next((part.says for part in parts if part.says), ""),
        sum((part.loses for part in parts), ()),
        None if None in lates else sum(lates),
    )


def run(records, form, folder, **settings):
    forms.write(folder / "bag", forms.rewritten(records, form))
    done = run_recording(folder / "bag", folder / "out", Settings.of(NO_REGISTRAR | settings))
    return read_trajectory(folder / "out" / "trajectory.tum"), done.summary


@pytest.mark.parametrize(
    "names",
    [
        "xyzi + uptime + acceleration in g + Bayer in PNG + TF late and split",
        "Velodyne + bursts stamped on arrival + equidistant + duplicates",
        "missing sector + a step back + reordered + rational_polynomial",
        "os_sensor, zeros + uptime, then PTP + hole in the IMU + 12 bits in mono16",
        "stamped at the end + colour",
        "wild times + a wild stamp + empty scans + uncalibrated",
        "looping + IMU upside down + JPEG",
        "every third scan + LiDAR alone on uptime",
        "IMU turned round + camera upside down",
        "gyro in degrees + camera as a body frame",
        "no gravity + hole in the images",
    ],
)
def test_it_tracks_and_says_what_it_found(drive, records, tmp_path, names):
    form = joined(names)
    trajectory, summary = run(records, form, tmp_path)
    assert forms.faults(form, summary, forms.ate(trajectory, drive, form)) == []
    if form.late is not None:  # each pose is at its scan's end, on the clouds' clock
        ends = (trajectory.stamps_ns - round(form.late * 10**9) - START_NS) / 1e9 - 0.1
        assert np.abs(ends[:, None] - drive.scan_starts).min(1).max() < 0.012


def test_images_keep_their_own_stamps_and_none_is_left_out(drive, records, tmp_path):
    """More images wait for the first cloud than are kept, and the LiDAR has its own clock."""
    form = joined("LiDAR alone on uptime")
    late = [r for r in records if r[0] != forms.CLOUD or r[1] > START_NS + 3.4e9]
    run(late, form, tmp_path)
    images = read_images(tmp_path / "out", None)
    assert len(images.stamps_ns) == len(drive.camera_poses)
    assert np.abs(images.stamps_ns - START_NS).max() < 5e9
    assert np.isnan(images.chainage[:30]).all()
    assert (np.diff(images.chainage[-4:-1]) > 0.1).all()


def first_scan(records, form):
    cloud = next(r for r in forms.rewritten(records, form) if r[0] == forms.CLOUD)
    return Intake(Settings(), Rig(), StaticTree(), "").decode("points", *cloud[1:]).content.scan


# The others lose, move or misdate points on purpose.
WHOLE = ("profile", "native", "xyz", "staggered", "padded", "Velodyne", "Hesai", "Robo", "micro")


@pytest.mark.parametrize(
    "name", [n for n in forms.CLOUD_FORMS if any(w in n for w in WHOLE) and "unorg" not in n]
)
def test_every_layout_gives_each_point_its_time(records, name):
    def table(scan):
        points = scan.points.reshape(-1, 3)
        seen = np.nan_to_num(points).any(1)
        times = (scan.stamp_ns - START_NS) / 1e9 + scan.times.ravel()[seen]
        order = np.lexsort(points[seen].T)
        return points[seen][order], times[order]

    (points, times), (true_points, true_times) = (
        table(first_scan(records, forms.FORMS[form])) for form in (name, "clean")
    )
    assert np.array_equal(points, true_points)
    # Times from the columns are off by each beam's stagger, which wraps at the seam.
    assert np.quantile(np.abs(times - true_times), 0.95) < (0.004 if "xyz" in name else 1e-6)


def test_mountings_can_be_set_in_place_of_tf(drive, records, tmp_path):
    def text(pose):
        return [*pose[:3, 3].tolist(), *to_quaternion(pose).tolist()]

    robot = drive.robot
    given = {"lidar": text(robot.base_from_lidar), "camera": text(robot.base_from_camera)}
    trajectory, summary = run(records, forms.FORMS["no TF"], tmp_path, mountings=given)
    assert forms.faults(forms.form(), summary, forms.ate(trajectory, drive, forms.form())) == []
    assert trajectory.positions[-1, 0] > 5.5


def test_a_mounting_in_angles_is_read_as_in_urdf(records):
    settings = Settings.of({"mountings.lidar": "1 2 3 1,5707963 0 1,5707963"})
    intake = Intake(settings, Rig(), StaticTree(), "")
    intake.admit(intake.decode("points", *next(r for r in records if r[0] == forms.CLOUD)[1:]))
    list(intake.release())
    expected = [[0, 0, 1, 1], [1, 0, 0, 2], [0, 1, 0, 3]]
    assert np.allclose(intake.rig.base_from_lidar[:3], expected, atol=1e-6)
    for text, cause in (("0 0 1 0 0 90", "radians"), ("0 0 1 0 0 0 2", "quaternion")):
        with pytest.raises(SettingsError, match=cause):
            Settings.of({"mountings.imu": text})


def with_a_tilted_camera(seed):
    drive = Scenario(DriveSpec(6.0, 2.0), CAMERA_ONLY).drive(seed, (640, 440))
    tilt = rigid(rotation_exp(np.radians([20, 0, 0])))
    rig = replace(drive.rig, lidar_from_camera=drive.rig.lidar_from_camera @ tilt)
    return Trial(drive, play((reading for _, reading in drive.readings()), rig, **NO_REGISTRAR))


def test_a_wrong_mounting_that_most_features_fit_is_never_sure_and_wrong():
    assert with_a_tilted_camera(606).within_three_sigma.all()


@pytest.mark.parametrize("seed", [pytest.param(302, marks=pytest.mark.slow), 602])
def test_a_wrongly_mounted_camera_does_not_hold_the_axis(seed):
    """Tunnel 602 shows too few corners for their flow to give the camera away."""
    trial = with_a_tilted_camera(seed)
    assert trial.result.summary["factors"]["camera"] == 0
    assert trial.flagged[-10:].all()
    assert trial.within_three_sigma[-10:].all()
    assert abs(trial.along[-1]) < 0.3


@pytest.mark.parametrize("rocking", [0.0, 1.0])
def test_live_an_imu_that_is_turned_round_is_taken_back(rocking):
    spec = DriveSpec(4.0, 1.5, rocking=rocking)
    drive = Drive(coripe_like(304), spec, image_size=None, lidar_size=(64, 512))
    turn = rigid(rotation_exp(np.array([0, 0, np.pi])))
    rig = replace(drive.rig, lidar_from_imu=drive.rig.lidar_from_imu @ turn)
    trial = Trial(drive, play((reading for _, reading in drive.readings()), rig, **NO_REGISTRAR))
    assert "IMU contradicts" in trial.result.summary["warnings"][0]
    assert trial.result.summary["factors"]["imu"] == 0
    assert np.abs(trial.along).max() < 0.05


def test_a_loop_recorded_from_midway_is_refused(records, tmp_path):
    def from_midway(records):
        yield from (r for r in records if r[0] == forms.TF or r[1] > START_NS + 3 * forms.S)
        yield from ((topic, arrival + 5 * forms.S, message) for topic, arrival, message in records)

    with pytest.raises(InputError, match="looping replay"):
        run(records, forms.form(from_midway), tmp_path)


def test_doctor_names_what_it_finds_and_each_remedy(records, command, tmp_path):
    form = joined("staggered + 37 s early + acceleration in g + uncalibrated + IMU upside down")
    renamed = (
        ("/odd\x1b[2J" if topic == forms.PRISM else topic, *rest)
        for topic, *rest in forms.silent([forms.CLOUD], 1.5, 3.0)(forms.rewritten(records, form))
    )
    forms.write(tmp_path / "bag", renamed)
    done = command("doctor", tmp_path / "bag")
    assert (done.returncode, done.stderr) == (0, "")
    assert r"/odd\x1b[2J" in done.stdout
    found = examine(tmp_path / "bag", Settings())
    assert all(f"problem: {problem}" in done.stdout for problem in found.problems)
    assert found.facts["cues"] == "geometry, reflectivity, registrar"
    assert found.facts["LiDAR layout"].startswith("64 beams x 512 columns, staggered")
    assert "10.0 Hz, 1 holes" in found.facts["LiDAR"]
    assert "100.0 Hz" in found.facts["IMU"]
    assert found.facts["IMU unit"] == "g"
    assert float(found.facts["camera clock"].split("; ")[-1].split()[0]) == pytest.approx(
        37, abs=0.01
    )
    causes = ["are missing", "+g downward", "uncalibrated", "falls silent", "another clock"]
    assert [c for problem in found.problems for c in causes if c in problem] == causes
    assert all(";" in problem for problem in found.problems)


def test_doctor_tells_a_step_of_the_clock_from_repeats(records, tmp_path):
    forms.write(tmp_path / "bag", forms.shifted(forms.OUSTER, -1, since=2.5)(records))
    problems = examine(tmp_path / "bag", Settings()).problems
    assert ["jump, first by -1.00 s" in problem for problem in problems] == [True, True]


def test_doctor_passes_a_clean_bag_and_refuses_as_run_would(records, command, tmp_path):
    forms.write(tmp_path / "clean", islice(records, 200))
    assert json.loads(command("doctor", tmp_path / "clean", "--json").stdout)["problems"] == []
    forms.write(tmp_path / "blind", forms.silent([forms.CLOUD])(islice(records, 200)))
    done = command("doctor", tmp_path / "blind")
    assert_one_line(done, "no point cloud topic")
    assert forms.IMU in done.stdout


@pytest.mark.parametrize("room", [1000, 100_000])
def test_a_full_disk_leaves_the_poses_and_nothing_that_looks_whole(records, tmp_path, room):
    forms.write(tmp_path / "bag", islice(records, 250))
    out, line = tmp_path / "out", [sys.executable, "-Bm", "tunnel_slam", "run", tmp_path / "bag"]
    run_recording(tmp_path / "bag", tmp_path / "whole", Settings.of(NO_REGISTRAR))
    done = subprocess.run(
        [*line, "--out", out, "--set", "registrar.enabled=false"],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)),
    )
    assert_one_line(done, str(out), "cannot be written")
    assert [path.name for path in out.iterdir()] == [JOURNAL]
    kept, whole = (path.read_text() for path in (out / JOURNAL, tmp_path / "whole/odometry.tum"))
    assert kept.splitlines() == whole.splitlines()[: max(kept.count("\n"), 5)]
