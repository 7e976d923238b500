"""A trained model behind an interface of plain arrays."""

from dataclasses import dataclass, field
from pathlib import Path

import torch

from tunnel_slam.errors import InputError
from tunnel_slam.geometry import Array, invert, separation
from tunnel_slam.registration.checkpoint import best_device, load_model, shipped
from tunnel_slam.registration.estimators import (
    Hypothesis,
    local_to_global,
    ransac,
    slide_to_confident,
)
from tunnel_slam.registration.matcher import Encoded, Matcher
from tunnel_slam.registration.views import HALF_TURN, View, view_of

RANSAC_TRIALS = 50_000
MORE_NODES = 1.75  # in a tunnel, so that a row of like fixtures does not crowd out the other rows


@dataclass
class Described:
    """A cloud's views, one for each heading to try, and their encodings once needed."""

    views: list[View]
    encodings: dict[int, Encoded] = field(default_factory=dict)


class LearnedRegistrar:
    def __init__(self, model: Matcher) -> None:
        self.model = model

    @classmethod
    def load(cls, method: str, weights: Path | None) -> "LearnedRegistrar":
        """`auto` takes whichever model the file holds."""
        model = load_model(weights or shipped("geotransformer" if method == "auto" else method))
        if method not in ("auto", model.config.method):
            raise InputError(f"{weights} holds a {model.config.method} model, not {method}")
        return cls(model.to(best_device()))

    def describe(self, cloud: Array) -> Described:
        """Prepare a finite N x 3 or N x 4 cloud. With too little surface it gets no view."""
        return self.of_view(view_of(cloud, self.model.config))

    def of_view(self, view: View | None) -> Described:
        if view is None:
            return Described([])
        return Described([view] if self.model.config.published else [view, view.moved(HALF_TURN)])

    def _encoding(self, described: Described, way: int) -> Encoded:
        if way not in described.encodings:
            described.encodings[way] = self.model.encode(described.views[way])
        return described.encodings[way]

    def _hypothesis(
        self, source: Encoded, target: Encoded, estimator: str, node_matches: int
    ) -> Hypothesis | None:
        config, radius = self.model.config, self.model.config.acceptance_radius
        matches = self.model.matches(self.model.compare(target, source), node_matches)
        if estimator == "lgr":
            found = local_to_global(matches, radius)
        else:
            found = next(iter(ransac(matches, radius, 1, RANSAC_TRIALS)), None)
        if found is None or config.published:
            return found
        return slide_to_confident(matches, found.transform, radius, self.model.telling_confidence)

    @torch.inference_mode()
    def guesses(
        self,
        source: Described,
        target: Described,
        estimator: str | None = None,
        node_matches: int | None = None,
        facing: Array | None = None,
    ) -> list[Array]:
        """target_from_source for each heading, the likelier first.

        `facing` is a rough rotation. It only spares the try of the other heading.
        """
        if not (source.views and target.views):
            return []
        target_from_view = invert(target.views[0].view_from_scan)
        config = self.model.config
        ways, found = list(range(len(source.views))), []
        if facing is not None:
            turns = [
                separation(target_from_view @ v.view_from_scan, facing)[1] for v in source.views
            ]
            ways = [turns.index(min(turns))]
        for way in ways:
            if best := self._hypothesis(
                self._encoding(source, way),
                self._encoding(target, 0),
                estimator or self.model.estimator,
                node_matches
                or round(config.node_matches * (1 if config.published else MORE_NODES)),
            ):
                transform = target_from_view @ best.transform @ source.views[way].view_from_scan
                found.append(Hypothesis(transform, best.score))
        return [guess.transform for guess in sorted(found, key=lambda guess: -guess.score)]
