"""The decoders that serve bags and live topics."""

import io
from types import SimpleNamespace as Message

import numpy as np
import PIL.Image
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rosbags.typesys import Stores, get_typestore

from tunnel_slam.errors import InputError
from tunnel_slam.formats.images import decode_camera, decode_image
from tunnel_slam.formats.messages import FIELD_TYPES, MOST_POINTS, decode_cloud

STAMP_NS = 1_750_000_000_250_000_000
HEADER = Message(stamp=Message(sec=1_750_000_000, nanosec=250_000_000), frame_id="sensor")
SHAPE = (8, 50)
# The field, its type, its units a second, its origin, and the second at which the sweep begins.
TIME_FIELDS = [
    ("t", "u4", 1e9, 0, 0),
    ("offset_time", "u4", 1e6, 0, 0),
    ("t", "u4", 1e9, 2**32, -0.11),
    ("time", "f4", 1, 0, 0),
    ("time", "f4", 1, 0, -0.1),
    ("Time", "f4", 1e3, 0, -0.05),
    ("timestamp", "f8", 1, STAMP_NS / 1e9, 0),
    ("timestamp", "f8", 1, STAMP_NS / 1e9, -0.1),
    ("timestamp", "f8", 1, 291.5, 0),
    ("timestamp", "f8", 1e9, STAMP_NS, 0),
    ("timestamp", "u8", 1e9, STAMP_NS, 0),
]


def cloud_of(columns, order="<", gap=0, padding=0):
    """`columns` maps each field to its type and values."""
    sizes = [np.dtype(kind).itemsize + gap for kind, _ in columns.values()]
    offsets, formats = np.cumsum([0, *sizes[:-1]]).tolist(), [k for k, _ in columns.values()]
    layout = {"names": list(columns), "formats": [order + k for k in formats], "offsets": offsets}
    records = np.zeros(SHAPE, layout)
    for name, (_, values) in columns.items():
        records[name] = values
    codes = {kind: code for code, kind in FIELD_TYPES.items()}
    return Message(
        header=HEADER,
        height=SHAPE[0],
        width=SHAPE[1],
        fields=[
            Message(name=name, offset=offset, datatype=codes[kind])
            for name, offset, kind in zip(columns, offsets, formats, strict=True)
        ],
        is_bigendian=order == ">",
        point_step=records.itemsize,
        row_step=SHAPE[1] * records.itemsize + padding,
        data=b"".join(row.tobytes() + bytes(padding) for row in records),
    )


POINTS = np.random.default_rng(0).normal(size=(*SHAPE, 3))
XYZ = {name: ("f4", POINTS[..., k]) for k, name in enumerate("xyz")}
TIMES = np.linspace(0, 1, SHAPE[1])[(np.arange(SHAPE[1]) + np.arange(8)[:, None]) % SHAPE[1]]


@given(
    st.sampled_from(TIME_FIELDS),
    st.sampled_from([0.02, 0.05, 0.1]),
    st.sampled_from("<>"),
    st.integers(0, 5),
    st.integers(0, 9),
)
def test_clouds_decode_in_any_layout(time_field, sweep, order, gap, padding):
    name, kind, scale, origin, begins = time_field
    shade, times = np.random.default_rng(gap).integers(255, size=SHAPE), begins + sweep * TIMES
    columns = XYZ | {"intensity": ("f4", 0), "reflectivity": ("u2", shade)}
    cloud = cloud_of(columns | {name: (kind, times * scale + origin)}, order, gap, padding)
    scan = decode_cloud(cloud)
    assert scan.stamp_ns == STAMP_NS
    assert np.allclose(scan.points, POINTS)
    assert (scan.reflectivity == shade).all()
    assert np.allclose(scan.times, times, atol=2e-6)
    cloud.data = cloud.data[:50]
    with pytest.raises(InputError, match="does not match"):
        decode_cloud(cloud)


@given(st.dictionaries(st.integers(0, 399), st.floats(width=32), max_size=10))
def test_wild_times_neither_stretch_the_sweep_nor_spoil_the_rest(wild):
    times, sane = 0.1 * TIMES, np.ones(SHAPE, bool)
    times.flat[list(wild)], sane.flat[list(wild)] = list(wild.values()), False
    scan = decode_cloud(cloud_of(XYZ | {"time": ("f4", times)}))
    assert np.allclose(scan.times[sane], times[sane])
    assert np.allclose(scan.sweep, (0, 0.1), atol=0.012)


@pytest.mark.parametrize(
    ("kind", "values"), [("u4", 0), ("u4", 7), ("f4", np.nan), ("f4", 1.75e9 + 0.1 * TIMES)]
)
def test_times_that_say_nothing_count_as_absent(kind, values):
    assert decode_cloud(cloud_of(XYZ | {"t": (kind, values)})).times is None


SIZES = st.integers(0, 60) | st.integers(0, 2**32 - 1)


@given(
    st.dictionaries(st.sampled_from(["height", "width", "point_step", "row_step"]), SIZES),
    st.tuples(st.integers(0, 4), st.sampled_from(["offset", "datatype"]), SIZES),
    st.integers(0, 99),
)
def test_a_damaged_cloud_is_decoded_or_refused(sizes, field, seed):
    cloud = cloud_of(XYZ | {"intensity": ("f4", 1), "t": ("f8", TIMES)})
    cloud.data = np.random.default_rng(seed).bytes(len(cloud.data))
    vars(cloud).update(sizes)
    setattr(cloud.fields[field[0]], *field[1:])
    try:
        scan = decode_cloud(cloud)
    except InputError as error:
        outcome = "\n" not in str(error)
    else:
        outcome = scan.points.size <= 3 * len(cloud.data) and abs(scan.end_ns - STAMP_NS) < 3e9
    assert outcome


