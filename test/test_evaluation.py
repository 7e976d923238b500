import json
from dataclasses import replace
from datetime import datetime, timezone

import numpy as np
import pytest
from evo.core import metrics, sync
from evo.tools import file_interface
from helpers import assert_one_line
from rosbags.rosbag2 import Writer
from rosbags.typesys import Stores, get_typestore
from typer.testing import CliRunner

from tunnel_slam.cli.main import app
from tunnel_slam.errors import InputError
from tunnel_slam.evaluation.score import score
from tunnel_slam.formats.bag_writer import BagWriter
from tunnel_slam.formats.stations import PrismTrack, read_prism_track
from tunnel_slam.formats.trajectories import read_trajectory, write_trajectory
from tunnel_slam.geometry import apply, from_vector
from tunnel_slam.sensors import Scan, Trajectory
from tunnel_slam.simulation.drive import START_NS
from tunnel_slam.simulation.scenarios import SCENARIOS

LEVER = np.array([-0.4, 0.1, 1.5])
GRID = from_vector(np.array([0, 0, 2.0, 5e5, 4.6e6, 310]))
TIMES = np.arange(0, 60, 0.1)


def poses_at(times, surge=1.0):
    along, turn = (
        1.2 * times + surge * np.sin(times / 2 + times**2 / 90),
        0.05 * surge * np.sin(times),
    )
    return np.array(
        [from_vector(np.array([0, 0, a, x, 3 * a, 0])) for a, x in zip(turn, along, strict=True)]
    )


def stamps(times):
    return 1_750_000_000 * 10**9 + np.round(times * 1e9).astype(np.int64)


def station(late=0.0, surge=1.0, noise=0.0):
    rng = np.random.default_rng(0)
    times = np.sort(rng.uniform(0.2, 59.5, 400))
    times = times[(times < 20) | (times > 28)]  # lost lock
    prism = (poses_at(times, surge) @ [*LEVER, 1])[:, :3] + rng.normal(0, noise, (len(times), 3))
    return PrismTrack(stamps(times + late), apply(GRID, prism), LEVER)


@pytest.mark.parametrize("late", [0.0, 0.237, -1.5, 37.0, -5 * 3600.4])
def test_the_clock_offset_is_found_and_lost_lock_costs_nothing(late):
    figures = score(Trajectory(stamps(TIMES), poses_at(TIMES)), station(late, noise=0.001)).figures
    assert figures["clock_offset"] == pytest.approx(late, abs=0.004)
    assert figures["ate_rmse"] < 0.003


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_a_long_halt_does_not_hide_the_offset(seed):
    drive = SCENARIOS["parked"](seed).drive(seed, None)
    exact = drive.truth(START_NS + (1e9 * drive.scan_starts).astype(np.int64))
    found = score(exact, drive.prism_track).figures["clock_offset"]
    assert found == pytest.approx(drive.station.clock_offset, abs=0.004)


def test_steady_motion_reveals_no_offset():
    figures = score(
        Trajectory(stamps(TIMES), poses_at(TIMES, 0.0)), station(0.3, 0.0, 0.002)
    ).figures
    assert (figures["clock_offset"], figures["clock_offset_source"]) == (0.0, "unobservable")


def test_a_scale_error_is_drift_along_the_axis():
    poses = poses_at(TIMES)
    poses[:, 0, 3] *= 1.01
    figures = score(Trajectory(stamps(TIMES), poses), station(), offset=0.0).figures
    assert figures["drift_percent"] == pytest.approx(1.0, abs=0.05)  # the weave adds length
    assert figures["along_rmse"] == pytest.approx(figures["ate_rmse"], rel=0.03)
    assert figures["across_rmse"] < 0.2 * figures["along_rmse"]


def test_the_lever_arm_matters():
    trajectory = Trajectory(stamps(TIMES), poses_at(TIMES))
    assert score(trajectory, station(), np.zeros(3), 0.0).figures["ate_rmse"] > 0.01


