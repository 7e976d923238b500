"""Nearly symmetric cast parts, each a heap of closed solids that run into one another."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from tunnel_slam.geometry import Array, apply, rigid, rotation_exp, yaw_rotation
from tunnel_slam.simulation.world import Material, Mesh

SIDES = 48
_ANGLES = np.arange(SIDES) * 2 * np.pi / SIDES
_CIRCLE = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)])
_HERE = np.eye(4)


def _at(x: float, y: float, z: float, axis: ArrayLike = (0, 0, 1)) -> Array:
    """A frame at this place, with its z along `axis`."""
    along = np.asarray(axis, float) / np.linalg.norm(np.asarray(axis, float))
    pivot = np.cross([0, 0, 1], along) + np.array([1e-9, 0, 0])
    return rigid(rotation_exp(pivot / np.linalg.norm(pivot) * np.arccos(along[2])), (x, y, z))


def _rounded(length: float, width: float, squareness: float) -> Array:
    """An outline between an ellipse (squareness 2) and a rectangle."""
    return _CIRCLE / np.linalg.norm(_CIRCLE, squareness, axis=1)[:, None] * [length / 2, width / 2]


class _Foundry:
    """Adds solids to a part that is about one unit across."""

    def __init__(self, rng: np.random.Generator) -> None:
        self.rng, self.mesh = rng, Mesh()

    def any(self, low: float, high: float) -> float:
        return float(self.rng.uniform(low, high))

    def loft(self, sections: list[tuple[Array, float]], frame: Array) -> None:
        """Join outlines, each at its height, and the last to the first."""
        rings = [np.column_stack([outline, np.full(len(outline), z)]) for outline, z in sections]
        rings.append(rings[0])
        self.mesh.add_tube(apply(frame, np.array(rings)), np.full(len(rings[0]), Material.FIXTURE))

    def turned(self, profile: list[tuple[float, float]], frame: Array = _HERE) -> None:
        """A solid of revolution, from (radius, height) round its section."""
        self.loft([(radius * _CIRCLE, z) for radius, z in profile], frame)

    def slab(self, outline: Array, height: float, frame: Array, bore: float = 0.0) -> None:
        hole = bore * outline / np.linalg.norm(outline, axis=1, keepdims=True)
        self.loft([(hole, 0), (outline, 0), (outline, height), (hole, height)], frame)

    def boss(self, radius: float, height: float, frame: Array, bore: float = 0.0) -> None:
        self.turned([(bore, 0), (radius, 0), (0.92 * radius, height), (bore, height)], frame)

    def rib(self, length: float, height: float, thickness: float, frame: Array) -> None:
        """A gusset that falls off along x."""
        foot = np.array([[0, -0.5], [1, -0.5], [1, 0.5], [0, 0.5]]) * [length, thickness]
        crest = foot * [0.1, 0.7]
        self.loft([(0 * foot, 0), (foot, 0), (crest, height), (0 * foot, height)], frame)

    def bolt_ring(self, inner: float, outer: float, height: float, frame: Array) -> None:
        """A flange with evenly spaced holes, a sector for each."""
        holes = int(self.rng.choice([4, 6, 8]))
        pitch, arc = 0.35 * inner + 0.65 * outer, np.linspace(-1, 1, 10) * np.pi / holes
        rim = np.column_stack([np.cos(arc), np.sin(arc)])
        sector = np.concatenate([outer * rim, inner * rim[::-1]]) - [pitch, 0]
        for k in range(holes):
            place = frame @ rigid(yaw_rotation(2 * np.pi * k / holes)) @ _at(pitch, 0, 0)
            self.slab(sector, height, place, min(0.17 * (outer - inner), 0.04))

    def detail(self, frame: Array) -> None:
        """One of the small things that break the symmetry: a boss, a pad or a lug."""
        frame = frame @ rigid(yaw_rotation(self.any(0, np.pi))) @ _at(0, 0, -0.03)
        size, height = self.any(0.03, 0.055), 0.03 + self.any(0.025, 0.08)
        kind = self.rng.integers(3)
        if kind == 0:
            self.boss(size, height, frame, size * self.rng.choice([0, 0.5]))
        elif kind == 1:
            self.slab(_rounded(3 * size, 1.6 * size, 8), 0.7 * height + 0.01, frame)
        else:
            ear = frame @ _at(-0.015, 0, height / 2, (1, 0, 0))
            self.slab(_rounded(height + size, 2 * size, 3), 0.03, ear, 0.4 * size)

    def details(self, place: Callable[[], Array]) -> None:
        for _ in range(self.rng.integers(2, 5)):
            self.detail(place())

    def on_cylinder(self, radius: float, low: float, high: float) -> Array:
        return rigid(yaw_rotation(self.any(0, 2 * np.pi))) @ _at(
            radius, 0, self.any(low, high), (1, 0, 0)
        )


def _flange(make: _Foundry) -> None:
    hub, height, plate = make.any(0.18, 0.28), make.any(0.22, 0.45), make.any(0.05, 0.09)
    bore = hub * make.any(0.5, 0.75)
    make.bolt_ring(hub, 0.5, plate, _HERE)
    neck = [(hub + 0.05, plate), (hub, plate + 0.05), (hub, height), (bore, height)]
    make.turned([(bore, 0), (hub + 0.05, 0), *neck])
    ribs = make.rng.choice([0, 2, 3, 4])
    for k in range(ribs):
        frame = rigid(yaw_rotation(2 * np.pi * k / ribs + np.pi / 8)) @ _at(hub - 0.02, 0, plate)
        make.rib(0.48 - hub, 0.7 * (height - plate), 0.035, frame)
    make.details(lambda: make.on_cylinder(hub, plate + 0.06, height - 0.04))


def _valve_body(make: _Foundry) -> None:
    pipe, belly, rim = make.any(0.11, 0.15), make.any(0.19, 0.25), make.any(0.23, 0.29)
    along, bore, shift = _at(0, 0, 0, (1, 0, 0)), 0.7 * pipe, make.any(-0.05, 0.05)
    swell = [
        (pipe + (belly - pipe) * np.cos(angle) ** 2, 0.19 * angle + shift)
        for angle in np.linspace(-np.pi / 2, np.pi / 2, 13)
    ]
    make.turned([(bore, -0.5), (pipe, -0.5), *swell, (pipe, 0.5), (bore, 0.5)], along)
    for end in (-0.5, 0.44):
        make.bolt_ring(0.95 * pipe, rim, 0.06, along @ _at(0, 0, end))
    neck = make.any(0.16, 0.28)
    make.boss(pipe, neck, _at(shift, 0, 0.1), bore)
    bonnet = _rounded(3 * pipe, 3 * pipe, int(make.rng.choice([2, 6])))
    make.slab(bonnet, 0.05, _at(shift, 0, 0.09 + neck), bore)
    make.details(lambda: along @ make.on_cylinder(0.95 * belly, shift - 0.08, shift + 0.08))


def _bracket(make: _Foundry) -> None:
    width, plate, height = make.any(0.35, 0.55), make.any(0.05, 0.08), make.any(0.25, 0.4)
    eye, wall = make.any(0.13, 0.19), make.any(-0.25, 0.0) * width
    for side in (-1, 1):
        make.slab(_rounded(0.3, width, 6), plate, _at(0.35 * side, 0, 0), 0.04)
        for way in (1, -1) if wall > -0.05 else (1,):
            frame = _at(0.1 * side, wall, plate) @ rigid(yaw_rotation(way * np.pi / 2))
            make.rib(width / 2 - way * wall - 0.02, 0.7 * height, 0.035, frame)
    make.slab(_rounded(0.6, width, 20), plate, _HERE)
    upright = _at(0, wall - 0.03, height, (0, 1, 0))
    web = _rounded(2.4 * eye, 2 * eye, 2.5)
    web[:, 1] = np.where(web[:, 1] > 0, web[:, 1] * (height - 0.01) / eye, web[:, 1])
    make.slab(web, 0.06, upright, 0.6 * eye)
    make.boss(eye, make.any(0.14, 0.24), upright @ _at(0, 0, -0.05), 0.6 * eye)
    make.details(
        lambda: (
            _at(make.any(0.2, 0.44) * make.rng.choice([-1, 1]), 0, plate)
            @ _at(0, make.any(-0.38, 0.38) * width, 0)
        )
    )


def _housing(make: _Foundry) -> None:
    width, height, squareness = make.any(0.5, 0.75), make.any(0.25, 0.45), make.any(3, 8)
    wall, bearing = _rounded(0.86, width - 0.14, squareness), make.any(0.08, 0.13)
    lip, hole = _rounded(1, width, squareness), 0.7 * bearing * _CIRCLE
    outside = [(lip, 0), (lip, 0.05), (wall, 0.05), (0.93 * wall, height - 0.04)]
    inside = [(hole, height), (hole, height - 0.04), (0.8 * wall, height - 0.05), (0.9 * wall, 0)]
    make.loft([*outside, (0.84 * wall, height), *inside], _HERE)
    make.boss(bearing, 0.08, _at(0, 0, height - 0.02), 0.7 * bearing)
    for corner in np.arange(SIDES // 12, SIDES, SIDES // 6):
        make.boss(0.04, 0.12, rigid(None, (*1.04 * wall[corner], 0)), 0.018)
    for side in (-1, 1):
        make.boss(0.3 * height, 0.11, _at(0.38 * side, 0, 0.55 * height, (side, 0, 0)), 0.04)

    def place() -> Array:
        x, y = wall[make.rng.integers(SIDES)]
        if make.rng.random() < 0.4:
            return _at(0.65 * x, 0.65 * y, height)
        return _at(0.96 * x, 0.96 * y, make.any(0.4, 0.7) * height, (x * width**2, y, 0))

    make.details(place)


def _lever(make: _Foundry) -> None:
    hub, height, arm = make.any(0.1, 0.15), make.any(0.16, 0.26), make.any(0.05, 0.08)
    make.boss(hub, height, _at(0, 0, -height / 2), 0.55 * hub)
    arms = int(make.rng.choice([2, 2, 3]))
    turns = [2 * np.pi * k / arms + make.any(-0.12, 0.12) for k in range(arms)]
    frames = [rigid(yaw_rotation(turn)) for turn in turns]
    for frame in frames:
        reach, eye = make.any(0.38, 0.44), make.any(0.06, 0.08)
        blade = _rounded(reach - 0.1, 1.5 * hub, 10)
        blade[:, 1] *= 0.85 - blade[:, 0]
        make.slab(blade, arm, frame @ _at(reach / 2 + 0.015, 0, -arm / 2))
        make.boss(eye, 0.13, frame @ _at(reach, 0, -0.065), 0.5 * eye)
        make.rib(reach - hub, 0.4 * height, 0.03, frame @ _at(0.8 * hub, 0, 0))
    make.details(
        lambda: (
            frames[make.rng.integers(arms)]
            @ _at(make.any(0.16, 0.32), 0, 0)
            @ make.on_cylinder(0.0, 0, 0)
            @ _at(0, 0, 0.05)
        )
    )


def _elbow(make: _Foundry) -> None:
    pipe, bend, sweep = make.any(0.12, 0.17), make.any(0.4, 0.55), make.any(0.9, 1.6)

    def station(angle: float) -> Array:
        return rigid(yaw_rotation(angle)) @ _at(bend, 0, 0, (0, 1, 0))

    stations = [station(angle) for angle in np.linspace(0, sweep, 14)]
    ring = pipe * np.column_stack([_CIRCLE, np.zeros(SIDES)])
    rings = [apply(frame, ring) for frame in stations]
    rings += [apply(frame, 0.75 * ring) for frame in stations[::-1]]
    make.mesh.add_tube(np.array([*rings, rings[0]]), np.full(SIDES, Material.FIXTURE))
    rim = pipe + make.any(0.1, 0.14)
    for frame in (stations[0] @ _at(0, 0, -0.05), stations[-1] @ _at(0, 0, -0.01)):
        make.bolt_ring(0.75 * pipe, rim, 0.06, frame)
    make.details(lambda: station(make.any(0.2, 0.8) * sweep) @ make.on_cylinder(pipe, 0, 0))


FAMILIES = {
    "flange": _flange,
    "valve body": _valve_body,
    "bracket": _bracket,
    "housing": _housing,
    "lever": _lever,
    "elbow": _elbow,
}


def family_of(seed: int) -> str:
    return list(FAMILIES)[seed % len(FAMILIES)]


def casting(seed: int) -> Mesh:
    """A part 30 to 40 cm long, about the middle of its bounding box."""
    make = _Foundry(np.random.default_rng([seed, 0]))
    FAMILIES[family_of(seed)](make)
    corners = np.concatenate(make.mesh.vertices)
    scale = make.any(0.3, 0.4) / np.ptp(corners, axis=0).max()
    middle = (corners.min(0) + corners.max(0)) / 2
    make.mesh.vertices = [(vertices - middle) * scale for vertices in make.mesh.vertices]
    return make.mesh
