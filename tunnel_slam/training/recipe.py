"""What to train, on what, and for how long."""

from dataclasses import dataclass, field
from pathlib import Path

from tunnel_slam.errors import InputError
from tunnel_slam.registration.checkpoint import new_model
from tunnel_slam.registration.learned import LearnedRegistrar
from tunnel_slam.registration.matcher import Matcher
from tunnel_slam.registration.model_config import COMPACT, PUBLISHED
from tunnel_slam.settings import Settings

SCRATCH, SHIPPED = "scratch", "shipped"
SCRATCH_STEPS, TUNING_STEPS = 8000, 1500


@dataclass(frozen=True)
class Recipe:
    data: Path | None = None  # a bag or a folder of scans; None: simulated tunnels
    method: str | None = None
    start: str | None = None  # scratch, shipped, kitti, 3dmatch or a weights file
    steps: int | None = None
    worlds: int = 400
    poses: Path | None = None
    truth: Path | None = None
    lever_arm: tuple[float, float, float] | None = None
    settings: Settings = field(default_factory=Settings)  # of the run that labels a recording

    def __post_init__(self) -> None:
        if self.method not in (None, *COMPACT):
            raise InputError(f"cannot train '{self.method}'; choose {' or '.join(COMPACT)}")
        if self.data is None and (self.poses or self.truth):
            raise InputError("--poses and --truth describe a recording, but none is given")
        if self.poses and self.truth:
            raise InputError("--truth corrects our own trajectory; it cannot go with --poses")
        if self._start in PUBLISHED and self.method == "cofinet":
            raise InputError(f"--from {self.start} is a GeoTransformer, not a CoFiNet")

    @property
    def _start(self) -> str:
        return self.start or (SHIPPED if self.data else SCRATCH)

    @property
    def tunes(self) -> bool:
        return self._start not in (SCRATCH, *PUBLISHED)

    @property
    def total_steps(self) -> int:
        return self.steps or (TUNING_STEPS if self.tunes else SCRATCH_STEPS)

    def first_model(self) -> Matcher:
        if not self.tunes:
            return new_model(PUBLISHED.get(self._start) or COMPACT[self.method or "geotransformer"])
        weights = None if self._start == SHIPPED else Path(self._start)
        return LearnedRegistrar.load(self.method or "auto", weights).model
