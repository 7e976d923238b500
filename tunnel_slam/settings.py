"""The one schema behind YAML files, `--set`, ROS parameters and the reference page."""

import math
import re
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from pydantic.fields import FieldInfo

from tunnel_slam.errors import SettingsError
from tunnel_slam.formats.config import flatten, read_values


def _lower_case(value: object) -> str:
    return str(value).lower()


def _mounting(value: object) -> str:
    """Six or seven numbers, from a list or from text, as text."""
    text = str(value)
    if re.search(r"\d[;\s]+[-+\d]|;", text):  # then a comma between digits is a decimal mark
        text = re.sub(r"(?<=\d),(?=\d)", ".", text)
    numbers = [float(part) for part in re.split(r"[][(),;\s]+", text) if part]
    if len(numbers) not in (0, 6, 7) or not all(abs(number) < 1000 for number in numbers):
        raise ValueError("give x y z roll pitch yaw, or x y z qx qy qz qw")
    if len(numbers) == 6 and max(map(abs, numbers[3:])) > math.tau + 0.01:
        raise ValueError("give the angles in radians")
    if len(numbers) == 7 and abs(math.hypot(*numbers[3:]) - 1) > 0.02:
        raise ValueError("qx qy qz qw is not a unit quaternion")
    return " ".join(map(str, numbers))


def _metres(value: object) -> object:
    """Surveyors write 12,345.6 m as 12+345.6, or as K12+345.6."""
    if not (isinstance(value, str) and re.search(r"\d\s*\+", value)):
        return value
    parts = re.fullmatch(r"(?:km?)?\s*(-?\d+)\s*\+\s*(\d{3}(?:[.,]\d*)?)", value.strip(), re.I)
    if not parts:
        raise ValueError("give metres, or kilometres and three digits of metres, as in 12+045.6")
    return parts[1] + parts[2].replace(",", ".")


Mounting = Annotated[str, BeforeValidator(_mounting)]


