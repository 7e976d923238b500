from dataclasses import replace
from itertools import combinations, product

import numpy as np
import pytest
import torch
from helpers import any_pose, close

from tunnel_slam import register
from tunnel_slam.errors import InputError
from tunnel_slam.formats.clouds import read_cloud, scan_files
from tunnel_slam.formats.trajectories import read_poses
from tunnel_slam.geometry import (
    apply,
    from_vector,
    invert,
    procrustes,
    to_vector,
)
from tunnel_slam.registration.checkpoint import load_model, new_model, shipped
from tunnel_slam.registration.learned import LearnedRegistrar
from tunnel_slam.registration.lmvr import EXTENT
from tunnel_slam.registration.lmvr_multiview import multiview_guesses
from tunnel_slam.registration.model_config import GENERAL
from tunnel_slam.registration.shape_features import shape_features
from tunnel_slam.registration.sparse import Convolution, KernelMap
from tunnel_slam.simulation.scenes import scene_scans
from tunnel_slam.training.descriptor_losses import pose_error
from tunnel_slam.training.general import scene_pairs
from tunnel_slam.training.job import train
from tunnel_slam.training.loop import Trainer, losses
from tunnel_slam.training.recipe import Recipe
from tunnel_slam.training.team import Team


def guess(registrar, source, target):
    return registrar.guesses(*registrar.describe_all([source, target]))[0]


@pytest.fixture(scope="module")
def scenes():
    return [scene_scans(kind, 130) for kind in ("hall", "street", "building", "object")]


@pytest.mark.parametrize("method", GENERAL)
def test_each_model_alone_registers_unseen_scenes(scenes, method):
    registrar, right = LearnedRegistrar.load(method, shipped(method, "general")), []
    for ((target, here), (source, there), *_), metres in zip(scenes, (0.3, 1, 1, 0.3), strict=True):
        turn = any_pose(len(source), 0)
        found = guess(registrar, apply(turn, source), target) @ turn
        right.append(close(found, invert(here) @ there, metres, 15))
    assert sum(right) >= 3
    assert shipped(method, "general").stat().st_size < 5e6


@pytest.mark.parametrize("method", GENERAL)
def test_each_model_alone_registers_real_scans_5_m_apart(data, method):
    files, poses = scan_files(data / "nclt" / "scans"), read_poses(data / "nclt" / "poses.txt")
    registrar, right = LearnedRegistrar.load(method, shipped(method, "general")), []
    for first in range(40, 880, 170):
        apart = np.linalg.norm(poses[first:, :3, 3] - poses[first, :3, 3], axis=1)
        second, turn = first + np.argmax(apart > 4.7), from_vector(np.eye(6)[2] * first)
        source, target = (read_cloud(files[index])[:, :3] for index in (second, first))
        found = guess(registrar, apply(turn, source), target)
        right.append(close(found @ turn, invert(poses[first]) @ poses[second], 1, 5))
    assert np.mean(right) >= 0.8


@pytest.mark.parametrize(("method", "scale"), [*zip(GENERAL, (1, 0.02, 30, 1000, 1), strict=True)])
def test_register_needs_no_setting_for_the_scale(scenes, method, scale):
    (target, here), (source, there), *_ = scenes[0]
    truth, moved = invert(here) @ there, any_pose(1, 20 * scale)
    truth[:3, 3] *= scale
    found = register(apply(moved, source * scale), target * scale, method)
    assert (found.method, found.accepted) == (method, True)
    assert close(found.transform @ moved, truth, 0.03 * scale, 0.5)


def test_lmvr_synchronises_a_street_and_leaves_out_a_stranger(scenes):
    scans, registrar = scenes[1][:4], LearnedRegistrar.load("lmvr", shipped("lmvr", "general"))
    found = multiview_guesses(registrar, [*(cloud for cloud, _ in scans), 20 * scenes[3][0][0]])
    assert list(found) == list(combinations(range(4), 2))
    for (i, j), transform in found.items():
        assert close(transform, invert(scans[i][1]) @ scans[j][1], 1, 3)
    assert np.allclose(found[0, 1] @ found[1, 2], found[0, 2], atol=1e-4)


