"""The start of a run, while no cue has yet proved how fast the robot moves."""

import math
from enum import Enum, auto

from tunnel_slam.graph.smoother import FIRST_SPEED_SIGMA, TILT_SIGMA, Smoother
from tunnel_slam.sensors import GRAVITY

AGREEMENT = 0.02  # metres
RESTING_SCANS = 4
SETTING_OFF = 8  # scans
PATIENCE = 3  # scans for which stains may fail between standing and moving
LONGEST_PUSH = 20.0  # seconds for which an unknown acceleration may last


class Support(Enum):
    NONE = auto()  # at most a guess: repeating ribs, an image that stands, or a start at rest
    STANDING = auto()  # stains that have never moved, and so could be on the sensor
    PROOF = auto()


class Footing:
    """The estimate follows a guess, and stays as uncertain as if there were none.

    The first proof confirms the guess or has it withdrawn. Standing stains are believed until they
    fail to move with the robot.
    """

    def __init__(self) -> None:
        self.sure = False
        self._seconds, self._scans = 0.0, 0
        self._stood: int | None = None  # the last scan at which stains stood, while believed

    @property
    def assumes_rest(self) -> bool:
        return not self.sure and self._scans < RESTING_SCANS

    @property
    def speed_doubt(self) -> float:
        """The sigma of the speed that the graph does not know of."""
        if self.sure or not self._scans or self._stood is not None:
            return 0.0
        push = GRAVITY * TILT_SIGMA * min(self._seconds, LONGEST_PUSH)
        return math.hypot(FIRST_SPEED_SIGMA, push)

    @property
    def doubt(self) -> float:
        """Likewise, of the distance since the start."""
        return self.speed_doubt * self._seconds

    def take(self, seconds: float, support: Support, miss: float, graph: Smoother) -> None:
        """Take a scan, which the cues put `miss` metres from where it was expected."""
        if self.sure:
            return
        self.sure = support is Support.PROOF
        if support is not Support.NONE and miss > AGREEMENT and self._scans and not self._stood:
            graph.withdraw_guesses()
        self._seconds, self._scans = self._seconds + seconds, self._scans + 1
        if support is Support.STANDING:
            self._stood = self._scans
        elif self._stood and self.sure:  # dirt would have gone on standing as the robot set off
            graph.withdraw_guesses(after=max(self._stood - SETTING_OFF, RESTING_SCANS))
        elif self._stood and self._scans > self._stood + PATIENCE:
            self._stood = None
            graph.withdraw_guesses(after=RESTING_SCANS)
