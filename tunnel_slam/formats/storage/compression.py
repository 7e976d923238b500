"""Decompression that stops at a limit, and takes what there is of a cut stream."""

import bz2
from pathlib import Path

import lz4.frame
import zstandard

from tunnel_slam.errors import InputError
from tunnel_slam.formats.storage.part import LONGEST_MESSAGE, Bytes, DamageError, Losses

ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
# A codec yields nothing of a block until it has all of it. These are bytes, with room for headers.
LONGEST_BLOCK = {"zstd": 129 << 10, "lz4": 4097 << 10, "bz2": 1 << 20}
HIGHEST_RATIO, ALWAYS_UNPACKED = 500, 1 << 30  # of a compressed file


def inflate(codec: str, data: Bytes, limit: int) -> bytes:
    try:
        if codec == "zstd":
            reader = zstandard.ZstdDecompressor().stream_reader(data, read_across_frames=True)
            return reader.read(limit)
        unpacker = bz2.BZ2Decompressor() if codec == "bz2" else lz4.frame.LZ4FrameDecompressor()
        return bytes(unpacker.decompress(data, limit))
    except (zstandard.ZstdError, OSError, RuntimeError) as error:
        raise DamageError from error


def inflate_message(data: Bytes, head: int | None) -> bytes:
    try:
        size = zstandard.frame_content_size(data)
    except zstandard.ZstdError as error:
        raise DamageError from error
    if size > LONGEST_MESSAGE:
        raise DamageError
    return inflate("zstd", data, head or (size if size >= 0 else LONGEST_MESSAGE))


def unpack_file(packed: Path, target: Path, losses: Losses) -> None:
    """A cut stream ends quietly here, and shows as a cut file."""
    limit = max(ALWAYS_UNPACKED, HIGHEST_RATIO * packed.stat().st_size)
    with packed.open("rb") as source:
        reader = zstandard.ZstdDecompressor().stream_reader(source, read_across_frames=True)
        try:
            with target.open("wb") as sink:
                while piece := reader.read1(1 << 17):
                    if sink.tell() > limit:
                        raise InputError(f"{packed} unpacks to over {HIGHEST_RATIO} times its size")
                    sink.write(piece)
        except zstandard.ZstdError as error:
            losses.note(f"{packed} is damaged, and only partly unpacked: {error}")
        except OSError as error:
            raise InputError(
                f"{packed} cannot be unpacked ({error.strerror}); set TMPDIR to a folder with room"
            ) from error
