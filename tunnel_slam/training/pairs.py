"""Scans with poses, the pairs among them, and their augmentation."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from tunnel_slam.geometry import Array, invert, rigid, rotation_exp
from tunnel_slam.registration.model_config import ModelConfig
from tunnel_slam.registration.views import (
    CONTRAST,
    FIXTURE,
    HALF_TURN,
    View,
    beside_fixtures,
    roomy,
)

# Point density tells the model how far a patch is from the sensor. Trained on near pairs with whole
# views, it learns to answer "nothing moved". Far pairs and cropped views take that shortcut away.
TRAINING_SPAN = (1.5, 7.5)
MOST_CROPPED = 4.0  # metres from each end


@dataclass(frozen=True)
class Posed:
    view: View
    world_from_scan: Array


@dataclass(frozen=True)
class Pair:
    target: View
    source: View
    scan_transform: Array  # target scan from source scan

    @classmethod
    def of(cls, target: Posed, source: Posed) -> "Pair":
        return cls(
            target.view, source.view, invert(target.world_from_scan) @ source.world_from_scan
        )

    @property
    def view_transform(self) -> Array:
        source_scan_from_view = np.linalg.inv(self.source.view_from_scan)  # may be a mirror
        return self.target.view_from_scan @ self.scan_transform @ source_scan_from_view


@dataclass(frozen=True)
class Split:
    """No place is in both."""

    training: list[Pair]
    validation: list[Pair]


def pairs_within(scans: list[Posed], span: tuple[float, float]) -> list[Pair]:
    """The pairs whose distance lies within `span`."""
    positions = np.reshape([scan.world_from_scan[:3, 3] for scan in scans], (-1, 3))
    return [
        Pair.of(scans[i], scans[j])
        for i, j in sorted(KDTree(positions).query_pairs(span[1]))
        if np.linalg.norm(positions[i] - positions[j]) >= span[0]
    ]


def _as_published(pair: Pair, config: ModelConfig, rng: np.random.Generator) -> Pair:
    """Jitter and shift both clouds, and turn one of them any way."""

    def change(view: View, rotation: Array | None) -> View:
        jitter = rng.uniform(-0.0025, 0.0025, view.points.shape).astype(np.float32)
        shift = rng.uniform(-0.4, 0.4, 3) * config.node_voxel
        return View(view.points + jitter, view.features, view.view_from_scan).moved(
            rigid(rotation, shift)
        )

    turn = Rotation.from_euler("zyx", rng.uniform(0, 2 * np.pi, 3)).as_matrix()
    return Pair(change(pair.target, None), change(pair.source, turn), pair.scan_transform)


def _any_way(pair: Pair, config: ModelConfig, rng: np.random.Generator) -> Pair:
    """Turn and shift each view freely, and mirror both or neither."""
    hand = rng.choice([-1, 1])
    turns = hand * Rotation.from_quat(rng.normal(size=(2, 4))).as_matrix()
    target, source = (
        view.moved(rigid(turn, rng.uniform(-0.5, 0.5, 3) * config.node_voxel))
        for view, turn in zip((pair.target, pair.source), turns, strict=True)
    )
    return Pair(target, source, pair.scan_transform)


def _along_tunnel(pair: Pair, config: ModelConfig, rng: np.random.Generator) -> Pair:
    """Mirror and roll the tunnel, invert or hide its stains, and crop and jolt each view."""
    roll = rng.uniform(-np.pi, np.pi) if rng.random() < 0.1 else 0.0
    both = rigid(rotation_exp(np.array([roll, 0, 0])) * np.append(rng.choice([-1, 1], 2), 1))
    gain = rng.choice([1.0, -1.0, 0.0], p=[0.4, 0.27, 0.33])

    def change(view: View) -> View:
        jolt = rigid(rotation_exp(rng.normal(0, [0.03, 0.01, 0.01])), rng.uniform(-1.2, 1.2, 3))
        along = view.points[:, 0]
        low, high = np.quantile(along, [0.04, 0.96])
        cuts = rng.uniform(0, min(MOST_CROPPED, (high - low) / 4), 2)
        marked = view.points[view.features[:, FIXTURE:].any(1)]
        kept = beside_fixtures(view.points, marked, config.voxel)
        kept |= (along >= low + cuts[0]) & (along <= high - cuts[1])
        features = view.features[kept]
        features[:, CONTRAST] *= gain
        return View(view.points[kept], features, view.view_from_scan).moved(jolt @ both)

    source = pair.source.moved(HALF_TURN) if pair.view_transform[0, 0] < 0 else pair.source
    return Pair(change(pair.target), change(source), pair.scan_transform)


def augment(pair: Pair, config: ModelConfig, rng: np.random.Generator) -> Pair:
    """A changed pair; or the pair itself, if too little of it would be left."""
    target, source = pair.target, pair.source
    if rng.random() < 0.5:
        pair = Pair(source, target, invert(pair.scan_transform))
    change = _any_way if config.general else _as_published if config.published else _along_tunnel
    changed = change(pair, config, rng)
    usable = roomy(changed.target.points, config) and roomy(changed.source.points, config)
    return changed if usable else pair
