"""The trained tunnel model behind an interface of plain arrays."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import torch

from tunnel_slam.geometry import Array, invert
from tunnel_slam.registration.checkpoint import SHIPPED, load_model
from tunnel_slam.registration.estimators import Hypothesis
from tunnel_slam.registration.geotransformer import Encoded
from tunnel_slam.registration.tunnel_view import HALF_TURN, TunnelView, tunnel_view


@dataclass
class Described:
    """A cloud's views, facing each way along the tunnel, and their encodings once needed."""

    views: tuple[TunnelView, TunnelView]
    encodings: dict[int, Encoded] = field(default_factory=dict)


class TunnelRegistrar:
    def __init__(self, weights: Path | None = None) -> None:
        device = "cuda" if torch.cuda.is_available() else "cpu"
        self._model = load_model(weights or SHIPPED).to(device)

    def describe(self, cloud: Array) -> Described | None:
        """Prepare a finite N x 3 or N x 4 cloud; None if it has too little surface."""
        view = tunnel_view(cloud, self._model.config.voxel)
        return Described((view, view.moved(HALF_TURN))) if view else None

    def _encoding(self, described: Described, way: int) -> Encoded:
        if way not in described.encodings:
            view = described.views[way]
            described.encodings[way] = self._model.encode(view.points, view.features)
        return described.encodings[way]

    def hypotheses(
        self, source: Described | None, target: Described | None
    ) -> Iterator[Hypothesis]:
        """target_from_source for each way that the source may face, computed when asked for."""
        if source is None or target is None:
            return
        target_from_view = invert(target.views[0].view_from_scan)
        for way, view in enumerate(source.views):
            with torch.inference_mode():
                found = self._model.estimate(self._encoding(target, 0), self._encoding(source, way))
            if found:
                yield Hypothesis(
                    target_from_view @ found.transform @ view.view_from_scan, found.score
                )

    def guesses(self, source: Array, target: Array) -> list[Array]:
        """target_from_source for two clouds, the likelier heading first."""
        found = self.hypotheses(self.describe(source), self.describe(target))
        return [guess.transform for guess in sorted(found, key=lambda guess: -guess.score)]
