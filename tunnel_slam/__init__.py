"""LiDAR SLAM that holds the distance along smooth tunnels."""

from importlib import import_module
from typing import Any

_HOMES = {
    "Slam": "slam",
    "Settings": "settings",
    "register": "registration.pairwise",
    "align": "alignment.aligning",
    "run_recording": "offline",
    "locate": "locating",
    "TunnelSlamError": "errors",
    **dict.fromkeys(("Scan", "ImuSample", "WheelSample", "Image", "Camera", "Rig"), "sensors"),
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    """Import on first use, so that the command line starts at once."""
    if name not in _HOMES:
        raise AttributeError(f"module 'tunnel_slam' has no attribute '{name}'")
    return getattr(import_module(f"tunnel_slam.{_HOMES[name]}"), name)
