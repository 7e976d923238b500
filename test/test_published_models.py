"""The full-size GeoTransformer against its description, written out again with plain formulas."""

import math
import os

import numpy as np
import pytest
import torch
from torch.nn import functional

from tunnel_slam import register
from tunnel_slam.errors import InputError
from tunnel_slam.registration.checkpoint import load_model, save_model
from tunnel_slam.registration.model_config import PUBLISHED
from tunnel_slam.registration.views import view_of
from tunnel_slam.training.loop import Trainer
from tunnel_slam.training.pairs import Pair
from tunnel_slam.training.team import Team

SIZES = {"3dmatch": (4, 256), "kitti": (5, 128)}  # stages, transformer width
BUFFERS = ("kernel_points", "div_term")


def authors_shapes(stages, width):
    shapes = {"optimal_transport.alpha": ()}

    def norm(name, size):
        shapes.update({f"{name}.weight": (size,), f"{name}.bias": (size,)})

    def linear(name, inputs, outputs):
        shapes.update({f"{name}.weight": (outputs, inputs), f"{name}.bias": (outputs,)})

    def unary(name, inputs, outputs):
        linear(f"{name}.mlp", inputs, outputs)
        norm(f"{name}.norm.norm", outputs)

    def kpconv(name, inputs, outputs):
        parts = {"weights": (15, inputs, outputs), "bias": (outputs,), "kernel_points": (15, 3)}
        shapes.update({f"{name}.KPConv.{part}": shape for part, shape in parts.items()})

    def residual(name, inputs, outputs):
        unary(f"{name}.unary1", inputs, outputs // 4)
        kpconv(name, outputs // 4, outputs // 4)
        norm(f"{name}.norm_conv.norm", outputs // 4)
        unary(f"{name}.unary2", outputs // 4, outputs)
        if inputs != outputs:
            unary(f"{name}.unary_shortcut", inputs, outputs)

    kpconv("backbone.encoder1_1", 1, 64)
    norm("backbone.encoder1_1.norm.norm", 64)
    residual("backbone.encoder1_2", 64, 128)
    for stage in range(2, stages + 1):
        w = 32 * 2**stage
        for block, widths in enumerate([(w, w), (w, 2 * w), (2 * w, 2 * w)], 1):
            residual(f"backbone.encoder{stage}_{block}", *widths)
    if stages == 5:
        unary("backbone.decoder4", 3072, 1024)
    unary("backbone.decoder3", 1536, 512)
    linear("backbone.decoder2.mlp", 768, 256)
    shapes["transformer.embedding.embedding.div_term"] = (width // 2,)
    linear("transformer.embedding.proj_d", width, width)
    linear("transformer.embedding.proj_a", width, width)
    linear("transformer.in_proj", 64 * 2**stages, width)
    linear("transformer.out_proj", width, 256)
    for index in range(6):
        layer = f"transformer.transformer.layers.{index}"
        for letter in "qkv" if index % 2 else "qkvp":
            linear(f"{layer}.attention.attention.proj_{letter}", width, width)
        linear(f"{layer}.attention.linear", width, width)
        linear(f"{layer}.output.expand", width, 2 * width)
        linear(f"{layer}.output.squeeze", 2 * width, width)
        norm(f"{layer}.attention.norm", width)
        norm(f"{layer}.output.norm", width)
    return shapes


def checkpoint(folder, kind):
    torch.manual_seed(0)
    state = {}
    for name, shape in authors_shapes(*SIZES[kind]).items():
        state[name] = torch.randn(shape) / (math.sqrt(shape[1]) if len(shape) > 1 else 4)
        if name.endswith("norm.weight"):
            state[name] += 1
        if name.endswith("kernel_points"):
            state[name] *= 0.3 * PUBLISHED[kind].radius * 2 ** int(name[len("backbone.encoder")])
    path = folder / f"geotransformer-{kind}.pth.tar"
    torch.save({"model": state, "epoch": 40, "iteration": 9}, path)
    return path, state


def bumpy(seed, size):
    x, y = np.random.default_rng(seed).uniform(-1, 1, (2, 700))
    return size * np.column_stack([x, y, 1 + 0.3 * np.sin(3 * x) * np.cos(4 * y)])


@pytest.mark.parametrize(
    ("kind", "tensors", "parameters", "buffered"),
    [("3dmatch", 269, 9_829_377, 623), ("kitti", 316, 25_499_137, 694)],
)
def test_names_shapes_and_counts(tmp_path, kind, tensors, parameters, buffered):
    path, state = checkpoint(tmp_path, kind)
    assert len(state) == tensors
    assert sum(t.numel() for name, t in state.items() if name.endswith(BUFFERS)) == buffered
    assert sum(t.numel() for t in state.values()) == parameters + buffered
    model = load_model(path)
    assert model.config == PUBLISHED[kind]
    cancelled_biases = 3 * SIZES[kind][1]
    assert sum(p.numel() for p in model.parameters()) == parameters - cancelled_biases


class Plain:
    def __init__(self, state, config):
        self.state, self.config = state, config

    def affine(self, name):
        return self.state[f"{name}.weight"], self.state[f"{name}.bias"]

    def linear(self, name, x):
        return functional.linear(x, *self.affine(name))

    def norm(self, name, x):
        return functional.group_norm(x.T[None], 32, *self.affine(f"{name}.norm"))[0].T

    def unary(self, name, x):
        return self.norm(f"{name}.norm", self.linear(f"{name}.mlp", x))

    def near(self, clouds, stage, strided):
        """Queries x points of both clouds: the offsets, and which are neighbours."""
        masks = []
        for cloud in clouds:
            lists = (cloud.pools if strided else cloud.neighbours)[stage]
            masks.append(functional.one_hot(lists, len(cloud.points[stage]) + 1).sum(1)[:, :-1])
        queries, points = (
            torch.cat([c.points[s] for c in clouds]) for s in (stage + strided, stage)
        )
        return queries, points, torch.block_diag(*masks).bool(), self.config.sigma * 2**stage

    def kpconv(self, name, x, near):
        queries, points, mask, sigma = near
        total = 0
        for kernel_point, weights in zip(
            *(self.state[f"{name}.KPConv.{p}"] for p in ("kernel_points", "weights")), strict=True
        ):
            distances = torch.cdist((queries + kernel_point).double(), points.double()).float()
            total = total + ((1 - distances / sigma).clamp_min(0) * mask) @ x @ weights
        count = (mask & (x.sum(1) > 0)).sum(1, keepdim=True).clamp_min(1)
        return total / count + self.state[f"{name}.KPConv.bias"]

    def residual(self, name, x, near, limit=None):
        y = self.kpconv(name, functional.leaky_relu(self.unary(f"{name}.unary1", x), 0.1), near)
        y = self.unary(
            f"{name}.unary2", functional.leaky_relu(self.norm(f"{name}.norm_conv", y), 0.1)
        )
        if limit:
            x = torch.stack(
                [x[row].amax(0).clamp_min(0 if row.sum() < limit else -math.inf) for row in near[2]]
            )
        if x.shape != y.shape:
            x = self.unary(f"{name}.unary_shortcut", x)
        return functional.leaky_relu(x + y, 0.1)

    def backbone(self, clouds):
        near, first = self.near(clouds, 0, False), "backbone.encoder1_1"
        x = self.norm(f"{first}.norm", self.kpconv(first, torch.ones(len(near[0]), 1), near))
        stages = [self.residual("backbone.encoder1_2", functional.leaky_relu(x, 0.1), near)]
        for stage, limit in enumerate(self.config.neighbour_limits[:-1]):
            name, near = f"backbone.encoder{stage + 2}", self.near(clouds, stage + 1, False)
            x = self.residual(f"{name}_1", stages[-1], self.near(clouds, stage, True), limit)
            stages.append(self.residual(f"{name}_3", self.residual(f"{name}_2", x, near), near))

        def joined(x, stage):
            parts = x.split([len(cloud.points[stage + 1]) for cloud in clouds])
            copied = [
                part[torch.cdist(c.points[stage].double(), c.points[stage + 1].double()).argmin(1)]
                for c, part in zip(clouds, parts, strict=True)
            ]
            return torch.cat([torch.cat(copied), stages[stage]], 1)

        x = functional.leaky_relu(self.unary("backbone.decoder3", joined(stages[3], 2)), 0.1)
        return stages[3], self.linear("backbone.decoder2.mlp", joined(x, 1))

    def structure(self, nodes):
        def code(letter, values):
            phases = values[..., None] * 10000 ** (-torch.arange(0, 256, 2) / 256)
            sinusoid = torch.stack([phases.sin(), phases.cos()], -1).flatten(-2)
            return self.linear(f"transformer.embedding.proj_{letter}", sinusoid)

        b = nodes[None] - nodes[:, None]
        a = nodes[b.norm(dim=2).argsort(1)[:, 1:4]] - nodes[:, None]
        a, c = a[:, None], b[:, :, None]
        angles = torch.atan2(torch.linalg.cross(a, c).norm(dim=3), (a * c).sum(3) + 0.0)
        return code("d", b.norm(dim=2) / 0.2) + code("a", angles.rad2deg() / 15).amax(2)

    def attend(self, index, x, y, structure=None):
        name = f"transformer.transformer.layers.{index}"

        def heads(letter, rows):
            return self.linear(f"{name}.attention.attention.proj_{letter}", rows).unflatten(
                -1, (4, 64)
            )

        keys = heads("k", y)[None] + (0 if structure is None else heads("p", structure))
        shares = ((heads("q", x)[:, None] * keys).sum(3) / 8).softmax(1)
        x = x + self.linear(
            f"{name}.attention.linear",
            torch.einsum("ijh,jhc->ihc", shares, heads("v", y)).flatten(1),
        )
        x = functional.layer_norm(x, (256,), *self.affine(f"{name}.attention.norm"))
        x = x + self.linear(
            f"{name}.output.squeeze", self.linear(f"{name}.output.expand", x).relu()
        )
        return functional.layer_norm(x, (256,), *self.affine(f"{name}.output.norm"))

    def __call__(self, clouds):
        coarse, fine = self.backbone(clouds)
        ref, src = self.linear("transformer.in_proj", coarse).split(
            [len(c.points[3]) for c in clouds]
        )
        structures = [self.structure(cloud.points[3]) for cloud in clouds]
        for index in (0, 2, 4):
            ref, src = (
                self.attend(index, x, x, r) for x, r in zip((ref, src), structures, strict=True)
            )
            ref = self.attend(index + 1, ref, src)
            src = self.attend(index + 1, src, ref)
        ref, src = (
            functional.normalize(self.linear("transformer.out_proj", x)) for x in (ref, src)
        )
        return torch.cdist(ref, src), fine


@torch.no_grad()
def test_an_imported_model_computes_what_the_paper_describes(tmp_path):
    path, state = checkpoint(tmp_path, "3dmatch")
    model = load_model(path)
    target, source = (model.encode(view_of(bumpy(seed, 0.4), model.config)) for seed in (1, 2))
    ours = model.compare(target, source)
    distances, fine = Plain(state, model.config)([target.pyramid, source.pyramid])
    assert (ours.coarse - distances).abs().max() < 0.02 * distances.std()
    real = target.pyramid.patch_mask
    assert torch.allclose(ours.target_patches[real], fine[target.pyramid.patches[real]], atol=0.01)


@pytest.mark.slow
def test_an_imported_model_can_be_tuned_saved_and_used(tmp_path):
    model, cloud = load_model(checkpoint(tmp_path, "kitti")[0]), bumpy(3, 8.0)
    view, before = view_of(cloud, model.config), model.project_in.weight.clone()
    assert np.isfinite(Trainer(model, 2, True, Team()).step([Pair(view, view, np.eye(4))]))
    assert not torch.equal(model.project_in.weight, before)
    save_model(model, tmp_path / "tuned.safetensors")
    found = register(cloud, cloud, "geotransformer", False, tmp_path / "tuned.safetensors")
    assert found.reason != "no matches were found"
    assert np.abs(found.transform - np.eye(4)).max() < 0.1


def test_a_checkpoint_that_holds_code_or_another_model_is_refused(tmp_path):
    class Code:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"model": Code()}, tmp_path / "code.pth.tar")
    with pytest.raises(InputError, match="more than weights"):
        load_model(tmp_path / "code.pth.tar")
    assert not (tmp_path / "ran").exists()
    torch.save({"model": {"weight": torch.zeros(3)}}, tmp_path / "other.pth")
    with pytest.raises(InputError, match="lacks"):
        load_model(tmp_path / "other.pth")
