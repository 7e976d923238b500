"""One sensor's packets in pcap files, which have no index and are read from their start."""

from collections import Counter
from collections.abc import Collection, Iterator
from itertools import chain, islice
from pathlib import Path

from tunnel_slam.errors import InputError
from tunnel_slam.formats.ouster.driver import Driver
from tunnel_slam.formats.ouster.packets import SMALLEST_LIDAR_PACKET
from tunnel_slam.formats.ouster.sidecar import fits, layout_beside
from tunnel_slam.formats.storage.part import Bytes, Losses
from tunnel_slam.formats.storage.pcap import frames
from tunnel_slam.formats.storage.serialisation import Decoder
from tunnel_slam.formats.storage.source import Stored
from tunnel_slam.formats.storage.udp import Datagram, datagrams

NAMESPACE = "/ouster"
LIDAR, IMU = f"{NAMESPACE}/lidar_packets", f"{NAMESPACE}/imu_packets"
SAMPLE = 1000  # datagrams that are looked at to learn what a capture holds


def _flow(candidates: list[Datagram], port: int) -> tuple[bytes, int] | None:
    """The busiest sender and port, preferring the port that the metadata names."""
    flows = Counter((datagram.sender, datagram.port) for datagram in candidates)
    return max(flows, key=lambda flow: (flow[1] == port, flows[flow]), default=None)


class Capture:
    description = "Ouster packet capture"

    def __init__(self, path: Path, files: list[Path], losses: Losses) -> None:
        self._files, self._losses = files, losses
        self.kinds: dict[str, str] = {}
        self.decoders: dict[str, Decoder] = {}
        sample, is_all = self._sample()
        if not sample:
            raise InputError(
                "; ".join([f"{path} holds no LiDAR's UDP packets", *losses.lines()[:1]])
            )
        self._layout = layout = layout_beside(path, [datagram.data for datagram in sample])
        lidar = _flow([d for d in sample if fits(layout, d.data)], layout.metadata.udp_port_lidar)
        imus = [
            d for d in sample if lidar and (d.sender, len(d.data)) == (lidar[0], layout.imu_size)
        ]
        self._flows = {LIDAR: lidar, IMU: _flow(imus, layout.metadata.udp_port_imu)}
        self.driver = Driver(layout, NAMESPACE, LIDAR, IMU * bool(imus))
        first_ns, sampled_ns = sample[0].arrival_ns, sample[-1].arrival_ns
        last_ns = sampled_ns
        if not is_all:
            last_ns = max([last_ns, *(ns for ns, *_ in frames(files[-1], losses, skim=True))])
        self.span_ns = first_ns, last_ns
        scale = max(1, last_ns - first_ns) / max(1, sampled_ns - first_ns)
        size = sum(file.stat().st_size for file in files)
        scale = min(scale, size / sum(len(datagram.data) for datagram in sample))
        seen = Counter(filter(None, map(self._topic, sample)))
        self.found = self.counts = Counter({key: round(n * scale) for key, n in seen.items()})

    def _datagrams(self) -> Iterator[Datagram]:
        return datagrams(chain.from_iterable(frames(file, self._losses) for file in self._files))

    def _sample(self) -> tuple[list[Datagram], bool]:
        """The first stretch that may be a LiDAR's, and whether the capture ends with it."""
        stream = self._datagrams()
        while sample := list(islice(stream, SAMPLE)):
            sizes = Counter(len(d.data) for d in sample if len(d.data) >= SMALLEST_LIDAR_PACKET)
            is_all = len(sample) < SAMPLE
            if sizes and (is_all or max(sizes.values()) > SAMPLE // 20):
                return sample, is_all
        return [], True

    def _topic(self, datagram: Datagram) -> str:
        flow = datagram.sender, datagram.port
        if flow == self._flows[LIDAR] and fits(self._layout, datagram.data):
            return LIDAR
        return IMU * (flow == self._flows[IMU] and len(datagram.data) == self._layout.imu_size)

    def read(self, topics: Collection[str], head: int | None = None) -> Iterator[Stored]:
        for datagram in self._datagrams() if any(self.found[topic] for topic in topics) else ():
            if (topic := self._topic(datagram)) in topics and topic:
                yield Stored(topic, datagram.arrival_ns, datagram.data)

    def packet(self, topic: str, data: Bytes) -> Bytes:
        return data
