"""UDP datagrams from captured frames, over IPv4 or IPv6, with their fragments joined."""

import struct
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from tunnel_slam.formats.storage.order import SMALLEST_STEP_NS
from tunnel_slam.formats.storage.pcap import Frame

# Link type: where the EtherType lies, if there is one, and where the content begins.
LINKS = {
    1: (12, 14),  # Ethernet
    113: (14, 16),  # Linux cooked
    276: (0, 20),  # Linux cooked, version 2
    **dict.fromkeys((0, 108), (None, 4)),  # loopback
    **dict.fromkeys((12, 101, 228, 229), (None, 0)),  # bare IP
}
VLAN_TAGS, IP = (b"\x81\x00", b"\x88\xa8", b"\x91\x00"), (b"\x08\x00", b"\x86\xdd")
UDP, IPV6_FRAGMENT = 17, 44
MOST_UNFINISHED = 64  # datagrams; far fewer than it takes for an IPv4 identifier to come again
IPV4, IPV6 = struct.Struct(">BxHHHxB2x4s4x"), struct.Struct(">4xHBx16s16x")


class Datagram(NamedTuple):
    arrival_ns: int
    sender: bytes  # its address
    port: int  # of the receiver
    data: bytes


def _fragment(link: int, frame: bytes) -> tuple[bytes, int, int, bool, bytes] | None:
    """Sender, identifier, offset, whether more follow, and content; None for other traffic."""
    kind_at, at = LINKS[link]
    if kind_at is not None:
        while (kind := frame[kind_at : kind_at + 2]) in VLAN_TAGS:
            kind_at, at = at + 2, at + 4
        if kind not in IP:
            return None
    if frame[at] >> 4 == 4:
        first, length, identifier, flags, protocol, sender = IPV4.unpack_from(frame, at)
        start, end = at + 4 * (first & 15), at + length
        offset, more = 8 * (flags & 0x1FFF), flags & 0x2000
    else:
        length, protocol, sender = IPV6.unpack_from(frame, at)
        start, end, identifier, offset, more = at + 40, at + 40 + length, 0, 0, 0
        if protocol == IPV6_FRAGMENT:
            protocol, flags, identifier = struct.unpack_from(">BxHI", frame, start)
            start, offset, more = start + 8, flags & ~7, flags & 1
    return (sender, identifier, offset, bool(more), frame[start:end]) if protocol == UDP else None


class _Unfinished:
    def __init__(self) -> None:
        self._pieces: dict[int, bytes] = {}
        self._size, self._held = -1, 0

    def add(self, offset: int, more: bool, content: bytes) -> bytes | None:
        """The whole, once it is that."""
        self._held += len(content) - len(self._pieces.get(offset, b""))
        self._pieces[offset] = content
        if not more:
            self._size = offset + len(content)
        if self._held != self._size:
            return None
        return b"".join(self._pieces[offset] for offset in sorted(self._pieces))


def datagrams(frames: Iterable[Frame]) -> Iterator[Datagram]:
    """Arrivals never fall, even where the capturing clock stepped back."""
    unfinished: dict[tuple[bytes, int], _Unfinished] = {}
    latest_ns = shift_ns = 0
    for time_ns, link, frame in frames:
        try:
            fragment = _fragment(link, frame)
        except (struct.error, LookupError):
            continue
        if fragment is None:
            continue
        sender, identifier, offset, more, content = fragment
        whole: bytes | None = content
        if offset or more:
            if (key := (sender, identifier)) not in unfinished:
                unfinished[key] = _Unfinished()
                if len(unfinished) > MOST_UNFINISHED:
                    del unfinished[next(iter(unfinished))]
            if whole := unfinished[key].add(offset, more, content):
                del unfinished[key]
        if whole and len(whole) > 8:
            if time_ns + shift_ns < latest_ns - SMALLEST_STEP_NS:
                shift_ns = latest_ns - time_ns
            latest_ns = max(latest_ns, time_ns + shift_ns)
            yield Datagram(latest_ns, sender, whole[2] << 8 | whole[3], whole[8:])
