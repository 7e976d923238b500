"""Tunnels: a cross-section swept along a centre line, with fixtures."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.integrate import cumulative_trapezoid
from scipy.interpolate import CubicSpline

from tunnel_slam.geometry import Array, yaw_rotation
from tunnel_slam.simulation.texture import Texture
from tunnel_slam.simulation.world import Finish, Material, Mesh, RayCaster, World

MARGIN = 60.0  # metres of tunnel beyond each end of the drive, so that no portal is in range
LAY_BY = (12.0, 2.5)  # metres long and deep


@dataclass(frozen=True)
class Fixtures:
    """A row of boxes on the lining."""

    around: float  # 0 at the right foot of the wall, 0.5 at the crown, 1 at the left foot
    size: tuple[float, float, float]  # along, across, up
    spacing: float
    jitter: float = 0.0  # share of the spacing; 0 is exactly periodic
    material: Material = Material.FIXTURE
    under_pipe: bool = False


@dataclass(frozen=True)
class Mark:
    """A disc of bright paint on the lining."""

    chainage: float
    around: float  # as for fixtures
    radius: float = 0.1


@dataclass(frozen=True)
class Bulge:
    """A round swelling of the lining, which has half its height at half its radius."""

    chainage: float
    around: float
    height: float = 0.03  # negative for a hollow
    radius: float = 0.75


@dataclass(frozen=True)
class TunnelSpec:
    seed: int
    section: str  # arch, circle, box or rock
    width: float
    height: float
    relief: float = 0.002  # RMS metres
    curvature: float = 0.0  # peak, 1/m
    grade: float = 0.0
    kerb: float = 0.0
    lane_lines: bool = False
    rib_spacing: float | None = None
    joint_spacing: float | None = None  # rings that only the laser's reflectivity shows
    fixtures: tuple[Fixtures, ...] = ()
    laser_stains: float = 0.0
    visible_stains: float = 0.0
    arch_spacing: float | None = None  # square-edged steel ribs, exactly periodic
    blank: tuple[float, float] | None = None  # chainages between which a straight tunnel is bare
    length: float | None = None  # set it, and drives of any length meet the same tunnel
    lay_bys: tuple[float, ...] = ()  # the chainages at which they begin; all are alike
    period: float | None = None  # metres after which even the stains of a straight tunnel repeat
    marks: tuple[Mark, ...] = ()
    bulges: tuple[Bulge, ...] = ()


def _drain_and_lamps(rng: np.random.Generator) -> tuple[Fixtures, ...]:
    side, jitter = rng.uniform(0.02, 0.15), float(rng.choice([0.0, 0.03, 0.15]))
    lamp = (rng.uniform(0.4, 1.4), rng.uniform(0.2, 0.45), rng.uniform(0.12, 0.3))
    return (
        Fixtures(
            float(rng.choice([side, 1 - side])),
            (0.2, 0.2, 0.2),
            rng.uniform(1.8, 6.0),
            jitter,
            under_pipe=True,
        ),
        Fixtures(
            float(rng.choice([0.5, rng.uniform(0.35, 0.65)])), lamp, rng.uniform(4, 12), jitter
        ),
    )


def coripe_like(seed: int) -> TunnelSpec:
    """A straight concrete road tunnel with roof lamps and 20 cm blocks under a drain pipe."""
    rng = np.random.default_rng([seed, 1])
    width = rng.uniform(6.5, 11.0)
    return TunnelSpec(
        seed,
        "arch",
        width,
        height=width * rng.uniform(0.58, 0.78),
        grade=rng.uniform(-0.02, 0.02),
        kerb=float(rng.choice([0.0, 0.15])),
        lane_lines=rng.random() < 0.5,
        fixtures=_drain_and_lamps(rng),
        laser_stains=rng.uniform(0.06, 0.3),
        visible_stains=rng.uniform(0.08, 0.3),
    )


def random_tunnel(seed: int) -> TunnelSpec:
    rng = np.random.default_rng([seed, 2])
    section = str(rng.choice(["arch", "circle", "box", "rock"], p=[0.5, 0.2, 0.2, 0.1]))
    width = rng.uniform(3.0, 12.0)
    extras = tuple(
        Fixtures(
            rng.uniform(0.02, 0.98),
            (rng.uniform(0.1, 0.9), rng.uniform(0.1, 0.4), rng.uniform(0.1, 0.7)),
            rng.uniform(3.0, 25.0),
            float(rng.choice([0.0, 0.3])),
            Material.REFLECTOR if rng.random() < 0.2 else Material.FIXTURE,
        )
        for _ in range(rng.integers(0, 3))
    )
    stains = np.exp(rng.uniform(np.log(0.03), np.log(0.45), 2)) * (rng.random(2) < 0.85)
    return replace(
        coripe_like(seed),
        section=section,
        width=width,
        height=max(2.6, width * rng.uniform(0.55, 0.9)),
        relief=rng.uniform(0.04, 0.2) if section == "rock" else rng.uniform(0.0, 0.006),
        curvature=rng.uniform(-1, 1) / 70 if rng.random() < 0.3 else 0.0,
        grade=rng.uniform(-0.06, 0.06),
        rib_spacing=rng.uniform(1.0, 6.0) if rng.random() < 0.08 else None,
        fixtures=(_drain_and_lamps(rng) if rng.random() < 0.85 or not stains[0] else ()) + extras,
        laser_stains=float(stains[0]),
        visible_stains=float(stains[1]),
        joint_spacing=rng.uniform(1.0, 8.0) if rng.random() < 0.12 else None,
    )


def _lining(spec: TunnelSpec) -> Array:
    """(left, up) points from the right foot of the wall over the crown to the left foot."""
    half = spec.width / 2
    if spec.section == "box":
        corners = np.array([[-half, 0], [-half, spec.height], [half, spec.height], [half, 0]])
        return np.stack([np.interp(np.linspace(0, 3, 91), range(4), c) for c in corners.T], 1)
    if spec.section == "circle":
        angle = np.linspace(-0.8, np.pi + 0.8, 91)
        return half * np.stack([-np.cos(angle), np.sin(angle) + np.sin(0.8)], 1)
    rise = min(half, 0.85 * spec.height)
    angle = np.linspace(0, np.pi, 75)
    vault = np.stack([-half * np.cos(angle), spec.height - rise + rise * np.sin(angle)], 1)
    wall = np.stack([np.full(8, -half), np.linspace(0, spec.height - rise, 9)[:-1]], 1)
    return np.concatenate([wall, vault, wall[::-1] * [-1, 1]])


def _road(spec: TunnelSpec, half: float) -> tuple[Array, list[Material]]:
    """(left, up) points back across the floor, and the material that follows each."""
    edge = half - min(0.7, 0.2 * half)
    stripe = Material.PAINT if spec.lane_lines else Material.ROAD
    left = [
        (half, spec.kerb),
        (edge, spec.kerb),
        (edge - 0.02, 0),
        (edge - 0.3, 0),
        (edge - 0.42, 0),
    ]
    side = [Material.LINING, Material.LINING, Material.ROAD, stripe]
    points = np.array(left + [(-y, z) for y, z in reversed(left)])
    return points, [*side, Material.ROAD, *reversed(side), Material.LINING]


class Tunnel:
    """A tunnel that can be driven from chainage 0 to `length`."""

    def __init__(self, spec: TunnelSpec, length: float, margin: float = MARGIN) -> None:
        rng = np.random.default_rng([spec.seed, 3])
        self.spec, length = spec, spec.length or length
        self._chainages = np.arange(-margin, length + margin, 0.25)
        bend = spec.curvature * np.cos(self._chainages / 60 + rng.uniform(-1, 1))
        heading = cumulative_trapezoid(bend, self._chainages, initial=0)
        tangent = np.stack([np.cos(heading), np.sin(heading), np.full_like(bend, spec.grade)], 1)
        centre = cumulative_trapezoid(tangent, self._chainages, axis=0, initial=0)
        self.heading = CubicSpline(self._chainages, heading)
        self._centre = CubicSpline(self._chainages, centre)
        self._lining = _lining(spec)
        self.road_half_width = float(self._lining[-1, 0])

        mesh = Mesh()
        self._add_lining(mesh, rng)
        for row in spec.fixtures:
            self._add_fixtures(mesh, row, rng)
        if spec.arch_spacing:
            self._add_arches(mesh, spec.arch_spacing)
        blank = (spec.blank[0] + margin, spec.blank[1] + margin) if spec.blank else None
        laser = Finish.random(rng, spec.laser_stains, octaves=4)
        visible = Finish.random(rng, spec.visible_stains, octaves=6)
        marks = tuple((self.on_lining(mark), mark.radius) for mark in spec.marks)
        laser, visible = (
            replace(finish, blank=blank, period=spec.period, marks=marks)
            for finish in (laser, visible)
        )
        self.world = World(
            RayCaster(mesh), replace(laser, joint_spacing=spec.joint_spacing), visible
        )

    def on_lining(self, spot: Mark | Bulge) -> Array:
        """The world position of its centre: the nearest corner of the lining's mesh."""
        ring = np.abs(self._chainages - spot.chainage).argmin()
        return self._walls[ring, round(spot.around * (len(self._lining) - 1))]

    def place(self, chainage: Array, left: Array, up: Array) -> Array:
        """World positions of tunnel coordinates, which broadcast."""
        heading = self.heading(chainage)
        offset = np.broadcast_arrays(-np.sin(heading) * left, np.cos(heading) * left, up)
        return self._centre(chainage) + np.stack(offset, -1)

    def _sweep(self, outline: Array) -> Array:
        return self.place(self._chainages[:, None], outline[:, 0], outline[:, 1])

    def _add_lining(self, mesh: Mesh, rng: np.random.Generator) -> None:
        spec = self.spec
        road, road_materials = _road(spec, self.road_half_width)
        walls = self._sweep(self._lining)
        inward = self._sweep(np.array([[0.0, spec.height / 2]])) - walls
        inward /= np.linalg.norm(inward, axis=-1, keepdims=True)
        relief = Texture(spec.relief, size=1.8, octaves=3, seed=int(rng.integers(2**31)))
        depth = relief.at(walls.reshape(-1, 3)).reshape(walls.shape[:2])
        if spec.rib_spacing:
            depth += 0.12 * (self._chainages % spec.rib_spacing < 0.25)[:, None]
        depth[:, [0, -1]] = 0
        for start in spec.lay_bys:
            inside = (self._chainages >= start) & (self._chainages < start + LAY_BY[0])
            depth[inside, 1 : len(self._lining) // 4] -= LAY_BY[1]
        self._walls = walls + depth[..., None] * inward
        for bulge in spec.bulges:
            away = np.linalg.norm(self._walls - self.on_lining(bulge), axis=-1) / bulge.radius
            swelling = bulge.height * (1 + np.cos(np.pi * away.clip(max=1))) / 2
            self._walls += swelling[..., None] * inward
        rings = np.concatenate([self._walls, self._sweep(road)], 1)
        mesh.add_tube(rings, np.array([Material.LINING] * len(self._lining) + road_materials))

    def _add_arches(self, mesh: Mesh, spacing: float) -> None:
        inward = [0.0, self.spec.height / 2] - self._lining
        depth = min(0.15, 0.4 * spacing) * inward / np.linalg.norm(inward, axis=1, keepdims=True)
        profile = self._lining[:, None] + depth[:, None] * np.array([-1, 1, 1, -1])[:, None]
        faces = min(0.15, 0.3 * spacing) * np.array([0, 0, 1, 1])
        for chainage in np.arange(self._chainages[0], self._chainages[-1], spacing):
            rings = self.place(chainage + faces, profile[..., 0], profile[..., 1])
            mesh.add_tube(rings, np.full(4, Material.FIXTURE))

    def _add_fixtures(self, mesh: Mesh, row: Fixtures, rng: np.random.Generator) -> None:
        left, up = self._lining[round(row.around * (len(self._lining) - 1))]
        inward = np.array([-left, self.spec.height / 2 - up])
        left, up = (left, up) + inward / np.linalg.norm(inward) * np.array(row.size[1:]) / 2
        up = max(up, self.spec.kerb + row.size[2] / 2)
        first = self._chainages[0] + rng.uniform(0, row.spacing)
        for nominal in np.arange(first, self._chainages[-1], row.spacing):
            chainage = np.array(nominal + row.jitter * row.spacing * rng.uniform(-1, 1))
            if self.spec.blank and self.spec.blank[0] < chainage < self.spec.blank[1]:
                continue
            rotation = yaw_rotation(float(self.heading(chainage)))
            mesh.add_box(
                self.place(chainage, np.array(left), np.array(up)),
                np.array(row.size),
                rotation,
                row.material,
            )
        if row.under_pipe:
            radius, angle = rng.uniform(0.05, 0.12), np.arange(10) * np.pi / 5
            circle = radius * np.stack([np.cos(angle), np.sin(angle) + 1], 1)
            outline = circle + np.array([left, up + row.size[2] / 2])
            mesh.add_tube(self._sweep(outline), np.full(10, Material.FIXTURE))
