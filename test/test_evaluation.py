import json

import numpy as np
import pytest
from evo.core import metrics, sync
from evo.tools import file_interface
from helpers import assert_one_line

from tunnel_slam.evaluation.score import score
from tunnel_slam.formats.stations import PrismTrack, read_prism_track
from tunnel_slam.formats.trajectories import read_trajectory, write_trajectory
from tunnel_slam.geometry import apply, from_vector
from tunnel_slam.sensors import Trajectory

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


@pytest.mark.parametrize("late", [0.0, 0.237, -1.5, 37.0])
def test_the_clock_offset_is_found_and_lost_lock_costs_nothing(late):
    figures = score(Trajectory(stamps(TIMES), poses_at(TIMES)), station(late, noise=0.001)).figures
    assert figures["clock_offset"] == pytest.approx(late, abs=0.004)
    assert figures["ate_rmse"] < 0.003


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


def test_truth_from_another_time_is_refused(tmp_path, command):
    for name, shift in (("estimate", 0), ("truth", 5000)):
        write_trajectory(tmp_path / name, Trajectory(stamps(TIMES + shift), poses_at(TIMES)))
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
