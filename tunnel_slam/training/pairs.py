"""Training pairs from simulated tunnels."""

from dataclasses import dataclass

import numpy as np

from tunnel_slam.geometry import Array, invert, rigid, rotation_exp
from tunnel_slam.registration.tunnel_view import CONTRAST, HALF_TURN, TunnelView, tunnel_view
from tunnel_slam.simulation.stations import nearby_pairs, scattered_scans
from tunnel_slam.simulation.tunnel import coripe_like, random_tunnel

FIRST_TRAINING_SEED = 1_000_000  # every test, demo and benchmark world has a smaller seed
SCANS_PER_WORLD = 9
# Point density tells the model how far a patch is from the sensor. Trained on near pairs with whole
# views, it learns to answer "nothing moved". Far pairs and cropped views take that shortcut away.
TRAINING_SPAN = (1.5, 7.5)
MOST_CROPPED = 4.0  # metres from each end


@dataclass(frozen=True)
class Pair:
    """Two views that face the same way along the tunnel."""

    target: TunnelView
    source: TunnelView
    scan_transform: Array  # target scan from source scan

    @property
    def view_transform(self) -> Array:
        source_scan_from_view = np.linalg.inv(self.source.view_from_scan)  # may be a mirror
        return self.target.view_from_scan @ self.scan_transform @ source_scan_from_view


def simulated_pairs(world: int, voxel: float, span: tuple[float, float]) -> list[Pair]:
    """The pairs within `span` metres in training world number `world`."""
    spec = (random_tunnel if world % 3 else coripe_like)(FIRST_TRAINING_SEED + world)
    views, poses = [], []
    for cloud, pose in scattered_scans(spec, SCANS_PER_WORLD):
        view = tunnel_view(cloud, voxel)
        if view is not None:
            backwards = (pose @ invert(view.view_from_scan))[0, 0] < 0
            views.append(view.moved(HALF_TURN) if backwards else view)
            poses.append(pose)
    return [
        Pair(views[i], views[j], invert(poses[i]) @ poses[j]) for i, j in nearby_pairs(poses, span)
    ]


def augment(pair: Pair, rng: np.random.Generator) -> Pair:
    """Mirror and roll the tunnel, invert or hide its stains, and crop and jolt each view."""
    roll = rng.uniform(-np.pi, np.pi) if rng.random() < 0.1 else 0.0
    both = rigid(rotation_exp(np.array([roll, 0, 0])) * np.append(rng.choice([-1, 1], 2), 1))
    gain = rng.choice([1.0, -1.0, 0.0], p=[0.5, 0.35, 0.15])

    def change(view: TunnelView) -> TunnelView:
        jolt = rigid(rotation_exp(rng.normal(0, [0.03, 0.01, 0.01])), rng.uniform(-1.2, 1.2, 3))
        along = view.points[:, 0]
        cuts = rng.uniform(0, min(MOST_CROPPED, np.ptp(along) / 4), 2)
        kept = (along >= along.min() + cuts[0]) & (along <= along.max() - cuts[1])
        features = view.features[kept]
        features[:, CONTRAST] *= gain
        return TunnelView(view.points[kept], features, view.view_from_scan).moved(jolt @ both)

    return Pair(change(pair.target), change(pair.source), pair.scan_transform)
