"""The trained tunnel model behind an interface of plain arrays."""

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

    @torch.inference_mode()
    def hypothesis(
        self,
        source: Described | None,
        target: Described | None,
        way: int,
        node_matches: int | None = None,
    ) -> Hypothesis | None:
        """target_from_source, supposing that the source faces this way along the tunnel."""
        if source is None or target is None:
            return None
        found = self._model.estimate(
            self._encoding(target, 0), self._encoding(source, way), node_matches
        )
        if found is None:
            return None
        target_from_view = invert(target.views[0].view_from_scan)
        return Hypothesis(
            target_from_view @ found.transform @ source.views[way].view_from_scan, found.score
        )

    def guesses(self, source: Array, target: Array) -> list[Array]:
        """target_from_source for two clouds, the likelier heading first."""
        described = self.describe(source), self.describe(target)
        found = filter(None, (self.hypothesis(*described, way) for way in (0, 1)))
        return [guess.transform for guess in sorted(found, key=lambda guess: -guess.score)]
