"""What to train, on what, and for how long."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from tunnel_slam.errors import InputError
from tunnel_slam.registration.checkpoint import new_model, shipped
from tunnel_slam.registration.learned import LearnedRegistrar
from tunnel_slam.registration.model import Model
from tunnel_slam.registration.model_config import ABLATIONS, COMPACT, GENERAL, PUBLISHED
from tunnel_slam.settings import Settings

SCRATCH, SHIPPED = "scratch", "shipped"
SCENES = ("tunnel", "general", "parts")
SCRATCH_STEPS, TUNING_STEPS = 8000, 1500


@dataclass(frozen=True)
class Recipe:
    data: Path | None = None  # a bag or a folder of scans; None: simulated scenes
    method: str | None = None
    start: str | None = None  # scratch, shipped, kitti, 3dmatch or a weights file
    steps: int | None = None
    worlds: int = 400
    poses: Path | None = None
    truth: Path | None = None
    lever_arm: tuple[float, float, float] | None = None
    settings: Settings = field(default_factory=Settings)  # of the run that labels a recording
    scenes: str | None = None  # None: what the method or the starting weights are for
    without: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.method not in (None, *GENERAL):
            raise InputError(f"cannot train '{self.method}'; choose from {', '.join(GENERAL)}")
        if self.scenes not in (None, *SCENES):
            raise InputError(f"unknown scenes '{self.scenes}'; choose from {', '.join(SCENES)}")
        if self.scenes == "tunnel" and self.method not in (None, *COMPACT):
            raise InputError(f"only {' and '.join(COMPACT)} have a form for tunnels")
        if self.data is None and (self.poses or self.truth):
            raise InputError("--poses and --truth describe a recording, but none is given")
        if self.poses and self.truth:
            raise InputError("--truth corrects our own trajectory; it cannot go with --poses")
        if self._start in PUBLISHED and self.method not in (None, "geotransformer"):
            raise InputError(f"--from {self.start} is a GeoTransformer, not a {self.method} model")
        if self.without and (self.method != "cdmct" or self.tunes):
            raise InputError("--without is for training cdmct from scratch")
        if unknown := set(self.without) - set(ABLATIONS):
            raise InputError(f"cdmct has no '{min(unknown)}'; choose from {', '.join(ABLATIONS)}")

    @property
    def _start(self) -> str:
        return self.start or (SHIPPED if self.data or self.scenes == "parts" else SCRATCH)

    @property
    def tunes(self) -> bool:
        return self._start not in (SCRATCH, *PUBLISHED)

    @property
    def total_steps(self) -> int:
        return self.steps or (TUNING_STEPS if self.tunes else SCRATCH_STEPS)

    def first_model(self) -> Model:
        method = self.method or "geotransformer"
        general = self.scenes in ("general", "parts") or method not in COMPACT
        if self.tunes:
            own = shipped(method, "general" if general else "tunnel")
            weights = own if self._start == SHIPPED else Path(self._start)
            model = LearnedRegistrar.load(self.method or "auto", weights).model
        else:
            config = PUBLISHED.get(self._start) or (GENERAL if general else COMPACT)[method]
            model = new_model(replace(config, without=self.without))
        if self.scenes and model.config.general != general:
            raise InputError(f"--from {self.start} is not a model for --scenes {self.scenes}")
        return model
