"""Compiles and loads all that tracking needs, so that the first real scan does not wait."""

from types import SimpleNamespace as Fields

import numpy as np

from tunnel_slam.formats.messages import decode_cloud
from tunnel_slam.geometry import Array, rigid
from tunnel_slam.sensors import GRAVITY, SECOND_NS, Camera, Image, ImuSample, Rig, Scan
from tunnel_slam.settings import Settings
from tunnel_slam.slam import Slam

STEP = 0.7  # metres a scan
LENS = np.array([[200.0, 0, 160], [0, 200, 120], [0, 0, 1]])
FORWARD = np.array([[0.0, 0, 1], [-1, 0, 0], [0, -1, 0]])


def _view(rays: Array, number: int) -> tuple[Array, Array]:
    """Points and shades of a stained box tunnel, seen from further along it each time."""
    points = rays / np.abs(rays / [200, 3, 2.5]).max(2, keepdims=True)
    waves = np.random.default_rng(0).normal(0, 5, (3, 12))
    return points, 50 + 3 * np.sin((points + np.array([STEP * number, 0, 0])) @ waves).sum(2)


def _scan(number: int, organised: bool) -> Scan:
    elevation, azimuth = np.meshgrid(
        np.linspace(0.8, -0.8, 64), np.arange(512) * np.pi / -256, indexing="ij"
    )
    azimuth[::2] += np.pi / 32  # staggered
    flat = np.cos(elevation)
    rays = np.dstack([flat * np.cos(azimuth), flat * np.sin(azimuth), np.sin(elevation)])
    points, stains = _view(rays, number)
    if not organised:
        points, stains = points.reshape(-1, 3), stains.ravel()
    return Scan(number * SECOND_NS // 10, points, stains)


def _pixels(number: int) -> Array:
    rows, columns = np.indices((240, 320))
    rays = np.dstack([columns, rows, np.ones_like(rows)]) @ np.linalg.inv(LENS).T @ FORWARD.T
    return (2 * _view(rays, number)[1]).astype(np.uint8)


def _decode_a_cloud() -> None:
    """With the types of an Ouster's fields."""
    kinds = {"x": 7, "y": 7, "z": 7, "t": 6, "reflectivity": 4}
    fields = [Fields(name=name, offset=4 * k, datatype=kinds[name]) for k, name in enumerate(kinds)]
    data = np.arange(2 * 64, dtype="<u4").repeat(len(kinds)) * 700_001
    header, shape = (
        Fields(stamp=Fields(sec=0, nanosec=0)),
        {"height": 2, "width": 64, "row_step": 0},
    )
    decode_cloud(
        Fields(header=header, fields=fields, point_step=20, is_bigendian=False, data=data, **shape)
    )


def warm_up(settings: Settings) -> None:
    _decode_a_cloud()
    plain = Settings(registrar=settings.registrar)
    rig = Rig(lidar_from_imu=np.eye(4), lidar_from_camera=rigid(FORWARD), camera=Camera(LENS))
    for organised in (True, False):
        slam = Slam(plain, rig, live=True)  # which also waits for the registrar's process
        for number in range(5):
            scan = _scan(number, organised)
            for stamp_ns in range(
                scan.stamp_ns - SECOND_NS // 10, scan.stamp_ns + 1, SECOND_NS // 50
            ):
                slam.add_imu(ImuSample(stamp_ns, np.array([0, 0, GRAVITY]), np.zeros(3)))
            slam.add_image(Image(scan.stamp_ns, _pixels(number)))
            slam.add_scan(scan)
        slam.finish()
