"""Named drives, each of which takes some cues away or sets a trap."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from tunnel_slam.simulation.drive import Drive
from tunnel_slam.simulation.lidar import REACH, SWEEP
from tunnel_slam.simulation.motion import DriveSpec
from tunnel_slam.simulation.nuisances import Nuisances
from tunnel_slam.simulation.tunnel import Fixtures, coripe_like
from tunnel_slam.simulation.world import Material

NO_STAINS = {"laser_stains": 0.0, "visible_stains": 0.0}
BARE = NO_STAINS | {"fixtures": ()}
LASER_ONLY = {"visible_stains": 0.0, "fixtures": ()}
CAMERA_ONLY = {"laser_stains": 0.0, "fixtures": ()}
FILTH = Nuisances(dust=0.03, lens_dirt=True, glare=True, wheel_slip=True)
LOOSE_CAMERA = Nuisances(camera_delay=0.06, camera_turn=math.radians(1), camera_shift=0.02)
REFLECTORS = tuple(
    Fixtures(around, (0.05, 0.1, 0.15), 6.0, material=Material.REFLECTOR) for around in (0.1, 0.9)
)
BLIND_SECONDS = 8.0
WALK = DriveSpec(24.0, 1.5)


@dataclass(frozen=True)
class Scenario:
    """`tunnel` holds its departures from a Coripe-like one."""

    motion: DriveSpec
    tunnel: dict[str, Any] = field(default_factory=dict)
    companion: str | None = None
    nuisances: Nuisances | None = None

    def drive(
        self, seed: int, image_size: tuple[int, int] | None = (1600, 1100), wheels: bool = False
    ) -> Drive:
        tunnel = replace(coripe_like(seed), **self.tunnel)
        return Drive(tunnel, self.motion, self.companion, image_size, self.nuisances, wheels)

    def driven(self, **changes: Any) -> "Scenario":
        return replace(self, motion=replace(self.motion, **changes))


def _ribs(seed: int) -> Scenario:
    spacing = (0.25, 0.5, 1.0)[seed % 3]
    speed = spacing / SWEEP
    motion = DriveSpec(20 + 5 * speed, speed, ramp=speed / 6, surge=0.0)
    return Scenario(motion, BARE | {"arch_spacing": spacing})


def blind_stretch(speed: float, lead: float, reach: float = REACH) -> Scenario:
    """`lead` metres of features at each end. For `BLIND_SECONDS`, none is within `reach`."""
    blank = 2 * reach + BLIND_SECONDS * speed
    motion = DriveSpec(blank + 1.3 * lead, speed, ramp=speed / 6)
    return Scenario(motion, {"blank": (lead, lead + blank)})


def _always(scenario: Scenario) -> Callable[[int], Scenario]:
    return lambda _: scenario


SCENARIOS: dict[str, Callable[[int], Scenario]] = {
    "long": _always(Scenario(DriveSpec(175.0, 2.0, stops=4))),
    "fixtures": _always(Scenario(WALK, NO_STAINS)),
    "stains": _always(Scenario(WALK, LASER_ONLY)),
    "texture": _always(Scenario(WALK, CAMERA_ONLY)),
    "bend": _always(Scenario(DriveSpec(33.0, 1.5, reverse=True), {"curvature": 1 / 50}, "person")),
    "ribs": _ribs,
    "fast": _always(Scenario(DriveSpec(120.0, 15.0, moving_start=True, surge=0.05))),
    "handheld": _always(Scenario(DriveSpec(20.0, 1.2, swing=math.pi))),
    "parked": _always(Scenario(DriveSpec(16.0, 2.0, stops=1, stop_seconds=183.0))),
    "blind": _always(blind_stretch(speed=6.0, lead=45.0)),
    "nothing": _always(Scenario(WALK, BARE)),
    "loose-camera": _always(
        Scenario(DriveSpec(24.0, 1.5, stops=1), CAMERA_ONLY, None, LOOSE_CAMERA)
    ),
    "dirty-texture": _always(Scenario(WALK, CAMERA_ONLY, "person", FILTH)),
    "dirty-stains": _always(
        Scenario(WALK, LASER_ONLY | {"fixtures": REFLECTORS}, "vehicle", FILTH)
    ),
    "dirty-nothing": _always(Scenario(WALK, BARE, "vehicle", replace(FILTH, window_dirt=True))),
}
