"""Settings files. The launch files read them too, in a Python that has little but PyYAML."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml

from tunnel_slam.errors import SettingsError
from tunnel_slam.formats.text import read_text

NODE_NAMES = ("tunnel_slam", "/tunnel_slam", "/**")
LIVE_TOPICS = {
    "points": "/ouster/points",
    "imu": "/ouster/imu",
    "image": "/camera/image_raw",
    "wheels": "/odom",
}


def info_beside(image_topic: str) -> str:
    """Where ROS cameras publish their calibration."""
    return image_topic.removesuffix("/compressed").rpartition("/")[0] + "/camera_info"


def live_topics(values: Mapping[str, Any]) -> dict[str, str]:
    """The node's input topics under these dotted settings."""
    topics = {key: values.get(f"topics.{key}") or default for key, default in LIVE_TOPICS.items()}
    return topics | {
        "camera_info": values.get("topics.camera_info") or info_beside(topics["image"])
    }


def flatten(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        name = prefix + str(key).strip().lower()
        if isinstance(value, Mapping) and not prefix:
            yield from flatten(value, f"{name}.")
        elif value is not None:
            yield name, value


def read_values(path: Path) -> dict[str, Any]:
    """The dotted keys of a YAML file, plain or in the layout of ROS parameters."""
    try:
        values = yaml.safe_load(read_text(path)) or {}
    except yaml.YAMLError as error:
        raise SettingsError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
    for node in NODE_NAMES:
        if isinstance(values, dict) and isinstance(values.get(node), dict):
            values = values[node].get("ros__parameters") or {}
    if not isinstance(values, dict):
        raise SettingsError(f"{path} must hold 'key: value' lines")
    return dict(flatten(values))
