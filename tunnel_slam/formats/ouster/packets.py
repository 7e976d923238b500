"""The layouts of a sensor's UDP packets, from Ouster's SDK."""

import math
import struct
from typing import NamedTuple

import numpy as np

from tunnel_slam.errors import InputError
from tunnel_slam.formats.ouster.metadata import Metadata
from tunnel_slam.formats.storage.part import LATEST_NS, Bytes
from tunnel_slam.sensors import GRAVITY, ImuSample


class Profile(NamedTuple):
    """A pixel's first return. Its range is in the lowest bits."""

    size: int
    range_bits: int
    reflectivity_at: int

    @property
    def range_unit(self) -> float:
        return 0.008 if self.range_bits == 15 else 0.001


PROFILES = {
    "LEGACY": Profile(12, 20, 4),
    "RNG19_RFL8_SIG16_NIR16": Profile(12, 19, 4),
    "RNG19_RFL8_SIG16_NIR16_ZONE16": Profile(12, 19, 4),
    "RNG19_RFL8_SIG16_NIR16_DUAL": Profile(16, 19, 3),
    "RNG19_RFL8_SIG16_ZONE16_DUAL": Profile(16, 19, 3),
    "RNG19_RFL8_SIG16_NIR16_RGB16": Profile(16, 19, 3),
    "RNG19_RFL8_SIG16_NIR16_RGB16_DUAL": Profile(20, 19, 3),
    "RNG15_RFL8_NIR8": Profile(4, 15, 2),
    "RNG15_RFL8_WIN8": Profile(4, 15, 2),
    "RNG15_RFL8_NIR8_ZONE16": Profile(8, 15, 2),
    "RNG15_RFL8_NIR8_DUAL": Profile(8, 15, 2),
    "FUSA_RNG15_RFL8_NIR8_DUAL": Profile(8, 15, 2),
}
HEADER = FOOTER = 32  # bytes of a packet that is not LEGACY
NMEA = 100  # bytes before an IMU packet's samples
PLACE_END = HEADER + 12  # bytes that say where a LiDAR packet belongs
SMALLEST_LIDAR_PACKET = 1000  # IMU and zone packets are smaller
LEGACY_IMU, IMU_SAMPLE = struct.Struct("<16xQ6f"), struct.Struct("<Q2xH6f")


class Place(NamedTuple):
    """Of a LiDAR packet, by its first column."""

    frame: int
    column: int
    time_ns: int


class Layout:
    def __init__(self, metadata: Metadata) -> None:
        name = metadata.udp_profile_lidar
        if name not in PROFILES:
            raise InputError(f"its LiDAR profile '{name}' is not supported")
        self.metadata, self.profile, self._legacy = metadata, PROFILES[name], name == "LEGACY"
        self._fusa = metadata.header_type == "FUSA" or name.startswith("FUSA")
        pixel = _record(
            self.profile.size, range=("<u4", 0), reflectivity=("u1", self.profile.reflectivity_at)
        )
        pixels_at = 16 if self._legacy else 12
        pixels_end = pixels_at + metadata.beams * pixel.itemsize
        self.column = _record(
            pixels_end + 4 * self._legacy,
            time_ns=("<i8", 0),
            number=("<u2", 8),
            status=("u1", pixels_end if self._legacy else 10),
            pixels=((pixel, metadata.beams), pixels_at),
        )
        self._start = 0 if self._legacy else HEADER
        self._end = self._start + metadata.columns_per_packet * self.column.itemsize
        self.lidar_size = self._end + (0 if self._legacy else FOOTER)
        self.imu_samples = 1
        self.imu_size = LEGACY_IMU.size
        if metadata.udp_profile_imu != "LEGACY":
            self.imu_samples = metadata.imu_measurements_per_packet
            self.imu_size = HEADER + NMEA + self.imu_samples * IMU_SAMPLE.size + FOOTER
        columns, (first, last) = metadata.columns_per_frame, metadata.column_window
        window = (first % columns + np.arange((last - first) % columns + 1)) % columns
        self.packets_per_frame = len(np.unique(window // metadata.columns_per_packet))

    def serial(self, packet: Bytes) -> int:
        """0 if the packet does not say."""
        at = 11 if self._fusa else 7
        return 0 if self._legacy else int.from_bytes(packet[at : at + 5], "little")

    def place(self, head: Bytes) -> Place:
        time_ns, column, frame = struct.unpack_from("<QHH", head, self._start)
        if not self._legacy:
            (frame,) = struct.unpack_from("<H", head, 4 if self._fusa else 2)
        return Place(frame, column, time_ns)

    def columns(self, packet: Bytes) -> Bytes:
        return memoryview(packet)[self._start : self._end]

    def imu(self, packet: Bytes) -> list[ImuSample]:
        """In SI units. A packet of another size has none."""
        if len(packet) != self.imu_size:
            return []
        if self.imu_size == LEGACY_IMU.size:
            rows, units = [LEGACY_IMU.unpack(packet)], (GRAVITY, math.radians(1))
        else:
            samples = IMU_SAMPLE.iter_unpack(packet[HEADER + NMEA : -FOOTER])
            rows, units = [(ns, *values) for ns, status, *values in samples if status & 1], (1, 1)
        return [
            ImuSample(row[0], np.array(row[1:4]) * units[0], np.array(row[4:]) * units[1])
            for row in rows
            if row[0] < LATEST_NS
        ]


def _record(size: int, **fields: tuple[object, int]) -> np.dtype:
    """Each field is a type and an offset."""
    formats, offsets = zip(*fields.values(), strict=True)
    return np.dtype({"names": [*fields], "formats": formats, "offsets": offsets, "itemsize": size})
