"""The map: a thinned cloud for each keyframe, which moves with it when the graph does."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from tunnel_slam.geometry import Array, apply
from tunnel_slam.pointops import evenly, voxel_means

OWN_BODY = 1.0  # metres; nearer returns would smear the robot along the map
POINTS_A_METRE, USUAL_VOXEL = 46_000, 0.08  # 8 bytes each
MERGE_POINTS = 500_000


@dataclass(frozen=True)
class Submap:
    """Points in the LiDAR's frame as 16-bit multiples of `unit` metres."""

    stamp_ns: int
    unit: float
    points: Array
    reflectivity: Array

    @classmethod
    def of(
        cls, stamp_ns: int, cloud: Array, typical_range: float, voxel: float, way: float = 1.0
    ) -> "Submap":
        """`way` is the metres since the last keyframe, which set how many points it may keep."""
        thinned = voxel_means(cloud, voxel)
        squares = np.einsum("ij,ij->i", thinned[:, :3], thinned[:, :3])
        kept = squares > min(OWN_BODY, 0.4 * typical_range) ** 2
        budget = round(POINTS_A_METRE * min(max(way, 0.5), 1.2) * (USUAL_VOXEL / voxel) ** 2)
        if (surplus := int(kept.sum()) - budget) > 0:  # other keyframes are nearer to those
            # A high crown is seen only from afar, by the top beams.
            rise = thinned[:, 2].clip(0) ** 2 / (squares + 1e-9)
            spare = squares * (rise < rise.max() / 2)
            far = np.argpartition(spare, -(count := surplus + budget // 8))[-count:]
            kept[evenly(np.sort(far), surplus)] = False
        thinned = thinned.compress(kept, axis=0)
        unit = float(np.sqrt(squares.max(initial=1.0))) / 32000
        reflectivity = thinned[:, 3].clip(0, np.finfo(np.float16).max).astype(np.float16)
        return cls(stamp_ns, unit, np.round(thinned[:, :3] / unit).astype(np.int16), reflectivity)

    def cloud(self, pose: Array, step: int = 1) -> Array:
        """N x 4, in the frame that `pose` leads to."""
        points = apply(pose, self.points[::step] * np.float32(self.unit))
        return np.column_stack([points, self.reflectivity[::step]])


@dataclass(frozen=True)
class KeyframeMap:
    submaps: list[Submap]
    poses: list[Array]  # map_from_lidar
    centre_line: Array | None = None  # K x 5: x, y, z in the map, chainage and half width
    grid_from_map: Array | None = None  # set once a survey has placed the map

    def preview(self, most: int) -> Array:
        """N x 4, thinned to about `most` points at a cost that does not grow with their number."""
        step = 1 + sum(len(submap.points) for submap in self.submaps) // most
        return np.concatenate(
            [s.cloud(pose, step) for s, pose in zip(self.submaps, self.poses, strict=True)]
        )

    def merged_blocks(self, voxel: float) -> Iterator[Array]:
        """Each N x 4 with reflectivity, about one point a voxel; never the whole map at once."""
        sizes = np.cumsum([len(submap.points) for submap in self.submaps], dtype=int)
        before = np.empty((0, 4), np.float32)
        for _, batch in groupby(range(len(sizes)), lambda k: sizes[k] // MERGE_POINTS):
            clouds = [self.submaps[k].cloud(self.poses[k]) for k in batch]
            block = voxel_means(np.concatenate(clouds), voxel)
            low, high = block[:, :3].min(0, initial=np.inf), block[:, :3].max(0, initial=-np.inf)
            shared = ((before[:, :3] > low - voxel) & (before[:, :3] < high + voxel)).all(1)
            if not shared.all():
                yield before[~shared]
            before = (
                voxel_means(np.concatenate([before[shared], block]), voxel)
                if shared.any()
                else block
            )
        yield before

    def merged(self, voxel: float) -> Array:
        return np.concatenate(list(self.merged_blocks(voxel)))