def test_a_gap_in_the_estimate_is_not_bridged():
    kept = (TIMES < 35) | (TIMES > 45)
    figures = score(Trajectory(stamps(TIMES[kept]), poses_at(TIMES[kept])), station()).figures
    assert figures["ate_rmse"] < 0.002
    assert figures["fixes_outside_estimate"] > 40


def test_ate_agrees_with_evo(tmp_path, command):
    truth = poses_at(TIMES)
    drifting = truth.copy()
    drifting[:, :3, 3] += np.random.default_rng(1).normal(0, 0.01, (len(TIMES), 3)).cumsum(0)
    paths = tmp_path / "estimate.tum", tmp_path / "truth.tum"
    for path, poses in zip(paths, (drifting, GRID @ truth), strict=True):
        write_trajectory(path, Trajectory(stamps(TIMES), poses))
    estimate, reference = sync.associate_trajectories(
        *map(file_interface.read_tum_trajectory_file, paths)
    )
    estimate.align(reference)
    ape = metrics.APE(metrics.PoseRelation.translation_part)
    ape.process_data((reference, estimate))
    ours = json.loads(command("eval", *paths, "--json", "--clock-offset", 0).stdout)
    assert ours["ate_rmse"] == pytest.approx(
        ape.get_statistic(metrics.StatisticsType.rmse), rel=1e-6
    )
    assert ours["ate_max"] == pytest.approx(ape.get_statistic(metrics.StatisticsType.max), rel=1e-6)


def test_steady_truth_from_another_time_is_refused(tmp_path, command):
    for name, shift in (("estimate", 0), ("truth", 5000)):
        write_trajectory(tmp_path / name, Trajectory(stamps(TIMES + shift), poses_at(TIMES, 0.0)))
    assert_one_line(command("eval", tmp_path / "estimate", tmp_path / "truth"), "overlap in time")


@pytest.mark.parametrize(("name", "published"), [("Basement_4", 0.366), ("Campus_2", 0.353)])
def test_the_hilti_figures_are_reproduced(data, name, published):
    folder = data / "total-station" / "hilti"
    figures = score(
        read_trajectory(folder / f"{name}_hdl_graph_slam.txt"),
        read_prism_track(folder / f"{name}_prism.txt"),
        np.array([-0.00594496, -0.00721288, 0.272943]),
    ).figures
    assert figures["ate_rmse"] == pytest.approx(published, abs=0.001)
    assert figures["rotation_rmse_deg"] is None
    assert not figures["mirrored"]


def drifting(times=TIMES):
    poses = poses_at(times)
    poses[:, 0, 3] *= 1.002
    return Trajectory(stamps(times), poses)


@pytest.fixture(scope="module")
def clean():
    return score(drifting(), station()).figures


@pytest.fixture
def evaluate(tmp_path):
    """`eval --json` in this process, of a drifting estimate in a run's folder."""
    write_trajectory(tmp_path / "run" / "trajectory.tum", drifting())

    def call(truth, *options, others=()):
        if isinstance(truth, str):
            text, truth = truth, tmp_path / "truth.txt"
            truth.write_text(text)
        line = ["eval", tmp_path / "run", *others, truth, "--json", "--lever-arm", *LEVER, *options]
        return json.loads(
            CliRunner().invoke(app, list(map(str, line)), catch_exceptions=False).stdout
        )

    return call


def table(row, header=""):
    """The station's track, with `row(index, Unix seconds, east, north, height)` for each fix."""
    track = station()
    fixes = enumerate(np.column_stack([track.stamps_ns / 1e9, track.positions]))
    return "\n".join([header, *(row(index, *fix) for index, fix in fixes)])


def written(seconds, form):
    return datetime.fromtimestamp(seconds, timezone.utc).strftime(form)


