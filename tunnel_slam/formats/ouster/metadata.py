"""A sensor's metadata JSON, flat or nested."""

import json
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from tunnel_slam.errors import InputError
from tunnel_slam.geometry import Array

# Later ones win: the format is what the sensor sends, and the configuration what was asked.
SECTIONS = (
    *("config_params", "sensor_info", "beam_intrinsics", "imu_intrinsics", "lidar_intrinsics"),
    *("data_format", "lidar_data_format", "imu_data_format"),
)
MOST_BEAMS, MOST_COLUMNS = 512, 4096

Matrix = Annotated[list[float], Field(min_length=16, max_length=16)]  # row-major, in millimetres


def _metres(matrix: list[float]) -> Array:
    pose = np.reshape(matrix, (4, 4)).astype(float)
    pose[:3, 3] /= 1000
    return pose


class Metadata(BaseModel):
    """The names are Ouster's. A default is what holds for firmware that lacks the entry."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)

    beam_altitude_angles: list[float] = Field(min_length=1, max_length=MOST_BEAMS)
    beam_azimuth_angles: list[float]
    pixel_shift_by_row: list[Annotated[int, Field(ge=-MOST_COLUMNS, le=MOST_COLUMNS)]] = []
    lidar_origin_to_beam_origin_mm: float = 12.163
    beam_to_lidar_transform: Matrix | None = None
    lidar_to_sensor_transform: Matrix = [-1, 0, 0, 0, 0, -1, 0, 0, 0, 0, 1, 36.18, 0, 0, 0, 1]
    imu_to_sensor_transform: Matrix = [1, 0, 0, 6.253, 0, 1, 0, -11.775, 0, 0, 1, 7.645, 0, 0, 0, 1]
    columns_per_frame: int = Field(ge=16, le=MOST_COLUMNS)
    columns_per_packet: int = Field(16, ge=1, le=64)
    column_window: tuple[int, int] = (0, -1)
    fps: int = Field(10, ge=1, le=100)
    udp_profile_lidar: str = "LEGACY"
    udp_profile_imu: str = "LEGACY"
    header_type: str = ""
    imu_measurements_per_packet: int = Field(0, ge=0, le=1024)
    udp_port_lidar: int = 7502
    udp_port_imu: int = 7503
    prod_sn: str = ""

    @model_validator(mode="after")
    def _has_every_beam(self) -> "Metadata":
        shifts = len(self.pixel_shift_by_row) or self.beams
        if not len(self.beam_azimuth_angles) == shifts == self.beams:
            raise ValueError("its tables of beams differ in length")
        return self

    @classmethod
    def parse(cls, text: str | bytes) -> "Metadata":
        try:
            entries: dict[str, Any] = dict(json.loads(text))
            for section in SECTIONS:
                if isinstance(entries.get(section), dict):
                    entries |= entries[section]
            mode = str(entries.get("lidar_mode")).split("x")
            entries = dict(zip(("columns_per_frame", "fps"), mode, strict=False)) | entries
            return cls(**{key: value for key, value in entries.items() if value is not None})
        except ValidationError as error:
            first = error.errors()[0]
            cause = " ".join([*map(str, first["loc"][:1]), first["msg"].lower()])
            raise InputError(f"it is not Ouster metadata ({cause})") from error
        except (ValueError, TypeError, RecursionError) as error:
            raise InputError("it is not a JSON object") from error

    @property
    def beams(self) -> int:
        return len(self.beam_altitude_angles)

    @property
    def beam_origin(self) -> tuple[float, float]:
        """Metres out from the spin axis, and along it."""
        if self.beam_to_lidar_transform:
            return self.beam_to_lidar_transform[3] / 1000, self.beam_to_lidar_transform[11] / 1000
        return self.lidar_origin_to_beam_origin_mm / 1000, 0.0

    @property
    def sensor_from_lidar(self) -> Array:
        return _metres(self.lidar_to_sensor_transform)

    @property
    def sensor_from_imu(self) -> Array:
        return _metres(self.imu_to_sensor_transform)
