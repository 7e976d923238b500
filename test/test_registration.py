import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import assert_one_line

from tunnel_slam import register
from tunnel_slam.errors import InputError
from tunnel_slam.geometry import apply, from_vector, invert, separation
from tunnel_slam.registration.attention import AttentionLayer, StructureEmbedding
from tunnel_slam.registration.checkpoint import SHIPPED, load_model
from tunnel_slam.registration.geotransformer import GeoTransformer, ModelConfig
from tunnel_slam.registration.sinkhorn import assignment
from tunnel_slam.simulation.building import Building
from tunnel_slam.simulation.stations import PAIR_DISTANCE, nearby_pairs, scattered_scans
from tunnel_slam.simulation.tunnel import coripe_like
from tunnel_slam.training.loop import succeeded, train
from tunnel_slam.training.losses import losses
from tunnel_slam.training.pairs import simulated_pairs


def pairs_in(tunnel, scans=5):
    clouds, poses = zip(*scattered_scans(tunnel, scans), strict=True)
    return [(clouds[j], clouds[i], invert(poses[i]) @ poses[j]) for i, j in nearby_pairs(poses)]


def test_the_shipped_model_alone_registers_unseen_tunnels():
    pairs = [pair for seed in range(110, 116) for pair in pairs_in(coripe_like(seed))[::2]]
    found = [
        register(source, target, "geotransformer", refine=False) for source, target, _ in pairs
    ]
    right = [
        succeeded(result.transform, truth)
        for result, (_, _, truth) in zip(found, pairs, strict=True)
    ]
    assert len(pairs) >= 20
    assert np.mean(right) >= 0.6
    assert SHIPPED.stat().st_size < 5e6


def test_auto_refines_at_any_reflectivity_scale(tmp_path, command):
    source, target, truth = pairs_in(coripe_like(116))[0]
    np.save(tmp_path / "source.npy", source / [1, 1, 1, 255])
    np.save(tmp_path / "target.npy", target)
    found = json.loads(
        command("register", tmp_path / "source.npy", tmp_path / "target.npy", "--json").stdout
    )
    assert (found["method"], found["accepted"]) == ("geotransformer", True)
    assert separation(np.array(found["transform"]), truth)[0] < 0.05


def test_a_bare_tube_is_never_accepted():
    pairs = pairs_in(replace(coripe_like(117), laser_stains=0.0, fixtures=()), 4)
    reasons = [register(source, target).reason for source, target, _ in pairs]
    assert reasons
    assert all(reason.startswith("ambiguous") for reason in reasons)


def test_fpfh_registers_rooms_in_survey_coordinates():
    (target, here), (source, there) = list(Building(118).scans(2.0, 1.0))[:2]
    grid = from_vector(np.array([0, 0, 2.0, 4e5, 5e6, 200]))
    found = register(source, apply(grid, target.astype(float)))
    assert (found.method, found.accepted) == ("fpfh", True)
    assert separation(found.transform, grid @ invert(here) @ there)[0] < 0.03


@pytest.mark.parametrize("method", ["auto", "geotransformer", "fpfh"])
def test_degenerate_clouds_are_not_accepted(method):
    rng = np.random.default_rng(0)
    plane, line = rng.uniform(-9, 9, (2, 3000, 3)) * np.array([[[1, 1, 0]], [[1, 0, 0]]]) + [
        0,
        0,
        -1,
    ]
    for cloud in (np.empty((0, 3)), np.full((500, 3), np.nan), np.ones((500, 4)), plane, line):
        assert not register(cloud, cloud, method).accepted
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
    embed, layer = StructureEmbedding(32, 1.0), AttentionLayer(32, geometric=True)
    nodes, features = 3 * torch.randn(12, 3), torch.randn(12, 32)
    moved = torch.from_numpy(apply(from_vector(np.arange(6.0)), nodes.numpy()))
    same, turned, stretched = (
        layer(features, features, embed(n)) for n in (nodes, moved, 2 * nodes)
    )
    assert (same - turned).abs().max() < 0.05 * (same - stretched).abs().max()


def test_training_lowers_both_losses():
    torch.manual_seed(0)
    model, pair = GeoTransformer(ModelConfig()), simulated_pairs(0, 0.3, PAIR_DISTANCE)[0]

    def measured():
        target, source = (model.encode(v.points, v.features) for v in (pair.target, pair.source))
        return torch.stack(
            losses(model, target, source, pair.view_transform, np.random.default_rng(0))
        )

    before = measured()
    list(train(model, [pair], 50))
    assert (measured() < 0.95 * before).all()


def test_train_writes_weights_that_load(tmp_path, command):
    out = tmp_path / "model.safetensors"
    assert "validation recall" in command("train", "--out", out, "--worlds", 1, "--steps", 2).stdout
    assert load_model(out).config == ModelConfig()
    assert_one_line(command("train", "--out", out), "already exists")
    out.write_bytes(b"not weights")
    with pytest.raises(InputError, match="weights file"):
        load_model(out)
