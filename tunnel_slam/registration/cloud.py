"""A cloud prepared for registration. All that depends on it alone is worked out once."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from tunnel_slam.errors import InputError
from tunnel_slam.geometry import Array, apply, rigid
from tunnel_slam.pointops import Neighbours, as_float32, evenly
from tunnel_slam.registration.general.facets import Facets
from tunnel_slam.registration.general.sight import Sight
from tunnel_slam.registration.scale import voxel_for
from tunnel_slam.tracking.surfels import Frame, Surface
from tunnel_slam.tracking.unorganised import NearestSurface, unorganised_frame

if TYPE_CHECKING:
    from tunnel_slam.registration.general.viewpoint import Viewpoint

FEWEST_POINTS = 100
MOST_POINTS = 1_000_000  # more are thinned
FACETS = 5000
FEWEST_FACETS = 20
Kept = TypeVar("Kept")


@dataclass(frozen=True, eq=False)
class Cloud:
    """Points about a local origin: a scan's own or, for any other cloud, its middle."""

    cloud: Array  # N x 3 or N x 4 float32
    given_from_local: Array
    outward: Array | None = None  # each point's normal, if they cover the whole of a solid
    _kept: dict[Hashable, Any] = field(default_factory=dict, repr=False)

    @classmethod
    def of(cls, values: ArrayLike, name: str = "cloud") -> "Cloud":
        cloud = np.asarray(values)
        if cloud.ndim != 2 or cloud.shape[1] not in (3, 4) or cloud.dtype.kind not in "fiu":
            raise InputError(
                f"the {name} must be N x 3 or N x 4 numbers, not {cloud.shape} {cloud.dtype}"
            )
        cloud = evenly(cloud, MOST_POINTS).astype(float)
        size = np.abs(cloud[:, :3]) @ np.ones(3)
        cloud = cloud.compress((size > 0) & (size < 1e9), axis=0)
        cloud[:, 3:] = np.nan_to_num(cloud[:, 3:], posinf=0.0, neginf=0.0)
        origin = np.zeros(3)
        if len(cloud):
            low, middle, high = np.quantile(evenly(cloud, 2003)[:, :3], [0.01, 0.5, 0.99], axis=0)
            if np.linalg.norm(middle) > 0.5 * np.linalg.norm(high - low):
                origin = middle
        cloud[:, :3] -= origin
        return cls(cloud.astype(np.float32), rigid(None, origin))

    @classmethod
    def of_mesh(cls, vertices: ArrayLike, triangles: ArrayLike) -> "Cloud":
        """Points spread over a mesh; of a solid, only over what can be seen from outside."""
        from tunnel_slam.registration.general.skin import skin_of

        points, outward = skin_of(np.asarray(vertices), np.asarray(triangles))
        middle = points.mean(0)
        return cls(as_float32(points - middle), rigid(None, middle), outward)

    @cached_property
    def points(self) -> Array:
        return as_float32(self.cloud[:, :3])

    @property
    def given_points(self) -> Array:
        return apply(self.given_from_local, self.points.astype(float))

    @cached_property
    def frame(self) -> Frame:
        """A survey of a long tunnel needs the detail of its width, not of its length."""
        width = np.sqrt(np.linalg.eigvalsh(np.cov(evenly(self.cloud, 2003)[:, :3].T))[1].clip(0))
        return unorganised_frame(self.cloud[:, :3], None, widest=3 * width)

    @cached_property
    def surface(self) -> Surface:
        return NearestSurface(self.frame.surfels)

    @cached_property
    def voxel(self) -> float:
        """The size that leaves about `FACETS` facets."""
        return voxel_for(self.points, FACETS)

    @cached_property
    def viewpoint(self) -> "Viewpoint | None":
        from tunnel_slam.registration.general.viewpoint import find_viewpoint

        if self.outward is not None:
            return None
        facets = Facets.of(self.points, self.voxel)
        if len(facets) < FEWEST_FACETS:
            return None
        return find_viewpoint(facets, self.points, -self.given_from_local[:3, 3])

    @cached_property
    def sight(self) -> Sight | None:
        view = self.viewpoint
        return Sight.of(self.points, view.place, self.voxel / 2) if view else None

    @property
    def sided(self) -> bool:
        """Whether the facets' normals are known to point into the open."""
        return self.viewpoint.sure if self.viewpoint else self.outward is not None

    @property
    def of_object(self) -> bool:
        """Whether it shows one thing from outside, and no scene."""
        return self.viewpoint.of_object if self.viewpoint else self.outward is not None

    def kept(self, key: Hashable, make: Callable[[], Kept]) -> Kept:
        """Anything else that depends on this cloud alone, such as a method's descriptors."""
        if key not in self._kept:
            self._kept[key] = make()
        return self._kept[key]

    def facets(self, voxel: float) -> Facets:
        return self.kept(("facets", voxel), lambda: self._turned(Facets.of(self.points, voxel)))

    def _turned(self, facets: Facets) -> Facets:
        if self.viewpoint:
            return facets.facing(self.viewpoint.place - facets.points)
        if self.outward is None:
            return facets
        return facets.facing(self.outward[Neighbours(self.points).query(facets.points, 4)].sum(1))
