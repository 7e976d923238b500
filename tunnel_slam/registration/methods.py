"""The methods by name, and the guesses that each makes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from tunnel_slam.errors import InputError
from tunnel_slam.geometry import Array
from tunnel_slam.registration.cloud import Cloud
from tunnel_slam.registration.fpfh import facet_guesses, fpfh_guesses

if TYPE_CHECKING:
    from tunnel_slam.registration.learned import LearnedRegistrar

# (source, target, voxel) -> guesses at target_from_source, between the clouds' local frames
GuessSource = Callable[[Cloud, Cloud, float], Sequence[Array]]

LEARNED = ("geotransformer", "cofinet")
METHODS = ("auto", *LEARNED, "fpfh")
ESTIMATORS = ("lgr", "ransac")
AUTO = ("fpfh",)  # outside tunnels; tried in this order, until a pose is accepted


@lru_cache(maxsize=8)
def _loaded(method: str, weights: Path | None, written_ns: int) -> "LearnedRegistrar":
    from tunnel_slam.registration.learned import LearnedRegistrar

    return LearnedRegistrar.load(method, weights)


def _registrar(method: str, weights: Path | None) -> "LearnedRegistrar":
    return _loaded(
        method, weights, weights.stat().st_mtime_ns if weights and weights.exists() else 0
    )


@dataclass(frozen=True)
class Choice:
    """What the user asked for."""

    method: str = "auto"
    weights: Path | None = None
    estimator: str | None = None

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise InputError(f"unknown method '{self.method}'; choose from {', '.join(METHODS)}")
        if self.estimator not in (None, *ESTIMATORS):
            raise InputError(
                f"unknown estimator '{self.estimator}'; choose {' or '.join(ESTIMATORS)}"
            )
        if self.method == "fpfh" and (self.weights or self.estimator == "lgr"):
            raise InputError("fpfh takes no weights, and no estimator but ransac")

    @property
    def free(self) -> bool:
        return self.method == "auto" and not self.weights

    def _learned(self, method: str) -> tuple[str, GuessSource]:
        """The model's name, and its guesses. It is loaded only when they are needed."""

        def guesses(source: Cloud, target: Cloud, voxel: float) -> list[Array]:
            learned = _registrar(method, self.weights)
            first, second = learned.describe_all([source.cloud, target.cloud])
            return learned.guesses(first, second, self.estimator)

        if method == "auto":
            return _registrar(method, self.weights).model.config.method, guesses
        return method, guesses

    def _fpfh(self, source: Cloud, target: Cloud, voxel: float) -> list[Array]:
        return facet_guesses(source, target, voxel, self.estimator == "ransac")

    def anywhere(self) -> list[tuple[str, GuessSource]]:
        """The named sources of guesses for any scene, in the order in which to try them."""
        names = AUTO if self.free else (self.method,)
        return [(name, self._fpfh) if name == "fpfh" else self._learned(name) for name in names]

    def in_tunnel(self, source: Cloud, target: Cloud) -> tuple[str, Sequence[Array]]:
        """The method that was used, and its answers. A tunnel may be too small for a model."""
        if self.method != "fpfh":
            name, guesses = self._learned(self.method)
            if (found := guesses(source, target, source.voxel)) or not self.free:
                return name, found
        return "fpfh", fpfh_guesses(source.cloud, target.cloud, source.frame.typical_range)
