"""Compiles and loads all that tracking needs, so that the first real scan does not wait."""

import numpy as np

from tunnel_slam.sensors import SECOND_NS, Camera, Image, Rig, Scan
from tunnel_slam.settings import Settings
from tunnel_slam.slam import Slam

STEP = 0.7  # metres a scan


def _scan(number: int, organised: bool) -> Scan:
    """A stained box tunnel, seen from further along it each time."""
    elevation, azimuth = np.meshgrid(
        np.linspace(0.8, -0.8, 64), np.arange(512) * np.pi / -256, indexing="ij"
    )
    flat = np.cos(elevation)
    rays = np.dstack([flat * np.cos(azimuth), flat * np.sin(azimuth), np.sin(elevation)])
    points = rays / np.abs(rays / [200, 3, 2.5]).max(2, keepdims=True)
    waves = np.random.default_rng(0).normal(0, 5, (3, 12))
    stains = 50 + 3 * np.sin((points + np.array([STEP * number, 0, 0])) @ waves).sum(2)
    if not organised:
        points, stains = points.reshape(-1, 3), stains.ravel()
    return Scan(number * SECOND_NS // 10, points, stains)


def warm_up(settings: Settings) -> None:
    plain = Settings(registrar=settings.registrar)
    rig = Rig(
        lidar_from_camera=np.eye(4),
        camera=Camera(np.array([[200, 0, 160], [0, 200, 120], [0, 0, 1]])),
    )
    pixels = np.random.default_rng(0).integers(256, size=(240, 320), dtype=np.uint8)
    for organised in (True, False):
        slam = Slam(plain, rig)
        for number in range(5):
            scan = _scan(number, organised)
            slam.add_image(Image(scan.stamp_ns, pixels))
            slam.add_scan(scan)
        slam.finish()
