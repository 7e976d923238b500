import json
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import assert_one_line

from tunnel_slam import register
from tunnel_slam.errors import InputError
from tunnel_slam.formats.clouds import write_laz
from tunnel_slam.geometry import apply, from_vector, invert, separation, to_vector
from tunnel_slam.registration.attention import AttentionLayer, StructureEmbedding
from tunnel_slam.registration.checkpoint import load_model, shipped
from tunnel_slam.registration.model_config import ModelConfig
from tunnel_slam.registration.pairwise import METHODS
from tunnel_slam.registration.sinkhorn import assignment, slack_assignment
from tunnel_slam.simulation.building import Building
from tunnel_slam.simulation.stations import scan_pairs
from tunnel_slam.simulation.tunnel import coripe_like
from tunnel_slam.training.loop import succeeded


@pytest.fixture(scope="module")
def pairs():
    return [pair for seed in range(110, 118) for pair in scan_pairs(coripe_like(seed), 4)[:2]]


@pytest.mark.parametrize(
    ("method", "estimator", "columns", "least"),
    [
        ("geotransformer", None, 4, 0.9),
        ("geotransformer", "ransac", 4, 0.9),
        ("geotransformer", None, 3, 0.75),
        ("cofinet", None, 4, 0.73),
    ],
)
@pytest.mark.slow
def test_the_shipped_models_alone_register_unseen_tunnels(pairs, method, estimator, columns, least):
    right = []
    for source, target, truth in pairs[:: 2 if estimator else 1]:
        found = register(source[:, :columns], target[:, :columns], method, False, None, estimator)
        right.append(succeeded(found.transform, truth))
        assert right[-1] or not found.accepted
    assert np.mean(right) >= least
    assert shipped(method).stat().st_size < 5e6


def test_auto_is_accurate_and_its_covariance_says_how(pairs):
    errors, sigmas = [], []
    for source, target, truth in pairs:
        found = register(source, target)
        assert found.accepted
        assert found.overlap > 0.5
        errors.append(to_vector(invert(found.transform) @ truth))
        sigmas.append(np.sqrt(errors[-1] @ np.linalg.solve(found.covariance, errors[-1]) / 6))
    degrees, metres = np.linalg.norm(np.reshape(errors, (-1, 2, 3)), axis=2).mean(0) * [57.3, 1]
    assert metres < 0.02
    assert degrees < 0.3
    assert 0.3 < np.median(sigmas) < 2


@pytest.mark.slow
def test_the_command_takes_any_format_and_scale_and_draws_the_pair(pairs, tmp_path, command):
    source, target, truth = pairs[0]
    np.savetxt(tmp_path / "source.xyz", source / [1, 1, 1, 255], "%.4f")
    write_laz(tmp_path / "target.laz", target)
    line = [
        "register",
        tmp_path / "source.xyz",
        tmp_path / "target.laz",
        "--draw",
        tmp_path / "pair.html",
    ]
    found = json.loads(command(*line, "--json").stdout)
    assert (found["method"], found["accepted"], found["reason"]) == ("geotransformer", True, "")
    assert separation(np.array(found["transform"]), truth)[0] < 0.03
    assert np.shape(found["covariance"]) == (6, 6)
    assert "After, from above" in (tmp_path / "pair.html").read_text()
    assert_one_line(command(*line), "already exists")


def test_weights_of_format_1_still_register(pairs):
    stored = Path(__file__).parent / "stored" / "weights_v1.safetensors"
    assert load_model(stored).config == ModelConfig(inputs=6)
    for source, target, truth in pairs[::6]:
        assert succeeded(register(source, target, "auto", False, stored).transform, truth)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "icp"}, "unknown method"),
        ({"estimator": "best"}, "unknown estimator"),
        ({"method": "fpfh", "weights": "model.safetensors"}, "no weights"),
        ({"method": "cofinet", "weights": shipped("geotransformer")}, "holds a geotransformer"),
        ({"weights": __file__}, "not a readable"),
        ({"weights": "absent.safetensors"}, "does not exist"),
    ],
)
def test_a_wrong_option_is_named(pairs, options, message):
    with pytest.raises(InputError, match=message):
        register(*pairs[0][:2], **options)


def test_fpfh_registers_rooms_in_survey_coordinates():
    (target, here), (source, there) = list(Building(118).scans(2.0, 1.0))[:2]
    grid = from_vector(np.array([0, 0, 2.0, 4e5, 5e6, 200]))
    found = register(source, apply(grid, target.astype(float)))
    assert (found.method, found.accepted) == ("fpfh", True)
    assert separation(found.transform, grid @ invert(here) @ there)[0] < 0.03


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.slow
def test_degenerate_clouds_are_not_accepted(pairs, method):
    rng, scan = np.random.default_rng(0), pairs[0][0][::4]
    box = rng.uniform(-9, 9, (3000, 3))
    plane, line, speck = box * [1, 1, 0] - [0, 0, 1], box * [1, 0, 0] - [0, 0, 1], box * 1e-6
    unusable = [np.empty((0, 3)), np.full((500, 3), np.nan), np.full((500, 4), np.inf), box[:20]]
    for cloud in (*unusable, np.ones((500, 4)), plane, line):
        assert not register(cloud, cloud, method).accepted
        assert not register(cloud, scan, method).accepted
    for cloud in (box, speck, box * 1e7):
        found = register(scan, cloud, method)
        assert not found.accepted
        assert np.isfinite(found.transform).all()
    with pytest.raises(InputError, match="N x 3"):
        register(np.zeros((5, 2)), plane, method)


def test_sinkhorn_meets_its_marginals_and_ignores_padding():
    scores = torch.randn(2, 5, 6, generator=torch.Generator().manual_seed(0))
    rows, columns = torch.arange(5).expand(2, 5) < 4, torch.arange(6).expand(2, 6) < 3
    plan = assignment(scores, rows, columns, torch.tensor(1.0), 100)
    assert torch.allclose(plan.sum(2)[0], torch.tensor([1.0, 1, 1, 1, 0, 3]), atol=1e-4)
    assert torch.allclose(plan.sum(1)[1], torch.tensor([1.0, 1, 1, 0, 0, 0, 4]), atol=1e-4)


def test_geometric_attention_sees_shape_but_not_pose():
    torch.manual_seed(0)
    embed, layer = StructureEmbedding(32, 1.0, 32), AttentionLayer(32, geometric=True)
    nodes, features = 3 * torch.randn(12, 3), torch.randn(12, 32)
    moved = torch.from_numpy(apply(from_vector(np.arange(6.0)), nodes.numpy()))
    same, turned, stretched = (
        layer(features, features, embed(n)) for n in (nodes, moved, 2 * nodes)
    )
    assert (same - turned).abs().max() < 0.05 * (same - stretched).abs().max()


def test_the_slack_takes_what_the_real_points_leave():
    scores = torch.randn(1, 5, 6, generator=torch.Generator().manual_seed(0))
    plan = slack_assignment(scores, torch.arange(5)[None] < 4, torch.arange(6)[None] < 3, 100)[0]
    assert torch.allclose(plan[:4].sum(1), torch.ones(4), atol=1e-4)
    assert torch.allclose(plan[:, :3].sum(0), torch.ones(3), atol=1e-4)
    assert plan[4, :-1].sum() == plan[:-1, 3:-1].sum() == 0