def test_a_real_cloud_with_unaligned_fields(data):
    raw = (data / "bags" / "pointcloud2_step26.cdr").read_bytes()
    message = get_typestore(Stores.ROS2_HUMBLE).deserialize_cdr(raw, "sensor_msgs/msg/PointCloud2")
    scan = decode_cloud(message)
    records = message.data.reshape(-1, 26)
    assert np.array_equal(
        np.sort(scan.points, None), np.sort(records[:, :12].copy().view("f4"), None)
    )
    assert scan.sweep[1] - scan.sweep[0] == pytest.approx(
        np.ptp(records[:, 18:].copy().view("f8")), abs=1e-6
    )


def image_of(encoding, pixels, channels=1):
    size = {"height": len(pixels), "width": pixels.shape[1] // channels, "step": pixels.strides[0]}
    order = {"is_bigendian": pixels.dtype.byteorder == ">"}
    return Message(header=HEADER, encoding=encoding, data=pixels.tobytes(), **size, **order)


def compressed(label, pixels):
    PIL.Image.fromarray(pixels).save(file := io.BytesIO(), "png")
    return Message(header=HEADER, format=label, data=file.getvalue())


@pytest.mark.parametrize(
    ("encoding", "kind", "tile", "grey"),
    [
        ("mono8", "u1", [[76]], 76),
        ("mono16", ">u2", [[4000]], 4000),
        ("rgb8", "u1", [[255, 0, 0]], 76),
        ("bgr8", "u1", [[255, 0, 0]], 29),
        ("bgra8", "u1", [[255, 0, 0, 255]], 29),
        ("yuv422", "u1", [[9, 76]], 76),
        ("bayer_rggb8", "u1", [[255, 0], [0, 0]], 76),
        ("bayer_bggr8", "u1", [[255, 0], [0, 0]], 29),
        ("bayer_grbg16", "<u2", [[0, 1000], [0, 0]], 299),
    ],
)
def test_red_stays_red_in_every_encoding(encoding, kind, tile, grey):
    pixels = np.tile(tile, (8 // len(tile), 8)).astype(kind)
    channels = 1 if "bayer" in encoding else len(tile[0])
    forms = [image_of(encoding, pixels, channels)]
    if channels == 1:
        forms.append(compressed(f"{encoding}; png compressed ", pixels.astype(kind[-2:])))
    for message in forms:
        assert abs(int(decode_image(message).pixels[4, 4]) - grey) <= 1


@given(st.integers(0, 200), st.binary(min_size=1, max_size=4))
def test_a_damaged_compressed_image_is_decoded_or_refused(place, damage):
    message = compressed("png", np.arange(256, dtype=np.uint8).reshape(16, 16))
    message.data = message.data[:place] + damage + message.data[place + len(damage) :]
    try:
        outcome = decode_image(message).pixels.shape == (16, 16)
    except InputError as error:
        outcome = "cannot be decoded" in str(error)
    assert outcome


def test_sizes_past_the_limits_are_refused_unread():
    cloud, image = cloud_of(XYZ), image_of("mono8", np.zeros((8, 8), np.uint8))
    cloud.height, cloud.width, image.height, image.width = 1, MOST_POINTS + 1, 10**4, 10**4
    bomb = compressed("png", np.zeros((8400, 8400), bool))
    for decode, message in ((decode_cloud, cloud), (decode_image, image), (decode_image, bomb)):
        with pytest.raises(InputError, match=r"0,000,000|5,000,000"):
            decode(message)


def info_of(**changes):
    values = {"k": [800, 0, 640, 0, 800, 480, 0, 0, 1], "d": [0.1, 0, 0, 0, 0], "width": 1280}
    values |= {"p": [700, 0, 630, 0, 0, 700, 470, 0, 0, 0, 1, 0], "distortion_model": "plumb_bob"}
    whole = Message(x_offset=0, y_offset=0, width=0, height=0)
    return Message(
        **values | {"height": 960, "binning_x": 0, "binning_y": 0, "roi": whole} | changes
    )


@pytest.mark.parametrize(
    ("changes", "shape", "rectified", "focal_and_centre"),
    [
        ({}, (960, 1280), False, [800, 640, 480]),
        ({}, (960, 1280), True, [700, 630, 470]),
        ({}, (480, 640), False, [400, 320, 240]),
        (
            {"binning_x": 2, "binning_y": 2}
            | {"roi": Message(x_offset=100, y_offset=80, width=800, height=400)},
            (200, 400),
            False,
            [400, 270, 200],
        ),
    ],
)
def test_intrinsics_follow_the_image(changes, shape, rectified, focal_and_centre):
    camera = decode_camera(info_of(**changes), shape, rectified)
    assert camera.matrix.flat[[0, 2, 5]].tolist() == focal_and_centre
    assert camera.distortion.any() != rectified


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"k": [0] * 9}, "uncalibrated"),
        ({"distortion_model": "double_sphere"}, "double_sphere"),
        ({"height": 720}, "calibrated at 1280 x 720"),
    ],
)
def test_an_unusable_calibration_is_named(changes, cause):
    with pytest.raises(InputError, match=cause):
        decode_camera(info_of(**changes), (960, 1280))
