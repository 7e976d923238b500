"""A trained model behind an interface of plain arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch

from tunnel_slam.errors import InputError
from tunnel_slam.geometry import Array, separation
from tunnel_slam.registration.checkpoint import best_device, load_model, shipped
from tunnel_slam.registration.estimators import Hypothesis
from tunnel_slam.registration.model import Model
from tunnel_slam.registration.scale import common_voxel
from tunnel_slam.registration.views import GENERAL_VOXELS, HALF_TURN, View, view_of


@dataclass
class Described:
    """A cloud's views, one for each heading to try, and their encodings once needed."""

    views: list[View]
    encodings: dict[int, Any] = field(default_factory=dict)


class LearnedRegistrar:
    def __init__(self, model: Model) -> None:
        self.model = model

    @classmethod
    def load(cls, method: str, weights: Path | None) -> "LearnedRegistrar":
        """`auto` takes whichever model the file holds. Without a file, that for tunnels."""
        model = load_model(weights or shipped("geotransformer" if method == "auto" else method))
        if method not in ("auto", model.config.method):
            raise InputError(f"{weights} holds a {model.config.method} model, not {method}")
        return cls(model.to(best_device()))

    def describe(self, cloud: Array, voxel: float = 1.0) -> Described:
        """Prepare a finite N x 3 or N x 4 cloud. With too little surface it gets no view."""
        return self.of_view(view_of(cloud, self.model.config, voxel))

    def describe_all(self, clouds: Sequence[Array]) -> list[Described]:
        """For a general model, at a scale that suits them all."""
        voxel = common_voxel(clouds, GENERAL_VOXELS) if self.model.config.general else 1.0
        return [self.describe(cloud, voxel) for cloud in clouds]

    def of_view(self, view: View | None) -> Described:
        if view is None:
            return Described([])
        return Described([view, view.moved(HALF_TURN)] if self.model.config.tunnel else [view])

    def encoding(self, described: Described, way: int = 0) -> Any:
        if way not in described.encodings:
            described.encodings[way] = self.model.encode(described.views[way])
        return described.encodings[way]

    @torch.inference_mode()
    def guesses(
        self,
        source: Described,
        target: Described,
        estimator: str | None = None,
        node_matches: int | None = None,
        facing: Array | None = None,
    ) -> list[Array]:
        """Guesses at target_from_source, the likeliest first; in a tunnel, one for each heading.

        `facing` is a rough rotation. It only spares the try of the other heading.
        """
        if not (source.views and target.views):
            return []
        target_from_view = np.linalg.inv(target.views[0].view_from_scan)
        ways = list(range(len(source.views)))
        if facing is not None:
            turns = [
                separation(target_from_view @ v.view_from_scan, facing)[1] for v in source.views
            ]
            ways = [turns.index(min(turns))]
        found = [
            Hypothesis(target_from_view @ h.transform @ source.views[way].view_from_scan, h.score)
            for way in ways
            for h in self.model.estimate(
                self.encoding(source, way), self.encoding(target), estimator, node_matches
            )
        ]
        return [guess.transform for guess in sorted(found, key=lambda guess: -guess.score)]
