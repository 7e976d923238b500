"""What has come in so far, in words, for `doctor` and for the node's log and diagnostics."""

import numpy as np

from tunnel_slam.geometry import Array, separation
from tunnel_slam.graph.inertial import force_unit
from tunnel_slam.inputs.intake import Intake
from tunnel_slam.inputs.timing import ON_HOST, SENSORS
from tunnel_slam.sensors import GRAVITY, SECOND_NS
from tunnel_slam.settings import Settings, Topics

YEAR_2000_NS = 946_684_800 * SECOND_NS


def _stream(intake: Intake, kind: str, topic: str) -> str:
    clock = intake.timing.clocks[kind]
    if not clock.history:
        return f"nothing usable on {topic}" if topic else "none"
    parts = [topic, f"{clock.tally['messages']} messages"]
    parts += [f"{SECOND_NS / period:.1f} Hz"] if (period := clock.period_ns) else []
    parts += [f"{clock.tally[n]} {n}" for n in ("repeated", "reordered", "holes") if clock.tally[n]]
    return ", ".join(parts)


def _clock(intake: Intake, kind: str) -> str:
    timing = intake.timing
    lag, offset = timing.lag(kind) or 0.0, timing.offsets_ns[kind] / SECOND_NS
    if ON_HOST[0] < lag < ON_HOST[1]:
        text = f"the host's; messages arrive after {1000 * lag:.0f} ms"
    else:
        dated = timing.clocks[kind].history[-1][1] > YEAR_2000_NS
        text = f"{'its own' if dated else 'uptime or simulated'}, {-lag:+.3f} s from the host's"
    return text + f"; {offset:+.3f} s from the LiDAR's" * bool(offset)


def _mounting(intake: Intake, kind: str, pose: Array | None, parent: str) -> str:
    frame = intake.mountings.frames.get(kind, "")
    if pose is None:
        return f"'{frame}', unknown"
    place = " ".join(f"{value + 0:.3f}" for value in pose[:3, 3].round(3))
    turn = np.degrees(separation(pose, np.eye(4))[1])
    return f"'{frame}' at {place} m in {parent}, turned by {turn:.0f} degrees"


def _calibration(intake: Intake) -> str:
    if (camera := intake.rig.camera) is None:
        return "none that is usable"
    model = "equidistant" if camera.fisheye else "pinhole"
    height, width = intake.image_shape
    return f"{width} x {height}, {model}, focal length {camera.matrix[0, 0]:.1f} pixels"


def cues(settings: Settings, reflectivity: bool, **sensors: bool) -> str:
    usable = {
        "geometry": settings.tracking.geometry,
        "reflectivity": settings.tracking.reflectivity and reflectivity,
        **sensors,
        "registrar": settings.registrar.enabled,
    }
    return ", ".join(cue for cue, used in usable.items() if used)


def inventory(intake: Intake, topics: Topics, settings: Settings) -> dict[str, str]:
    mountings, rig, facts = intake.mountings, intake.rig, {}
    for kind, sensor in SENSORS.items():
        facts[sensor] = _stream(intake, kind, getattr(topics, kind))
        if kind not in mountings.frames or "points" not in mountings.frames:
            continue
        facts[f"{sensor} clock"] = _clock(intake, kind)
        if kind == "points":
            base = f"'{settings.frames.base}'"
            facts["LiDAR mounting"] = _mounting(intake, kind, mountings.base_from(kind), base)
            facts["LiDAR layout"] = intake.sweeps.describe()
        else:
            pose = mountings.lidar_from(kind)
            facts[f"{sensor} mounting"] = _mounting(intake, kind, pose, "the LiDAR's frame")
        if kind == "imu" and intake.force is not None:
            facts["IMU unit"] = "g" if force_unit(intake.force) == GRAVITY else "m/s^2"
        elif kind == "image":
            facts["camera calibration"] = _calibration(intake)
    facts["cues"] = cues(
        settings,
        intake.sweeps.has_reflectivity,
        imu=rig.lidar_from_imu is not None,
        camera=rig.lidar_from_camera is not None and rig.camera is not None,
        wheels=rig.lidar_from_wheels is not None,
    )
    return facts


def suspicions(intake: Intake) -> list[str]:
    """Mountings that are unlikely on a robot. Only the motion can prove them wrong."""
    mountings, found = intake.mountings, list[str]()
    if "points" not in mountings.frames or (base := mountings.base_from("points")) is None:
        return found
    used = intake.rig.lidar_from_imu is not None
    if used and intake.force is not None and mountings.upright(intake.force) < 0.7:
        found.append(
            "by its mounting, the IMU feels gravity from the side; "
            "unless the rig was tilted, correct /tf_static or set mountings.imu"
        )
    camera = mountings.lidar_from("image")
    if camera is not None and min(np.diag(base @ camera)[:3]) > 0.9:
        found.append(
            "by its mounting, the camera looks at the roof; if it does not, its images name a "
            "body frame: give them the optical one (z forward), or set mountings.camera"
        )
    return found
