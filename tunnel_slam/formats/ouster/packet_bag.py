"""Finds the sensors whose raw packets a bag holds."""

from itertools import islice
from pathlib import Path

from tunnel_slam.errors import InputError
from tunnel_slam.formats.ouster.driver import Driver
from tunnel_slam.formats.ouster.packets import SMALLEST_LIDAR_PACKET, Layout
from tunnel_slam.formats.ouster.sidecar import layout_beside, layout_for
from tunnel_slam.formats.storage.part import Bytes, Losses
from tunnel_slam.formats.storage.store import Store

SAMPLE = 8  # messages of a topic that are looked at


def _namespace(topic: str) -> str:
    return topic.rpartition("/")[0]


def _layout(path: Path, store: Store, namespace: str, packets: list[Bytes]) -> Layout:
    """From the sensor's own metadata topic, or the only one, or else from a file."""
    topics = [t for t, kind in store.kinds.items() if kind == "String" and "metadata" in t]
    own = [topic for topic in topics if _namespace(topic) == namespace]
    fault = ""
    for topic, _, data in islice(store.read(own or topics[: len(topics) == 1]), SAMPLE):
        try:
            return layout_for(getattr(store.decoders[topic].message(data), "data", ""), packets)
        except InputError as error:
            fault = f"; {topic} does not fit, as {error}"
    try:
        return layout_beside(path, packets)
    except InputError as error:
        raise InputError(f"{error}{fault}") from error


def drivers_in(path: Path, store: Store, losses: Losses) -> list[Driver]:
    """None where the bag has clouds of its own. Packets are told apart by their size."""
    kinds = {topic: kind for topic, kind in store.kinds.items() if store.found[topic]}
    if "PointCloud2" in kinds.values():
        return []
    samples = {
        topic: [store.packet(topic, data) for *_, data in islice(store.read([topic]), SAMPLE)]
        for topic, kind in sorted(kinds.items())
        if kind == "PacketMsg"
    }
    drivers = []
    for lidar, packets in samples.items():
        if max(map(len, packets), default=0) < SMALLEST_LIDAR_PACKET:
            continue
        namespace = _namespace(lidar)
        try:
            layout = _layout(path, store, namespace, packets)
        except InputError as error:
            losses.note(f"{lidar} is left out: {error}")
            continue
        imus = (
            topic
            for topic in samples
            if _namespace(topic) == namespace and layout.imu_size in map(len, samples[topic])
        )
        is_recorded = f"{namespace}/imu" in kinds
        drivers.append(Driver(layout, namespace, lidar, "" if is_recorded else next(imus, "")))
    return drivers
