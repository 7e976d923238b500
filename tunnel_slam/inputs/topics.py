"""Chooses a bag's input topics by their type."""

import re
from collections.abc import Callable

from tunnel_slam.errors import InputError
from tunnel_slam.formats.bags import Bag, choose
from tunnel_slam.formats.config import info_beside
from tunnel_slam.formats.messages import frame_of
from tunnel_slam.settings import Settings, Topics

LIDAR_IMAGES = ("range_image", "signal_image", "reflec_image", "nearir_image")
WHEELS = re.compile("wheel|encoder|diff_?drive|ackermann", re.IGNORECASE)
# Ground truth and other estimators publish odometry too.
NOT_WHEELS = re.compile(
    "truth|true|mocap|vicon|optitrack|leica|prism|station|reference|gps|gnss|rtk|novatel|slam|loam"
    "|kiss|icp|lidar|laser|visual|camera|zed|t265|filtered|ekf"
    "|(?<![a-z])(gt|[lv]io|vo|ins)(?![a-z])",
    re.IGNORECASE,
)


def _choose_setting(
    bag: Bag, what: str, candidates: list[str], settings: Settings, key: str
) -> str:
    return choose(bag, what, candidates, getattr(settings.topics, key), f"--set topics.{key}=NAME")


def _camera(bag: Bag, settings: Settings) -> tuple[str, str]:
    images, infos = bag.topics("Image", "CompressedImage"), bag.topics("CameraInfo")
    if not settings.topics.image:
        images = [t for t in images if not t.endswith((*LIDAR_IMAGES, "/compressedDepth"))]
        images = [t for t in images if t.removesuffix("/compressed") not in set(images) - {t}]
        images = [t for t in images if info_beside(t) in infos] or images[: None if infos else 1]
    if not (image := _choose_setting(bag, "image", images, settings, "image")):
        return "", ""
    if not settings.topics.camera_info and info_beside(image) in infos:
        return image, info_beside(image)
    return image, _choose_setting(bag, "camera_info", infos, settings, "camera_info")


def _wheels(bag: Bag, settings: Settings, warn: Callable[[str], None]) -> str:
    """Dead reckoning is published in `odom` (REP-105). Where in doubt, none is taken."""
    topics = bag.topics("Odometry")
    if settings.topics.wheels:
        return _choose_setting(bag, "odometry", topics, settings, "wheels")

    def in_odom(topic: str) -> bool:
        first = bag.first(topic)
        return first is not None and frame_of(first).endswith("odom")

    topics = [topic for topic in topics if not NOT_WHEELS.search(topic)]
    topics = list(filter(WHEELS.search, topics)) or list(filter(in_odom, topics))
    if len(topics) > 1:
        listing = ", ".join(topics)
        warn(f"wheel odometry is left out: choose among {listing} with --set topics.wheels=NAME")
    return topics[0] if len(topics) == 1 else ""


def input_topics(bag: Bag, settings: Settings, warn: Callable[[str], None]) -> Topics:
    """An empty name means that the sensor is absent or switched off."""
    points = _choose_setting(bag, "point cloud", bag.topics("PointCloud2"), settings, "points")
    if not points:
        packets = "; its raw packets need the sensor's metadata JSON beside the bag" * bool(
            bag.topics("PacketMsg")
        )
        raise InputError(f"{bag.path} has no point cloud topic (sensor_msgs/PointCloud2){packets}")
    imu = (
        _choose_setting(bag, "IMU", bag.topics("Imu"), settings, "imu")
        if settings.imu.enabled
        else ""
    )
    image, camera_info = _camera(bag, settings) if settings.camera.enabled else ("", "")
    wheels = _wheels(bag, settings, warn) if settings.wheels.enabled else ""
    return Topics(points=points, imu=imu, image=image, camera_info=camera_info, wheels=wheels)
