"""The sizes and radii of the learned models. Lengths are metres; for general models, voxels."""

from dataclasses import dataclass, replace

from tunnel_slam.registration import shape_features

ABLATIONS = ("mcde", "weighting", "ccnet")


@dataclass(frozen=True)
class ModelConfig:
    """The defaults are the compact GeoTransformer for tunnels."""

    method: str = "geotransformer"
    published: bool = False  # the authors' input, norms and kernels, so that their weights fit
    general: bool = False  # for any scene, at a scale that is chosen from the clouds
    without: tuple[str, ...] = ()  # parts of CDMCT that are left out
    inputs: int = 7  # features a point
    voxel: float = 0.3
    radius: float = 0.7
    sigma: float = 0.42
    neighbour_limits: tuple[int, ...] = (16, 16, 16, 16)  # empty: calibrated on each cloud
    widths: tuple[int, ...] = (64, 96, 128, 192)
    fine_width: int = 48
    transformer_width: int = 64
    blocks: int = 3
    distance_unit: float = 1.2
    patch_size: int = 64
    node_matches: int = 256
    sinkhorn_iterations: int = 10
    match_radius: float = 0.24
    top_k: int = 2
    least_confidence: float = 0.05
    acceptance_radius: float = 0.35
    circle_scale: float = 24.0

    @property
    def tunnel(self) -> bool:
        return not (self.published or self.general)

    @property
    def fine_stage(self) -> int:
        """The stage whose points are matched, counted from 0."""
        return int(self.published)

    @property
    def node_voxel(self) -> float:
        return self.voxel * 2 ** (len(self.widths) - 1)


COMPACT = {
    "geotransformer": ModelConfig(),
    "cofinet": ModelConfig(method="cofinet", fine_width=32, node_matches=200),
}
_GENERAL = ModelConfig(
    general=True,
    inputs=shape_features.COUNT,
    voxel=1.0,
    radius=2.4,
    sigma=1.4,
    distance_unit=4.0,
    patch_size=48,
    node_matches=128,
    match_radius=1.0,
    top_k=3,
    least_confidence=0.03,
    acceptance_radius=1.8,
)
GENERAL = {
    "geotransformer": _GENERAL,
    "cofinet": replace(_GENERAL, method="cofinet", fine_width=32),
    "cdmct": replace(_GENERAL, method="cdmct", fine_width=32, blocks=4),
    "dgr": replace(_GENERAL, method="dgr", widths=(48, 64, 96), fine_width=32),
    "lmvr": replace(_GENERAL, method="lmvr", widths=(48, 64, 96), fine_width=32),
}
PUBLISHED = {
    "3dmatch": ModelConfig(
        published=True,
        inputs=1,
        voxel=0.025,
        radius=0.0625,
        sigma=0.05,
        neighbour_limits=(38, 36, 36, 38),
        widths=(128, 256, 512, 1024),
        fine_width=256,
        transformer_width=256,
        distance_unit=0.2,
        sinkhorn_iterations=100,
        match_radius=0.05,
        top_k=3,
        acceptance_radius=0.1,
    ),
    "kitti": ModelConfig(
        published=True,
        inputs=1,
        radius=1.275,
        sigma=0.6,
        neighbour_limits=(),
        widths=(128, 256, 512, 1024, 2048),
        fine_width=256,
        transformer_width=128,
        distance_unit=4.8,
        patch_size=128,
        sinkhorn_iterations=100,
        match_radius=0.6,
        acceptance_radius=0.6,
        circle_scale=40.0,
    ),
}