class Group(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Input(Group):
    rate: float = Field(10.0, ge=0.001, le=1000, description="Scans a second in a folder of scans.")
    min_range: float = Field(0.5, ge=0, description="Nearer returns are ignored (m).")
    max_range: float = Field(100.0, gt=0, le=2000, description="Farther returns are ignored (m).")

    @property
    def ranges(self) -> tuple[float, float]:
        return self.min_range, self.max_range


class Topics(Group):
    points: str = Field("", description="Empty: a bag's only cloud topic; live, `/ouster/points`.")
    imu: str = Field("", description="Empty: a bag's only IMU topic; live, `/ouster/imu`.")
    image: str = Field("", description="Empty: a bag's only camera; live, `/camera/image_raw`.")
    camera_info: str = Field("", description="Empty: `camera_info` beside the image topic.")
    wheels: str = Field("", description="Empty: a bag's only wheel odometry; live, `/odom`.")


class Frames(Group):
    map: str = Field("map", min_length=1, description="The optimised world frame.")
    odom: str = Field("odom", min_length=1, description="The continuous world frame.")
    base: str = Field("base_link", min_length=1, description="The frame whose pose is reported.")


class Mountings(Group):
    lidar: Mounting = Field("", description="The clouds' frame in `frames.base`. Empty: from TF.")
    imu: Mounting = Field("", description="The IMU's frame, likewise.")
    camera: Mounting = Field("", description="The optical frame (z forward, x right), likewise.")


class Tracking(Group):
    geometry: bool = Field(True, description="Let fixtures and rough rock hold the axis.")
    reflectivity: bool = Field(True, description="Let stains that the laser sees hold the axis.")


class Imu(Group):
    enabled: bool = Field(True, description="Use the IMU, if there is one.")


class Camera(Group):
    enabled: bool = Field(True, description="Use the camera, if there is one.")


class Wheels(Group):
    enabled: bool = Field(True, description="Use wheel odometry, if there is any.")


class Registrar(Group):
    enabled: bool = Field(True, description="Use global registration, for factors and recovery.")
    method: Annotated[
        Literal["auto", "geotransformer", "cofinet", "fpfh"], BeforeValidator(_lower_case)
    ] = Field(
        "auto",
        description="`geotransformer`, `cofinet` or `fpfh`. `auto`: that of the weights.",
    )
    weights: str = Field("", description="A file from `tunnel-slam train`. Empty: the shipped one.")


class Loops(Group):
    enabled: bool = Field(
        True, description="Correct the map where the robot comes back to a place."
    )


class Map(Group):
    keyframe_distance: float = Field(1.0, ge=0.1, le=2, description="Most travel a keyframe (m).")
    voxel: float = Field(0.08, ge=0.01, le=5, description="Point spacing of the saved map (m).")


class Chainage(Group):
    start: Annotated[float, BeforeValidator(_metres)] = Field(
        0.0, gt=-1e7, lt=1e7, description="Of the first pose: metres, or as in `12+345.6`."
    )
    falling: bool = Field(False, description="True if it falls in the first drive's direction.")


class Node(Group):
    out: str = Field(
        "~/.ros/tunnel_slam", min_length=1, description="Each run gets a dated folder in here."
    )
    map: str = Field("", description="A saved map to localise in. Empty: make a new one.")
    publish_odom_tf: bool = Field(
        True, description="False if the robot publishes `odom` -> `base_link` itself."
    )


class Settings(Group):
    input: Input = Input.model_validate({})
    topics: Topics = Topics.model_validate({})
    frames: Frames = Frames.model_validate({})
    mountings: Mountings = Mountings.model_validate({})
    tracking: Tracking = Tracking.model_validate({})
    imu: Imu = Imu.model_validate({})
    camera: Camera = Camera.model_validate({})
    wheels: Wheels = Wheels.model_validate({})
    registrar: Registrar = Registrar.model_validate({})
    loops: Loops = Loops.model_validate({})
    map: Map = Map.model_validate({})
    chainage: Chainage = Chainage.model_validate({})
    node: Node = Node.model_validate({})

    @classmethod
    def fields(cls) -> dict[str, FieldInfo]:
        """Every setting, by its dotted name."""
        return {
            f"{group}.{name}": field
            for group, info in cls.model_fields.items()
            for name, field in type(info.default).model_fields.items()
        }

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> "Settings":
        """Settings from nested or dotted keys, such as `{"camera.enabled": False}`."""
        known = cls.fields()
        nested: dict[str, dict[str, Any]] = {}
        for key, value in flatten(values):
            if key not in known:
                close = get_close_matches(key, known, 1)
                hint = f"did you mean '{close[0]}'?" if close else "see docs/settings.md"
                raise SettingsError(f"unknown setting '{key}'; {hint}")
            group, name = key.split(".")
            nested.setdefault(group, {})[name] = value
        try:
            settings = cls.model_validate(nested)
        except ValidationError as error:
            first = error.errors()[0]
            key, cause = (
                ".".join(map(str, first["loc"])),
                first["msg"].removeprefix("Value error, "),
            )
            raise SettingsError(f"setting {key}={first['input']!r}: {cause}") from error
        if settings.input.min_range >= settings.input.max_range:
            raise SettingsError("setting input.min_range must be less than input.max_range")
        if settings.registrar.method == "fpfh" and settings.registrar.weights:
            raise SettingsError("setting registrar.weights is for a learned method, not for fpfh")
        return settings

    def to_yaml(self) -> str:
        return yaml.safe_dump(self.model_dump(), sort_keys=False)


def load_settings(path: Path | None = None, assignments: Iterable[str] = ()) -> Settings:
    """The defaults, overridden by a file and then by KEY=VALUE texts."""
    values = read_values(path) if path else {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals:
            raise SettingsError(f"'{assignment}' is not of the form KEY=VALUE")
        values[key.strip().lower()] = value.strip()
    return Settings.of(values)
