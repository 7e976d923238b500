"""Small recordings in every form, written by other libraries than the product's reader."""

import shutil
from functools import cache

import zstandard
from hypothesis import strategies as st
from mcap import writer as mcap
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

PACKET = "ouster_sensor_msgs/msg/PacketMsg"
MCAP_OPTIONS = {
    "plain": {"compression": mcap.CompressionType.NONE, "enable_crcs": False},
    "checked": {"compression": mcap.CompressionType.NONE},
    "zstd": {"compression": mcap.CompressionType.ZSTD},
    "lz4": {"compression": mcap.CompressionType.LZ4},
    "unchunked": {"use_chunking": False},
    "unindexed": {
        "index_types": mcap.IndexType.NONE,
        **dict.fromkeys(("repeat_channels", "repeat_schemas", "use_statistics"), False),
    },
}


@cache
def types(ros1=False):
    store = get_typestore(Stores.ROS1_NOETIC if ros1 else Stores.ROS2_HUMBLE)
    store.register(get_types_from_msg("uint8[] buf", PACKET))
    return store


def write_mcap(path, rows, option="plain"):
    """Each row is a topic, a log time and a message, as in the other writers."""
    with path.open("wb") as file:
        writer, channels = mcap.Writer(file, chunk_size=20_000, **MCAP_OPTIONS[option]), {}
        writer.start("ros2")
        for topic, time_ns, message in rows:
            kind = message.__msgtype__
            if topic not in channels:
                schema = writer.register_schema(kind, "ros2msg", b"")
                channels[topic] = writer.register_channel(topic, "cdr", schema)
            data = bytes(types().serialize_cdr(message, kind))
            writer.add_message(channels[topic], time_ns, data, time_ns)
        writer.finish()
    return path


def _fill(writer, rows, store, serialise):
    with writer:
        connections = {}
        for topic, time_ns, message in rows:
            kind = message.__msgtype__
            if topic not in connections:
                connections[topic] = writer.add_connection(topic, kind, typestore=store)
            writer.write(connections[topic], time_ns, serialise(message, kind))


def write_ros2(path, rows, storage="SQLITE3", mode="NONE"):
    writer = rosbag2.Writer(path, version=8, storage_plugin=rosbag2.StoragePlugin[storage])
    writer.set_compression(rosbag2.CompressionMode[mode], rosbag2.CompressionFormat.ZSTD)
    _fill(writer, rows, types(), types().serialize_cdr)
    return path


def write_ros1(path, rows, codec=None):
    def serialise(message, kind):
        return types().cdr_to_ros1(types().serialize_cdr(message, kind), kind)

    writer = rosbag1.Writer(path)
    writer.chunk_threshold = 20_000
    if codec:
        writer.set_compression(writer.CompressionFormat[codec])
    _fill(writer, rows, types(True), serialise)
    return path


def write_file(folder, rows, form):
    """One bare file. A form is its suffix, after an option and a dot."""
    option, _, suffix = form.partition(".")
    path = folder / f"drive.{suffix}"
    if suffix == "mcap":
        return write_mcap(path, rows, option)
    if suffix == "bag":
        return write_ros1(path, rows, option.upper())
    bag = write_ros2(folder / "scratch", rows, mode="MESSAGE" if option else "NONE")
    content = next(bag.glob("*.db3")).read_bytes()
    shutil.rmtree(bag)
    path.write_bytes(zstandard.compress(content) if suffix.endswith("zstd") else content)
    return path


# Where, as a share of the length, what is written there; None cuts the file.
PATCH = st.binary(min_size=1, max_size=8) | st.sampled_from([None, b"\xff" * 8, bytes(600)])
DAMAGE = st.lists(st.tuples(st.integers(0, 9999), PATCH), min_size=1, max_size=8)


def damaged(content, damage):
    content = bytearray(content)
    for share, patch in damage:
        at = len(content) * share // 10_000
        content[at : at + len(patch) if patch else None] = patch or b""
    return bytes(content)
