"""The methods by name, and the guesses that each makes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

from tunnel_slam.errors import InputError
from tunnel_slam.geometry import Array, invert
from tunnel_slam.registration.cloud import FACETS, Cloud
from tunnel_slam.registration.fpfh import facet_guesses, fpfh_guesses
from tunnel_slam.registration.scale import shared_size
from tunnel_slam.registration.views import GENERAL_VOXELS
from tunnel_slam.threads import of_both

if TYPE_CHECKING:
    from tunnel_slam.registration.learned import Described, LearnedRegistrar

# (source, target, voxel) -> guesses at target_from_source, between the clouds' local frames
GuessSource = Callable[[Cloud, Cloud, float], Sequence[Array]]

FOR_TUNNELS = ("geotransformer", "cofinet")
METHODS = ("auto", *FOR_TUNNELS, "dgr", "lmvr", "cdmct", "fpfh")
SHIPPED = {"tunnel": FOR_TUNNELS, "general": METHODS[1:-1], "parts": FOR_TUNNELS[:1]}
ESTIMATORS = ("lgr", "ransac")
AUTO = ("fpfh", "cdmct", "geotransformer")  # outside tunnels, in turn until a pose is accepted


@lru_cache(maxsize=12)
def _loaded(method: str, weights: Path, written_ns: int) -> "LearnedRegistrar":
    from tunnel_slam.registration.learned import LearnedRegistrar

    return LearnedRegistrar.load(method, weights)


@dataclass(frozen=True)
class Choice:
    """What the user asked for."""

    method: str = "auto"
    weights: Path | None = None
    estimator: str | None = None
    hints: Mapping[tuple[Cloud, Cloud], Array] = field(default_factory=dict)  # by source, target

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise InputError(f"unknown method '{self.method}'; choose from {', '.join(METHODS)}")
        if self.estimator not in (None, *ESTIMATORS):
            raise InputError(
                f"unknown estimator '{self.estimator}'; choose {' or '.join(ESTIMATORS)}"
            )
        if self.method == "fpfh" and (self.weights or self.estimator == "lgr"):
            raise InputError("fpfh takes no weights, and no estimator but ransac")
        if self._named and self.method not in ("auto", *SHIPPED[self._named]):
            raise InputError(f"no {self._named} weights are shipped for {self.method}")

    @property
    def _named(self) -> str | None:
        """The shipped weights that were asked for by name."""
        return str(self.weights) if str(self.weights) in SHIPPED else None

    @property
    def free(self) -> bool:
        return self.method == "auto" and not self.weights

    def _registrar(self, method: str, scenes: str) -> "LearnedRegistrar":
        """With the user's weights, or else with those that suit the scenes."""
        from tunnel_slam.registration.checkpoint import shipped

        path = self.weights
        if path is None or self._named:
            method, scenes = FOR_TUNNELS[0] if method == "auto" else method, self._named or scenes
            path = shipped(method, scenes if method in SHIPPED[scenes] else "general")
        learned = _loaded(method, path, path.stat().st_mtime_ns if path.exists() else 0)
        if self.estimator not in (None, *learned.model.estimators) and not self.free:
            raise InputError(f"{learned.model.config.method} has no estimator '{self.estimator}'")
        return learned

    def _learned(
        self, method: str, scenes: str, source: Cloud, target: Cloud, voxel: float
    ) -> list[Array]:
        learned = self._registrar(method, scenes)
        voxel = voxel * (FACETS / GENERAL_VOXELS) ** 0.5 if learned.model.config.general else 1.0

        def described(cloud: Cloud) -> "Described":
            return cloud.kept((learned, voxel), partial(learned.describe, cloud.cloud, voxel))

        own = learned.guesses(*of_both(described, source, target), self.estimator)
        return [self.hints[source, target], *own] if (source, target) in self.hints else own

    def _fpfh(self, source: Cloud, target: Cloud, voxel: float) -> list[Array]:
        return facet_guesses(source, target, voxel, self.estimator == "ransac")

    def _name(self, scenes: str) -> str:
        if self.method != "auto":
            return self.method
        return self._registrar("auto", scenes).model.config.method

    def anywhere(self, of_object: bool) -> list[tuple[str, GuessSource]]:
        """The named sources of guesses for any scene, in the order in which to try them."""
        scenes = "parts" if of_object else "general"
        return [
            (name, self._fpfh if name == "fpfh" else partial(self._learned, name, scenes))
            for name in (AUTO if self.free else [self._name(scenes)])
        ]

    def in_tunnel(self, source: Cloud, target: Cloud) -> tuple[str, Sequence[Array]]:
        """The method that was used, and its answers. A tunnel may be too small for a model."""
        if self.method != "fpfh":
            name = self._name("tunnel")
            general = self._registrar(name, "tunnel").model.config.general
            voxel = shared_size([source.voxel, target.voxel]) if general else 1.0
            if (found := self._learned(name, "tunnel", source, target, voxel)) or not self.free:
                return name, found
        return "fpfh", fpfh_guesses(source.cloud, target.cloud, source.frame.typical_range)

    def among(self, clouds: Sequence[Cloud]) -> "Choice":
        """For the pairs of a set. LMVR first registers all of its scans together."""
        if self.method != "lmvr":
            return self
        from tunnel_slam.registration.lmvr_multiview import multiview_guesses

        found = multiview_guesses(self._registrar("lmvr", "general"), [c.cloud for c in clouds])
        there = {(clouds[j], clouds[i]): pose for (i, j), pose in found.items()}
        return replace(self, hints=there | {pair[::-1]: invert(p) for pair, p in there.items()})