@pytest.mark.parametrize("method", ["dgr", "lmvr", "cdmct"])
@pytest.mark.slow
def test_training_lowers_the_loss(method):
    torch.manual_seed(0)
    model = new_model(GENERAL[method])
    pair, trainer = scene_pairs(6, model.config, False)[0], Trainer(model, 10, False, Team())
    before = sum(losses(model, pair, np.random.default_rng(0)))
    for _ in range(10):
        trainer.step([pair])
    assert sum(losses(model, pair, np.random.default_rng(0))) < 0.97 * before


@pytest.mark.slow
def test_an_ablation_is_trained_and_stored_as_such(tmp_path):
    out = tmp_path / "model.safetensors"
    assert train(out, Recipe(method="cdmct", steps=2, worlds=1, without=("mcde",)))
    model = load_model(out)
    assert model.config == replace(GENERAL["cdmct"], without=("mcde",))
    assert len(model.state_dict()) < len(new_model(GENERAL["cdmct"]).state_dict())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "dgr", "scenes": "tunnel"}, "have a form for tunnels"),
        ({"method": "dgr", "without": ("mcde",)}, "for training cdmct"),
        ({"method": "cdmct", "without": ("decoder",)}, "has no 'decoder'"),
        ({"scenes": "forest"}, "unknown scenes"),
    ],
)
def test_a_wrong_recipe_is_named(options, message):
    with pytest.raises(InputError, match=message):
        Recipe(**options)


@pytest.mark.parametrize("stride", [1, 2])
def test_a_sparse_convolution_equals_the_dense_one(stride):
    torch.manual_seed(stride)
    layer, filled = Convolution(3, 2, 5), torch.rand(6, 6, 6) < 0.3
    grid, sites = torch.randn(2, 6, 6, 6) * filled, filled.nonzero().numpy()
    kinds = [sum(step != 0 for step in offset) for offset in product((-1, 0, 1), repeat=3)]
    kernel = layer.mix.weight.view(5, 4, 2)[:, kinds].transpose(1, 2).reshape(5, 2, 3, 3, 3)
    dense = torch.nn.functional.conv3d(grid[None], kernel, layer.mix.bias, stride, 1)[0]
    outputs = np.unique(sites // stride, axis=0)
    found = layer(grid[:, filled].T, KernelMap.of(sites, stride * outputs, torch.device("cpu")))
    assert torch.allclose(found, layer.norm(dense.permute(1, 2, 3, 0)[tuple(outputs.T)]), atol=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_the_pose_loss_has_the_gradient_of_procrustes(seed):
    rng = np.random.default_rng(seed)
    truth, source = any_pose(seed, 5), rng.normal(0, 10, (60, 3))
    target, weights = apply(truth, source) + rng.normal(0, 0.3, (60, 3)), rng.uniform(0.2, 1, 60)

    def error(shares):
        return to_vector(procrustes(source, target, shares) @ invert(truth)) / np.repeat(
            [1, EXTENT], 3
        )

    change = rng.normal(0, 1e-4, 60)
    slopes = torch.autograd.functional.jacobian(
        lambda w: pose_error(source, target, w, truth), torch.tensor(weights)
    )
    expected = error(weights + change) - error(weights)
    assert np.linalg.norm(slopes.numpy() @ change - expected) < 0.05 * np.linalg.norm(expected)


def test_shape_features_follow_the_shape_and_not_its_pose():
    points = scene_pairs(6, GENERAL["dgr"], False)[0].source.points
    own, turned = (shape_features(p).astype(float) for p in (points, apply(any_pose(2, 5), points)))
    assert np.abs(own - turned).mean() < 0.4 * np.abs(own - turned[::-1]).mean()
