import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import assert_one_line

from tunnel_slam import Settings
from tunnel_slam.errors import InputError, OutputError
from tunnel_slam.geometry import apply, invert
from tunnel_slam.progress import silent
from tunnel_slam.registration.checkpoint import load_model, new_model
from tunnel_slam.registration.model_config import COMPACT, ModelConfig
from tunnel_slam.simulation.drive import START_NS, Drive
from tunnel_slam.simulation.motion import DriveSpec
from tunnel_slam.simulation.stations import PAIR_DISTANCE, scattered_scans
from tunnel_slam.simulation.tunnel import coripe_like
from tunnel_slam.training.job import train
from tunnel_slam.training.labels import given_poses, tracked_poses
from tunnel_slam.training.loop import Trainer, losses
from tunnel_slam.training.pairs import augment, pairs_within
from tunnel_slam.training.recipe import Recipe
from tunnel_slam.training.recorded import split_by_place
from tunnel_slam.training.simulated import world_scans
from tunnel_slam.training.team import Team


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path, rows = tmp_path_factory.mktemp("scans"), []
    for index, (cloud, pose) in enumerate(scattered_scans(coripe_like(123), 20)):
        np.save(path / f"scan{index}.npy", cloud[::3])
        rows.append(pose[:3].ravel())
    np.savetxt(path / "poses.txt", rows)
    return path


def weights(path):
    return torch.cat([tensor.flatten() for tensor in load_model(path).state_dict().values()])


@pytest.mark.parametrize("method", COMPACT)
@pytest.mark.slow
def test_training_lowers_both_losses(method):
    torch.manual_seed(0)
    model = new_model(COMPACT[method])
    pair = pairs_within(world_scans(3, model.config), PAIR_DISTANCE)[0]
    trainer, seen = (
        Trainer(model, 40, False, Team()),
        augment(pair, model.config, np.random.default_rng(0)),
    )
    before = torch.stack(losses(model, seen, np.random.default_rng(0)))
    for _ in range(40):
        trainer.step([pair])
    assert (torch.stack(losses(model, seen, np.random.default_rng(0))) < 0.97 * before).all()


@pytest.mark.slow
def test_train_writes_weights_that_load(tmp_path, command):
    out = tmp_path / "model.safetensors"
    assert "recall after" in command("train", "--out", out, "--worlds", 1, "--steps", 2).stdout
    assert load_model(out).config == ModelConfig()
    assert_one_line(command("train", "--out", out), "already exists")


@pytest.mark.slow
def test_a_resumed_tuning_ends_as_an_unbroken_one(folder, tmp_path):
    recipe, said, steps = Recipe(folder, steps=4), [], []
    whole, parts = tmp_path / "whole.safetensors", tmp_path / "parts.safetensors"
    assert train(whole, recipe, tell=said.append)
    assert float(re.search(r"before: ([\d.]+)%", " ".join(said))[1]) > 60
    assert not train(parts, recipe, training=steps.append, interrupted=lambda: len(steps) == 2)
    assert not torch.equal(weights(whole), weights(parts))
    with pytest.raises(OutputError, match="--resume"):
        train(parts, recipe)
    with pytest.raises(InputError, match="other arguments"):
        train(parts, replace(recipe, steps=5), resume=True)
    assert train(parts, recipe, resume=True)
    assert torch.equal(weights(whole), weights(parts))
    assert sorted(tmp_path.iterdir()) == [parts, whole]


@pytest.mark.slow
def test_two_processes_share_their_gradients(folder, tmp_path):
    alone, together = tmp_path / "alone.safetensors", tmp_path / "together.safetensors"
    train(alone, Recipe(folder, "cofinet", steps=2))
    line = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    line += ["--nproc-per-node=2", "-m", "tunnel_slam", "train", folder, "--method=cofinet"]
    done = subprocess.run(
        [*line, "--steps=2", "--out", together], capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("cofinet on 2 x") == done.stdout.count("recall after") == 1
    # The leader draws the same pairs as when alone, so any difference came from the other process.
    assert 1e-4 < (weights(alone) - weights(together)).abs().max() < 0.01


def test_no_piece_of_wall_is_in_both_training_and_validation(folder):
    (scans,) = given_poses(folder, folder / "poses.txt", ModelConfig(), print, silent)
    split = split_by_place([scans + scans[::-1]], ModelConfig())  # there and back
    poses = {scan.view.view_from_scan.tobytes(): scan.world_from_scan for scan in scans}

    def chainages(pairs):
        views = [view for pair in pairs for view in (pair.source, pair.target)]
        moves = [poses[v.view_from_scan.tobytes()] @ invert(v.view_from_scan) for v in views]
        points = np.concatenate([apply(m, v.points) for m, v in zip(moves, views, strict=True)])
        return points[:, 0]

    assert chainages(split.training).max() < chainages(split.validation).min() + 0.5


def longest_stretch(bag, **options):
    recipe = Recipe(bag, settings=Settings.of({"registrar.enabled": False}), **options)
    scans = max(tracked_poses(bag, recipe, ModelConfig(), print, silent), key=len)
    return np.array([scan.world_from_scan[:3, 3] for scan in scans])


@pytest.mark.slow
def test_the_station_corrects_the_labels(tmp_path):
    drive = Drive(coripe_like(124), DriveSpec(5.0, 2.0), image_size=None)
    drive.record(tmp_path / "bag")
    times, steps = np.arange(0, drive.motion.duration, 0.1), []
    for scale in (1.0, 1.1):
        track = scale * drive.motion.poses(times)[:, :3, 3]
        np.savetxt(tmp_path / "truth.txt", np.column_stack([START_NS / 1e9 + times, track]))
        positions = longest_stretch(
            tmp_path / "bag", truth=tmp_path / "truth.txt", lever_arm=(0, 0, 0)
        )
        steps.append(np.linalg.norm(positions[11] - positions[4]))
    assert steps[1] / steps[0] == pytest.approx(1.1, abs=0.02)


@pytest.mark.slow
def test_where_the_run_slides_only_the_station_gives_labels(tmp_path):
    bare = replace(coripe_like(124), laser_stains=0.0, fixtures=())
    drive = Drive(bare, DriveSpec(5.0, 2.0), image_size=None)
    drive.record(tmp_path / "surveyed")
    assert np.ptp(longest_stretch(tmp_path / "surveyed")[:, 0]) > 2
    drive.station.positions[:] = np.nan
    drive.record(tmp_path / "unsurveyed")
    assert len(longest_stretch(tmp_path / "unsurveyed")) == 1


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (np.eye(4)[:3].reshape(1, 12), "1 poses for 20 scans"),
        (np.ones((20, 12)), "not a rotation"),
        (np.tile(np.eye(4).ravel(), (20, 1)), "too few trusted pairs"),
    ],
)
def test_unusable_poses_are_named(folder, tmp_path, rows, message):
    np.savetxt(tmp_path / "poses.txt", rows)
    with pytest.raises(InputError, match=message):
        train(tmp_path / "model.safetensors", Recipe(folder, poses=tmp_path / "poses.txt"))
