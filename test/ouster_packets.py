"""Writes what an Ouster sends, and captures of it."""

import json
import struct

import numpy as np
from recordings import PACKET, types

from tunnel_slam.sensors import GRAVITY
from tunnel_slam.simulation.lidar import BEAM_ORIGIN

SERIAL = 122_000_000_001
# Bytes a pixel, millimetres a step of range, and the byte of the reflectivity.
PIXELS = {
    "LEGACY": (12, 1, 4),
    "RNG19_RFL8_SIG16_NIR16": (12, 1, 4),
    "RNG19_RFL8_SIG16_NIR16_DUAL": (16, 1, 3),
    "RNG19_RFL8_SIG16_NIR16_RGB16_DUAL": (20, 1, 3),
    "RNG15_RFL8_NIR8": (4, 8, 2),
    "FUSA_RNG15_RFL8_NIR8_DUAL": (8, 8, 2),
}


class Sensor:
    def __init__(self, lidar, profile="RNG19_RFL8_SIG16_NIR16", new_imu=False, serial=SERIAL):
        self.lidar, self.profile, self.new_imu, self.serial = lidar, profile, new_imu, serial

    def metadata(self, nested=True):
        lidar = self.lidar
        sections = {
            "beam_intrinsics": {
                "beam_altitude_angles": np.degrees(lidar.altitudes).tolist(),
                "beam_azimuth_angles": np.degrees(lidar.azimuth_offsets).tolist(),
                "lidar_origin_to_beam_origin_mm": 1000 * BEAM_ORIGIN,
            },
            "config_params": {"lidar_mode": f"{len(lidar.column_times)}x10"},
            "sensor_info": {"prod_sn": str(self.serial)},
        }
        form = {
            "pixel_shift_by_row": lidar.shifts.tolist(),
            "udp_profile_lidar": self.profile,
            "udp_profile_imu": "ACCEL32_GYRO32_NMEA" if self.new_imu else "LEGACY",
        }
        if not nested:
            flat = {key: value for part in sections.values() for key, value in part.items()}
            return json.dumps(flat | {"data_format": form})
        imu = {"imu_measurements_per_packet": 2}
        return json.dumps(sections | {"lidar_data_format": form, "imu_data_format": imu})

    def lidar_packets(self, scan, frame):
        """Each with the time of its last column."""
        (size, step, shade_at), width = PIXELS[self.profile], scan.points.shape[1]
        origins = self.lidar.beams[0].reshape(scan.points.shape)
        distance = np.nan_to_num(np.linalg.norm(scan.points - origins, axis=-1) + BEAM_ORIGIN)
        words = np.round(distance * 1000 / step).astype("<u4") | 1 << (15 if step > 1 else 21)
        pixels = np.full((*distance.shape, size), 0xAA, np.uint8)
        pixels[..., :4] = words[..., None].view(np.uint8)
        pixels[..., shade_at] = scan.reflectivity
        fired = np.stack(
            [np.roll(*row, 0) for row in zip(pixels, -self.lidar.shifts, strict=True)], 1
        )
        times_ns = [scan.stamp_ns + round(time * 1e9) for time in self.lidar.column_times]
        serial = self.serial.to_bytes(5, "little")
        header = struct.pack("<HH3x5s20x", 1, frame, serial)
        if self.profile.startswith("FUSA"):
            header = struct.pack("<B3xI3x5s16x", 1, frame, serial)
        for first in range(0, width, 16):
            columns = [(times_ns[k], k, fired[k].tobytes()) for k in range(first, first + 16)]
            if self.profile == "LEGACY":
                parts = [struct.pack("<QHH4x", *c[:2], frame) + c[2] + b"\xff" * 4 for c in columns]
            else:
                body = [struct.pack("<QHH", *c[:2], 1) + c[2] for c in columns]
                parts = [header, *body, bytes(32)]
            yield columns[-1][0], b"".join(parts)

    def imu_packet(self, sample):
        force, turn = sample.acceleration, sample.angular_velocity
        if self.new_imu:  # its second sample is marked invalid
            row = struct.pack("<QHH6f", sample.stamp_ns, 0, 1, *force, *turn)
            return bytes(132) + row + bytes(36 + 32)
        return struct.pack("<3Q6f", 0, 0, sample.stamp_ns, *force / GRAVITY, *np.degrees(turn))

    def packets(self, readings):
        """Time, port and content, in order. The frame numbers pass their wrap."""
        packets, frame = [], 65534
        for reading in readings:
            if hasattr(reading, "points"):
                packets += [(ns, 7502, data) for ns, data in self.lidar_packets(reading, frame)]
                frame = (frame + 1) % 65536
            elif hasattr(reading, "acceleration"):
                packets.append((reading.stamp_ns, 7503, self.imu_packet(reading)))
        return sorted(packets)


def bag_rows(packets, metadata=None):
    new, names = types().types, {7502: "/front/lidar_packets", 7503: "/front/imu_packets"}
    if metadata:
        yield "/front/metadata", packets[0][0], new["std_msgs/msg/String"](metadata)
    for time_ns, port, data in packets:
        yield names[port], time_ns, new[PACKET](np.frombuffer(data, np.uint8))


# A link's type, and its header before the EtherType.
LINKS = {
    "ethernet": (1, bytes(12)),
    "vlan": (1, bytes(12) + b"\x81\0\0\7"),
    "cooked": (113, bytes(14)),
}


def _fragments(number, port, data, ipv6):
    """EtherType and IP packet, last fragment first."""
    whole = struct.pack(">4H", port, port, 8 + len(data), 0) + data
    for at in reversed(range(0, len(whole), 1440)):
        piece, more = whole[at : at + 1440], at + 1440 < len(whole)
        if ipv6:
            fields = 6 << 28, 8 + len(piece), 44, 17, at | more, number
            yield b"\x86\xdd" + struct.pack(">IHB33xBxHI", *fields) + piece
        else:
            fields = 0x45, 20 + len(piece), number % 65536, at // 8 | more << 13, 17
            yield b"\x08\0" + struct.pack(">BxHHHxB10x", *fields) + piece


def _block(kind, body):
    length = struct.pack("<I", 12 + len(body) + -len(body) % 4)
    return struct.pack("<I", kind) + length + body + bytes(-len(body) % 4) + length


def write_capture(path, packets, link="ethernet", ipv6=False):
    """A pcap, or by its suffix a pcapng, with ARP among the packets."""
    (kind, prefix), blocks = LINKS[link], path.suffix == ".pcapng"
    with path.open("wb") as file:
        if blocks:
            file.write(_block(0x0A0D0D0A, struct.pack("<IHHq", 0x1A2B3C4D, 1, 0, -1)))
            file.write(_block(1, struct.pack("<H6xHHB7x", kind, 9, 1, 9)))
        else:
            file.write(struct.pack("<IHH8xII", 0xA1B2C3D4, 2, 4, 1 << 18, kind))
        for number, (time_ns, port, data) in enumerate(packets):
            for content in b"\x08\x06" + bytes(28), *_fragments(number, port, data, ipv6):
                frame = prefix + content
                time = divmod(time_ns, 1 << 32) if blocks else divmod(time_ns // 1000, 10**6)
                record = struct.pack("<4I", *time, len(frame), len(frame)) + frame
                file.write(_block(6, bytes(4) + record) if blocks else record)
    return path
