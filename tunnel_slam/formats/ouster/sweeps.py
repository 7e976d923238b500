"""Gathers LiDAR packets into sweeps, though some are lost, late or repeated."""

from collections import deque
from dataclasses import dataclass, field

from tunnel_slam.formats.ouster.packets import Layout
from tunnel_slam.formats.storage.part import LATEST_NS, Bytes
from tunnel_slam.sensors import SECOND_NS

LEAST_SHARE = 0.25  # of its packets, for a sweep to be of use
PATIENCE_NS = SECOND_NS  # for the rest of a sweep, when nothing else arrives
MOST_OPEN = 4
FRAME_NUMBERS, LONGEST_GAP = 1 << 16, 3000  # a longer jump in the numbers is a restart
STRAY_NS = 10_000_000  # a column that is further from its turn has a damaged time


@dataclass
class Sweep:
    arrival_ns: int = 0  # of its last packet
    packets: dict[int, Bytes] = field(default_factory=dict)  # by their first columns
    starts_ns: dict[int, int] = field(default_factory=dict)  # the start, as each packet implies

    @property
    def stamp_ns(self) -> int:
        """The time of column 0, from the nearest packet that agrees with the rest."""
        usual = sorted(self.starts_ns.values())[len(self.starts_ns) // 2]
        return next(ns for _, ns in sorted(self.starts_ns.items()) if abs(ns - usual) < STRAY_NS)


class Gatherer:
    def __init__(self, layout: Layout) -> None:
        self._layout, self._whole = layout, layout.packets_per_frame
        self._columns = layout.metadata.columns_per_frame
        self._period_ns = SECOND_NS // layout.metadata.fps
        self._open: dict[int, Sweep] = {}
        self._closed: deque[tuple[int, int]] = deque(maxlen=2)  # frame and arrival
        self.lost = 0  # packets, not counting those before the first or after the last

    @property
    def has_given_any(self) -> bool:
        return bool(self._closed)

    @property
    def earliest_ns(self) -> int:
        """No sweep that is still to come arrives before this."""
        return min((sweep.arrival_ns for sweep in self._open.values()), default=LATEST_NS)

    def add(self, arrival_ns: int, packet: Bytes) -> None:
        """The packet's head is enough for stamps."""
        frame, column, time_ns = self._layout.place(packet)
        if column >= self._columns or time_ns >= LATEST_NS:
            return
        if any(frame == old and arrival_ns - ns < PATIENCE_NS for old, ns in self._closed):
            return
        sweep = self._open.setdefault(frame, Sweep())
        sweep.arrival_ns, sweep.packets[column] = arrival_ns, packet
        if time_ns or not sweep.starts_ns:  # a column outside the azimuth window may be blank
            sweep.starts_ns[column] = time_ns - column * self._period_ns // self._columns

    def ready(self, now_ns: int | None) -> list[Sweep]:
        """The sweeps that will get no more packets; with no time, all."""
        sweeps = []
        while self._open:
            (frame, oldest), *later = self._open.items()
            if not (
                now_ns is None
                or len(oldest.packets) >= self._whole
                or now_ns - oldest.arrival_ns > PATIENCE_NS
                or len(later) >= MOST_OPEN
                or any(len(sweep.packets) >= LEAST_SHARE * self._whole for _, sweep in later)
            ):
                break
            del self._open[frame]
            if len(oldest.packets) < LEAST_SHARE * self._whole:
                continue
            if self._closed:
                passed = (frame - self._closed[-1][0] - 1) % FRAME_NUMBERS
                self.lost += self._whole * passed * (passed < LONGEST_GAP)
                if later or now_ns is not None:
                    self.lost += max(0, self._whole - len(oldest.packets))
            self._closed.append((frame, oldest.arrival_ns))
            sweeps.append(oldest)
        return sweeps
