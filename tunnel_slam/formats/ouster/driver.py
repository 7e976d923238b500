"""What the ROS driver would publish, given a recording's packets."""

import heapq
from collections.abc import Collection, Iterator
from functools import cached_property
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from tunnel_slam.formats.messages import FIELD_TYPES
from tunnel_slam.formats.ouster.packets import PLACE_END, SMALLEST_LIDAR_PACKET, Layout
from tunnel_slam.formats.ouster.points import POINT, Projector
from tunnel_slam.formats.ouster.sweeps import LEAST_SHARE, Gatherer, Sweep
from tunnel_slam.formats.storage.part import Losses
from tunnel_slam.formats.storage.serialisation import new_message as new
from tunnel_slam.formats.storage.source import Source, Stored
from tunnel_slam.geometry import Array
from tunnel_slam.sensors import SECOND_NS, ImuSample

SENSOR_FRAME, LIDAR_FRAME, IMU_FRAME = "os_sensor", "os_lidar", "os_imu"
HEAD = SMALLEST_LIDAR_PACKET  # bytes of a message that are read for its stamp: all of an IMU packet


def _header(stamp_ns: int, frame: str) -> Any:
    time = new("builtin_interfaces/Time", *divmod(stamp_ns, SECOND_NS))
    return new("std_msgs/Header", time, frame)


class Driver:
    """One sensor. `sources` gives each of its topics the topic of its packets."""

    def __init__(
        self, layout: Layout, namespace: str, lidar_packets: str, imu_packets: str
    ) -> None:
        self.layout, self.points, self.imu = layout, f"{namespace}/points", f"{namespace}/imu"
        self.sources = {self.points: lidar_packets, self.imu: imu_packets}
        self.kinds = {self.points: "PointCloud2", self.imu: "Imu"}
        if not imu_packets:
            del self.sources[self.imu], self.kinds[self.imu]

    def count(self, topic: str, packets: int) -> int:
        if topic == self.imu:
            return packets * self.layout.imu_samples
        return max(1, round(packets / self.layout.packets_per_frame))

    @property
    def mountings(self) -> dict[str, Array]:
        """sensor_from_frame."""
        metadata = self.layout.metadata
        return {LIDAR_FRAME: metadata.sensor_from_lidar, IMU_FRAME: metadata.sensor_from_imu}

    @cached_property
    def _project(self) -> Projector:
        return Projector(self.layout)

    def message(self, reading: Sweep | ImuSample) -> Any:
        if isinstance(reading, ImuSample):
            return new(
                "sensor_msgs/Imu",
                _header(reading.stamp_ns, IMU_FRAME),
                new("geometry_msgs/Quaternion", 0.0, 0.0, 0.0, 1.0),
                np.full(9, -1.0),
                new("geometry_msgs/Vector3", *reading.angular_velocity),
                np.zeros(9),
                new("geometry_msgs/Vector3", *reading.acceleration),
                np.zeros(9),
            )
        points, codes = self._project(reading), {np.dtype(v): k for k, v in FIELD_TYPES.items()}
        fields = [
            new("sensor_msgs/PointField", name, place[1], codes[place[0]], 1)
            for name, place in (POINT.fields or {}).items()
        ]
        header, data = _header(reading.stamp_ns, LIDAR_FRAME), points.view(np.uint8).ravel()
        shape = (*points.shape, fields, False, *points.strides[::-1])
        return new("sensor_msgs/PointCloud2", header, *shape, data, False)


class Reading(NamedTuple):
    topic: str
    arrival_ns: int
    driver: Driver
    content: Sweep | ImuSample


def publish(
    source: Source, drivers: list[Driver], topics: Collection[str], losses: Losses, heads: bool
) -> Iterator[Stored | Reading]:
    """The asked topics, recorded or made, in order of arrival. `heads` suffice for stamps."""
    made = {topic: packets for d in drivers for topic, packets in d.sources.items()}
    stream = source.read({made.get(topic, topic) for topic in topics}, HEAD if heads else None)
    if made.keys().isdisjoint(topics):
        yield from stream
        return
    gatherers = {d: Gatherer(d.layout) for d in drivers if d.points in topics}
    held: list[tuple[int, int, Stored | Reading]] = []
    numbers = count()

    def hold(item: Stored | Reading) -> None:
        heapq.heappush(held, (item.arrival_ns, next(numbers), item))

    def release(now_ns: int | None) -> Iterator[Stored | Reading]:
        for driver, gatherer in gatherers.items():
            for sweep in gatherer.ready(now_ns):
                hold(Reading(driver.points, sweep.arrival_ns, driver, sweep))
                if gatherer.lost:
                    line = f"{gatherer.lost:,} LiDAR packets of {driver.points} are missing"
                    losses.note(line, driver, gatherer.lost)
        while held and all(held[0][0] <= each.earliest_ns for each in gatherers.values()):
            yield heapq.heappop(held)[2]

    for stored in stream:
        topic, arrival_ns, data = stored
        if topic in topics:
            hold(stored)
        for driver in drivers:
            if driver in gatherers and topic == driver.sources[driver.points]:
                packet = source.packet(topic, data)
                if len(packet) == driver.layout.lidar_size or (heads and len(packet) >= PLACE_END):
                    gatherers[driver].add(arrival_ns, packet)
            elif driver.imu in topics and topic == driver.sources.get(driver.imu):
                for sample in driver.layout.imu(source.packet(topic, data)):
                    hold(Reading(driver.imu, arrival_ns, driver, sample))
        yield from release(arrival_ns)
    yield from release(None)
    for driver, gatherer in gatherers.items():
        if not gatherer.has_given_any:
            losses.note(f"no sweep of {driver.points} has {LEAST_SHARE:.0%} of its packets")