def shot(east, north, height, circle):
    east, north, height = east - 5e5 - 9, north - 4.6e6 + 7, height - 311
    angles = np.arctan2([east, np.hypot(east, north)], [north, height]) / (2 * np.pi) % 1 * circle
    return f"{angles[0]:.6f} {angles[1]:.6f} {np.linalg.norm([east, north, height]):.4f}"


def sexagesimal(*position):
    *seconds, slope = map(float, shot(*position, 360 * 3600).split())
    angles = (f"{s // 3600 + s // 60 % 60 / 100 + s % 60 / 1e4:.6f}" for s in seconds)
    return f"{' '.join(angles)} {slope}"


MIDNIGHT = 86_400 - 1_750_000_000 % 86_400 - 30
FORMS = {
    "mirrored": (lambda k, t, e, n, h: f"{t} {n} {e} {h}", 0),
    "numbered": (lambda k, t, e, n, h: f"{k},{t},{e},{n},{h},5", 0),
    "uptime in ms": (lambda k, t, e, n, h: f"{(t - 1.75e9) * 1e3:.0f} {e} {n} {h}", -1.75e9),
    "local time": (lambda k, t, e, n, h: f"{written(t + 7200, '%F %T.%f')};{e};{n};{h}", 7200),
    "past midnight": (
        lambda k, t, e, n, h: f"{written(t + MIDNIGHT, '%T.%f')} {e} {n} {h}",
        MIDNIGHT,
    ),
    "clock steps": (lambda k, t, e, n, h: f"{t - 5 * (k > 345)} {e} {n} {h}", 0),
    "gon": (lambda k, t, *p: f"{k} {shot(*p, 400)} {t - 1.75e9 + 4737}", 4737 - 1.75e9),
    "degrees": (lambda k, t, *p: f"{t} {shot(*p, 360)}", 0),
    "D.MMSS": (lambda k, t, *p: f"{k} {sexagesimal(*p)} {t}", 0),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_of_the_truth_scores_as_the_clean_one(evaluate, clean, form):
    row, late = FORMS[form]
    figures = evaluate(table(row))
    assert figures["ate_rmse"] == pytest.approx(clean["ate_rmse"], rel=0.03)
    assert figures["clock_offset"] == pytest.approx(clean["clock_offset"] + late, abs=0.002)
    assert figures["mirrored"] == (form == "mirrored")
    assert figures["rotation_rmse_deg"] is None


@pytest.mark.parametrize("form", ["%d/%m/%Y %T.%f", "%m/%d/%Y %I:%M:%S.%f %p"])
def test_the_estimate_tells_the_day_from_the_month(tmp_path, form):
    earlier = 10 * 86_400  # the 5th of June
    rows = table(lambda k, t, e, n, h: f"{written(t - earlier, form)},{e},{n},{h}")
    (tmp_path / "truth").write_text(rows)
    trajectory = Trajectory(stamps(TIMES - earlier), poses_at(TIMES))
    figures = score(trajectory, read_prism_track(tmp_path / "truth"), LEVER).figures
    assert figures["clock_offset"] == pytest.approx(0, abs=0.004)


@pytest.mark.parametrize(("unit", "metres", "late"), [("ft", 0.3048, 0), ("mm", 0.001, 3600)])
def test_other_units_are_named(evaluate, clean, unit, metres, late):
    rows = table(lambda k, t, *p: " ".join(map(str, [t + late, *np.array(p) / metres])))
    with pytest.raises(InputError, match=f"--unit {unit}"):
        evaluate(rows)
    assert evaluate(rows, "--unit", unit)["ate_rmse"] == pytest.approx(clean["ate_rmse"], rel=0.01)


def test_no_false_offset_is_taken_from_another_drive_or_from_motion_that_repeats():
    with pytest.raises(InputError, match="reveals no offset"):
        score(Trajectory(stamps(TIMES), poses_at(90 - TIMES * 1.1)), station(7200))
    poses = poses_at(TIMES, 0.0)
    poses[:, 0, 3] += np.sin(TIMES)
    track = PrismTrack(stamps(TIMES + 7200), poses[:, :3, 3])
    with pytest.raises(InputError, match="repeats"):
        score(Trajectory(stamps(TIMES), poses), track)


def test_a_wild_fix_and_a_leap_do_not_hide_the_offset():
    track, poses = station(900), poses_at(TIMES)
    track.positions[50] += 5
    poses[400:, 0, 3] += 2
    figures = score(Trajectory(stamps(TIMES), poses), track).figures
    assert figures["clock_offset"] == pytest.approx(900, abs=0.02)
    assert "at 1 single fixes" in figures["warnings"][0]


def test_a_lost_estimate_is_scored_with_a_warning():
    poses = poses_at(TIMES)
    poses[:, 0, 3] = poses[:, 0, 3].clip(max=20)
    figures = score(Trajectory(stamps(TIMES), poses), station()).figures
    assert figures["ate_rmse"] > 10
    assert "fits poorly" in figures["warnings"][0]


def test_only_the_revealed_parts_of_a_lever_arm_are_fitted():
    poses = np.array([from_vector(np.array([0, 0, np.sin(t), t, np.cos(t / 3), 0])) for t in TIMES])
    track = PrismTrack(stamps(TIMES + 0.2), apply(GRID, (poses @ [*LEVER, 1])[:, :3]))
    poses[:, :3, 3] *= 1.01
    figures = score(Trajectory(stamps(TIMES), poses), track).figures
    assert figures["lever_arm_source"] == "fitted xy"
    assert figures["lever_arm"] == pytest.approx([*LEVER[:2], 0], abs=0.01)
    assert figures["ate_rmse"] == pytest.approx(0.01 * TIMES.std(), rel=0.03)
    straight = Trajectory(stamps(TIMES), poses_at(TIMES, 0.0))
    figures = score(straight, replace(station(surge=0.0), lever_arm=None)).figures
    assert (figures["lever_arm"], figures["lever_arm_source"]) == ([0, 0, 0], "unobservable")
    assert figures["mirrored"] is None


def test_real_orientations_give_a_rotation_error(tmp_path):
    write_trajectory(tmp_path / "truth", Trajectory(stamps(TIMES), GRID @ poses_at(TIMES)))
    nods = [
        from_vector(np.array([0, np.radians(k % 2 * 2), 0, 0, 0, 0])) for k in range(len(TIMES))
    ]
    trajectory = Trajectory(stamps(TIMES), poses_at(TIMES) @ nods)
    figures = score(trajectory, read_prism_track(tmp_path / "truth"), offset=0.0).figures
    assert figures["rotation_rmse_deg"] == pytest.approx(1.0, abs=0.01)


def test_check_points_are_scored_at_the_stops():
    moving = np.interp(
        TIMES, [0, 2, 9, 12, 25, 28, 33, 36, 57], np.repeat([0, 7, 20, 25, 46], 2)[:9]
    )
    trajectory = Trajectory(stamps(TIMES), poses_at(moving))
    points = 1.002 * (poses_at(np.array([20, 0, 46, 7, 25.0])) @ [*LEVER, 1])[:, :3]
    track = PrismTrack(stamps(np.empty(0)), apply(GRID, np.vstack([points, [9, 9, 0]])), LEVER)
    figures = score(trajectory, track).figures
    assert figures["ate_rmse"] == pytest.approx(0.002 * points[:, 0].std(), rel=0.02)
    assert (figures["fixes"], figures["clock_offset"]) == (5, None)
    with pytest.raises(InputError, match=r"no times.*stood still"):
        score(drifting(), track)
    with pytest.raises(InputError, match=r"no times.*do not match"):
        score(trajectory, replace(track, positions=track.positions * 1.3))


def record(path, track, stamps_ns, lidar_late=0.0):
    with BagWriter.create(path) as bag:
        for stamp_ns in stamps(np.arange(5) / 10).tolist():
            bag.scan(
                stamp_ns + 110_000_000, Scan(stamp_ns + int(lidar_late * 1e9), np.ones((3, 3)))
            )
        for arrival, stamp, point in zip(track.stamps_ns, stamps_ns, track.positions, strict=True):
            bag.prism(int(arrival) + 10_000_000, int(stamp), point)
    return path


@pytest.mark.parametrize("fault", ["zero", "some zero", "step", "swapped"])
def test_a_bag_with_faulty_stamps_scores_as_the_clean_one(evaluate, clean, tmp_path, fault):
    track = station()
    stamps_ns, rows = track.stamps_ns, np.arange(len(track.stamps_ns))
    if fault == "swapped":
        track = replace(track, stamps_ns=stamps_ns + 300_000_000 * (rows % 7 == 0))
    faulty = {
        "zero": 0 * stamps_ns,
        "some zero": stamps_ns * (rows % 9 > 0),
        "step": stamps_ns - 37 * 10**9 * (rows > 250),
    }
    figures = evaluate(record(tmp_path / "bag", track, faulty.get(fault, stamps_ns)))
    assert figures["ate_rmse"] == pytest.approx(clean["ate_rmse"], rel=0.02)
    assert abs(figures["clock_offset"]) < 0.02


def test_arrival_times_join_the_clocks_where_the_motion_cannot(tmp_path):
    track = station(surge=0.0)
    track = read_prism_track(record(tmp_path / "bag", track, track.stamps_ns, lidar_late=37))
    figures = score(Trajectory(stamps(TIMES + 37), poses_at(TIMES, 0.0)), track, LEVER).figures
    assert figures["clock_offset"] == pytest.approx(-37, abs=0.01)
    assert figures["clock_offset_source"] == "arrival"


def test_a_pose_topic_is_truth_and_a_goal_is_not(evaluate, clean, tmp_path):
    store, track = get_typestore(Stores.ROS2_HUMBLE), station()

    def new(kind, *fields):
        return store.types[kind.replace("/", "/msg/")](*fields)

    kind, level = "geometry_msgs/msg/PoseStamped", new("geometry_msgs/Quaternion", 0, 0, 0, 1)
    with Writer(tmp_path / "bag", version=8) as writer:
        topics = [writer.add_connection(t, kind, typestore=store) for t in ("/ms60", "/goal_pose")]
        for stamp_ns, point in zip(track.stamps_ns.tolist(), track.positions, strict=True):
            time = new("builtin_interfaces/Time", *divmod(stamp_ns, 10**9))
            pose = new("geometry_msgs/Pose", new("geometry_msgs/Point", *point), level)
            message = store.types[kind](new("std_msgs/Header", time, "grid"), pose)
            for topic in topics:
                writer.write(topic, stamp_ns, store.serialize_cdr(message, kind))
    figures = evaluate(tmp_path / "bag")
    assert figures["ate_rmse"] == pytest.approx(clean["ate_rmse"], abs=1e-6)
    assert figures["rotation_rmse_deg"] is None


def test_runs_are_compared_and_their_names_stay_text(evaluate, clean, tmp_path):
    stuck, page = tmp_path / "<b>x</script><i>.tum", tmp_path / "page.html"
    write_trajectory(stuck, Trajectory(stamps(TIMES), np.tile(np.eye(4), (len(TIMES), 1, 1))))
    rows = table(lambda k, t, e, n, h: f"{t + 3600} {e} {n} {h}")
    good, lost = evaluate(rows, "--report", page, others=[stuck])["runs"]
    assert (good["name"], lost["name"]) == ("run", "<b>x</script><i>.tum")
    assert good["ate_rmse"] == pytest.approx(clean["ate_rmse"], rel=0.01)
    assert (lost["clock_offset"], lost["clock_offset_source"]) == (
        good["clock_offset"],
        "another run",
    )
    assert "<td>&lt;b&gt;x&lt;/script" in page.read_text()
    assert '"name":"&lt;b&gt;x' in page.read_text()
    assert "<b>x<" not in page.read_text()
