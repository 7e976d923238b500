"""One recording, rewritten as other drivers, clocks and careless set-ups would have saved it.

A form maps a stream of (topic, arrival, message) to another.
"""

import io
from dataclasses import dataclass, replace

import cv2
import numpy as np
import PIL.Image
from rosbags.typesys import Stores, get_typestore

from tunnel_slam.formats.bag_writer import OUSTER_POINT, BagWriter
from tunnel_slam.formats.bags import Bag
from tunnel_slam.formats.messages import FIELD_TYPES, stamp_of, transform_of
from tunnel_slam.geometry import apply, procrustes, rigid, rotation_exp, to_quaternion
from tunnel_slam.simulation.drive import START_NS

TYPES = get_typestore(Stores.ROS2_HUMBLE).types
CLOUD, IMU, TF = "/ouster/points", "/ouster/imu", "/tf_static"
IMAGE, INFO, PRISM = "/camera/image_raw", "/camera/camera_info", "/leica/position"
OUSTER, ALL = (CLOUD, IMU), (CLOUD, IMU, IMAGE, INFO)
S = 10**9


@dataclass(frozen=True)
class Form:
    changes: tuple
    says: str = ""  # part of a warning that it must cause
    loses: tuple = ()  # cues that may give no factor
    late: float = 0.0  # seconds by which the clouds' stamps were moved


def form(*changes, **more):
    return Form(changes, **more)


def records_of(path):
    with Bag.open(path) as bag:
        yield from bag.messages([TF, PRISM, *ALL])


def rewritten(records, chosen):
    for change in chosen.changes:
        records = change(records)
    return records


def write(path, records):
    with BagWriter.create(path) as bag:
        for record in records:
            bag.message(*record)


def ate(trajectory, drive, chosen):
    """Against the exact poses. Where the clock steps, the last scan tells the time."""
    stamps = trajectory.stamps_ns
    last_ns = START_NS + round((drive.scan_starts[-1] + 0.1) * S)
    stamps = stamps - (stamps[-1] - last_ns if chosen.late is None else round(chosen.late * S))
    estimate, truth = trajectory.positions, drive.truth(stamps).positions
    misses = apply(procrustes(estimate, truth), estimate) - truth
    return np.sqrt(np.square(misses).sum(1).mean())


def faults(chosen, summary, error):
    """How a run differs from what its form should give."""
    found = ["over 0.05 m"] * bool(error > 0.05)
    for cue in ("imu", "camera"):
        count = summary["factors"][cue]
        if (count < 0.15 * summary["scans"]) != (cue in chosen.loses):
            found.append(f"{count} {cue} factors")
    warnings = summary["warnings"]
    if not (chosen.says in " ".join(warnings) if chosen.says else not warnings):
        found.append(f"warnings: {warnings}")
    return found


def each(topics, edit):
    """`edit` takes a message and the second of its arrival; it may return None to drop it."""

    def change(records):
        for topic, arrival, message in records:
            if topic in topics:
                message = edit(message, (arrival - START_NS) / S)
            if message is not None:
                yield topic, arrival, message

    return change


def restamped(message, stamp_ns, **header):
    stamp = TYPES["builtin_interfaces/msg/Time"](*divmod(int(stamp_ns), S))
    return replace(message, header=replace(message.header, stamp=stamp, **header))


def shifted(topics, seconds, since=-1.0, until=np.inf):
    return each(
        topics, lambda m, t: restamped(m, stamp_of(m) + round(seconds * S) * (since < t < until))
    )


def silent(topics, since=-1.0, until=np.inf):
    return each(topics, lambda message, t: None if since < t < until else message)


# Clouds. An edit takes and returns a dict of beams x columns arrays.


def clouds(edit=lambda c: c, layout=None, step=None, padding=0, order="<", late=0.0, **header):
    """`layout` is "name:type@offset ..."; by default, Ouster's original point."""

    def rewrite(message, second):
        records = message.data.view(OUSTER_POINT).reshape(message.height, message.width)
        columns = {name: records[name].copy() for name in OUSTER_POINT.names}
        columns["start"] = np.full(records.shape, stamp_of(message) / S)
        columns, kind = edit(columns), OUSTER_POINT
        if layout:
            names, kinds, offsets = zip(
                *(part.replace("@", ":").split(":") for part in layout.split()), strict=True
            )
            formats, offsets = [order + k for k in kinds], list(map(int, offsets))
            kind = np.dtype(
                {"names": names, "formats": formats, "offsets": offsets, "itemsize": step}
            )
        packed = np.zeros(np.atleast_2d(columns["x"]).shape, kind)
        for name in kind.names:
            packed[name] = columns.get(name, 0)
        codes = {name: code for code, name in FIELD_TYPES.items()}
        rows = packed.view(np.uint8).reshape(len(packed), -1)
        rows = np.pad(rows, ((0, 0), (0, padding))) if padding else rows
        return replace(
            restamped(message, stamp_of(message) + round(late * S), **header),
            height=packed.shape[0],
            width=packed.shape[1],
            fields=[
                TYPES["sensor_msgs/msg/PointField"](name, offset, codes[of.str[1:]], 1)
                for name, (of, offset) in kind.fields.items()
            ],
            is_bigendian=order == ">",
            point_step=kind.itemsize,
            row_step=rows.shape[1],
            data=rows.ravel(),
        )

    return each([CLOUD], rewrite)


def every(operation):
    return lambda columns: {name: operation(values) for name, values in columns.items()}


def setting(**makers):
    return lambda columns: columns | {name: make(columns) for name, make in makers.items()}


def chain(*edits):
    def edit(columns):
        for one in edits:
            columns = one(columns)
        return columns

    return edit


def staggered(columns):
    order = np.argsort(columns["t"], axis=1)
    return every(lambda values: np.take_along_axis(values, order, 1))(columns)


def returns_only(columns):
    return every(lambda values: values[np.isfinite(columns["x"])])(columns)


def in_firing_order(columns):
    return every(np.transpose)(staggered(columns))


def without_sector(columns):
    lost = (columns["t"] > 0.055 * S) & (columns["t"] < 0.08 * S)
    return columns | {n: np.where(lost, np.nan if n != "t" else 0, columns[n]) for n in "xyzt"}


def wild_times(columns):
    times, rng = columns["t"] / S, np.random.default_rng(0)
    times.flat[rng.integers(times.size, size=400)] = rng.choice([0.7, -0.4, 1e9, np.nan], 400)
    return columns | {"time": times}


def like_livox(columns):
    rng = np.random.default_rng(int(columns["range"].sum()))
    kept = np.isfinite(columns["x"]) & (rng.random(columns["x"].shape) < 0.3)
    order = np.argsort(columns["t"][kept])
    return every(lambda values: values[kept][order])(columns)


ZEROS = setting(**{n: lambda c, n=n: np.nan_to_num(c[n]) for n in "xyz"})
IN_SENSOR = setting(x=lambda c: -c["x"], y=lambda c: -c["y"], z=lambda c: c["z"] + 0.03618)
AS_INTENSITY = setting(intensity=lambda c: c["reflectivity"])
ABSOLUTE = setting(timestamp=lambda c: c["start"] + c["t"] / S)
NEGATIVE = setting(time=lambda c: c["t"] / S - 0.1)
UPSIDE_RINGS = setting(ring=lambda c: c["ring"].max() - c["ring"])
XYZ = "x:f4@0 y:f4@4 z:f4@8 "
NATIVE = XYZ + "t:u4@16 ring:u2@20 range:u4@24 "
VELODYNE = XYZ + "intensity:f4@12 ring:u2@16 time:f4@18", 22
HESAI = XYZ + "intensity:f4@12 ring:u2@16 timestamp:f8@18", 26
LIVOX = XYZ + "intensity:f4@12 tag:u1@16 line:u1@17 timestamp:f8@18", 26
TIMED = XYZ + "reflectivity:u2@12 "
NO_TIMES = "no usable times"

CLOUD_FORMS = {
    "clean": form(),
    "low-data profile": form(clouds(setting(intensity=lambda c: 0))),
    "native legacy": form(clouds(layout=NATIVE + "signal:u2@28 reflectivity:u1@32", step=48)),
    "native low data": form(clouds(layout=NATIVE + "reflectivity:u1@28 window:u1@29", step=32)),
    "xyzi": form(clouds(layout=XYZ + "intensity:f4@16", step=32)),
    "xyz": form(clouds(layout=XYZ, step=16), says="no reflectivity"),
    "empty reflectivity": form(clouds(setting(reflectivity=lambda c: 0))),
    "staggered": form(clouds(staggered)),
    "staggered xyzir": form(clouds(staggered, XYZ + "intensity:f4@16 ring:u2@20", 32)),
    "os_sensor, zeros": form(clouds(chain(IN_SENSOR, ZEROS), frame_id="os_sensor")),
    "64 x 512": form(clouds(every(lambda v: v[::2, ::2]))),
    "32 x 1024": form(clouds(every(lambda v: v[::4]))),
    "32 x 512": form(clouds(every(lambda v: v[::4, ::2]))),
    "unorganised": form(clouds(returns_only)),
    "unorganised xyzi": form(clouds(returns_only, XYZ + "intensity:f4@16", 32), says=NO_TIMES),
    "unorganised, 32 beams": form(clouds(chain(every(lambda v: v[::4]), returns_only))),
    "padded, unaligned, big-endian": form(
        clouds(
            layout="x:f4@1 y:f4@5 z:f4@9 reflectivity:u1@13 t:u4@14", step=19, padding=5, order=">"
        )
    ),
    "missing sector": form(clouds(without_sector)),
    "empty scans": form(
        each(
            [CLOUD],
            lambda m, t: replace(m, width=0, data=m.data[:0]) if t % 1 < 0.2 else m,
        ),
        says="skipped",
    ),
    "Velodyne": form(
        clouds(
            chain(AS_INTENSITY, NEGATIVE, UPSIDE_RINGS, in_firing_order, returns_only),
            *VELODYNE,
            late=0.1,
        )
    ),
    "Velodyne, organised": form(
        clouds(chain(AS_INTENSITY, NEGATIVE, in_firing_order), *VELODYNE, late=0.1)
    ),
    "Hesai": form(
        clouds(chain(AS_INTENSITY, ABSOLUTE, ZEROS, in_firing_order, every(np.ravel)), *HESAI)
    ),
    "RoboSense": form(clouds(chain(AS_INTENSITY, ABSOLUTE, staggered), *HESAI, late=0.1)),
    "Livox": form(
        clouds(
            chain(AS_INTENSITY, setting(timestamp=lambda c: c["start"] * S + c["t"]), like_livox),
            *LIVOX,
        )
    ),
    "stamped at the end": form(clouds(late=0.1), says="stamps differ"),
    "times by column": form(clouds(setting(t=lambda c: np.sort(c["t"], axis=1)))),
    "times all equal": form(clouds(setting(t=lambda c: 0))),
    "times in microseconds": form(clouds(setting(t=lambda c: c["t"] // 1000))),
    "wild times": form(clouds(wild_times, TIMED + "time:f4@16", 20)),
    "every third scan": form(each([CLOUD], lambda m, t: m if round(t * 10) % 3 == 0 else None)),
}


# Clocks and order.


def repeated(records):
    for number, record in enumerate(records):
        yield from [record] * (1 + (number % 7 == 0))


def reordered(records):
    """Now and then a message is overtaken by the next on its topic."""
    held, counts = {}, {}
    for topic, arrival, message in records:
        counts[topic] = counts.get(topic, 0) + 1
        if topic in ALL and counts[topic] % 5 == 1:
            held[topic] = message
            continue
        yield topic, arrival, message
        if topic in held:
            yield topic, arrival + 1, held.pop(topic)


def looping(records):
    again = []
    for record in records:
        again += [record] * (record[1] < START_NS + 1.5 * S)
        yield record
    yield from ((topic, when + record[1] - START_NS, message) for topic, when, message in again)


def in_bursts(stamped_on_arrival):
    def change(records):
        burst = []
        for topic, arrival, message in records:
            if topic != IMU:
                yield topic, arrival, message
            elif len(burst := [*burst, message]) == 8:
                for k, sample in enumerate(burst):
                    now = arrival + 20_000 * k
                    yield IMU, now, restamped(sample, now) if stamped_on_arrival else sample
                burst = []

    return change


def arriving(when):
    def change(records):
        moved = ((topic, when(arrival, message), message) for topic, arrival, message in records)
        return iter(sorted(moved, key=lambda record: record[1]))

    return change


def jittered(message, second):
    jitter = np.random.default_rng(round(second * 1e3)).exponential(1.5e6)
    return restamped(message, stamp_of(message) + round(jitter))


UPTIME = 291 - START_NS // S
OTHER_CLOCK, JUMP, SILENT = "another clock", "stamps jump", "falls silent"
CLOCK_FORMS = {
    "uptime": form(shifted(OUSTER, UPTIME), says=OTHER_CLOCK, late=UPTIME),
    "37 s early": form(shifted(OUSTER, -37), says=OTHER_CLOCK, late=-37),
    "uptime, no IMU": form(
        silent([IMU]), shifted(OUSTER, UPTIME), says=OTHER_CLOCK, late=UPTIME, loses=("imu",)
    ),
    "LiDAR alone on uptime": form(shifted([CLOUD], UPTIME), says=OTHER_CLOCK, late=UPTIME),
    "stamped on arrival": form(each(OUSTER, jittered)),
    "logged at the stamp": form(arriving(lambda a, m: stamp_of(m) if hasattr(m, "header") else a)),
    "duplicates": form(repeated, says="skipped"),
    "reordered": form(reordered),
    "a step back": form(shifted(OUSTER, -5, since=2.5), says=JUMP, late=None),
    "a small step back": form(shifted(ALL, -0.25, since=2.5), says=JUMP, late=None),
    "uptime, then PTP": form(shifted(OUSTER, UPTIME, until=1.2), says=JUMP),
    "a wild stamp": form(shifted(OUSTER, 1e8, 1.7, 1.8), says=JUMP),
    "camera stamps zero": form(each([IMAGE], lambda m, t: restamped(m, 0)), says=OTHER_CLOCK),
    "looping": form(looping, says="repeats itself"),
    "hole in the clouds": form(silent([CLOUD], 1.5, 3.5), says=SILENT),
    "hole in the IMU": form(silent([IMU], 0.8, 3.0), says=SILENT),
    "hole in the images": form(silent([IMAGE], 1.0, 3.0), says=SILENT),
    "hole in all": form(silent(ALL, 1.5, 3.5), says=SILENT),
}


# The IMU and mountings.


def scaled(name, factor):
    def edit(message, second):
        vector = getattr(message, name)
        values = {axis: getattr(vector, axis) * factor for axis in "xyz"}
        return replace(message, **{name: replace(vector, **values)})

    return each([IMU], edit)


def turned(child, *degrees):
    def edit(stamped):
        if stamped.child_frame_id != child:
            return stamped
        pose = transform_of(stamped) @ rigid(rotation_exp(np.radians(degrees)))
        rotation = TYPES["geometry_msgs/msg/Quaternion"](*to_quaternion(pose))
        return replace(stamped, transform=replace(stamped.transform, rotation=rotation))

    return each([TF], lambda m, t: replace(m, transforms=list(map(edit, m.transforms))))


def tf_late_and_split(records):
    parts = []
    for topic, arrival, message in records:
        if topic == TF:
            parts = [replace(message, transforms=[one]) for one in message.transforms]
            continue
        if parts and topic == CLOUD and arrival > START_NS + S:
            yield TF, arrival, parts.pop()
        yield topic, arrival, message


BAD_IMU = {"says": "IMU contradicts", "loses": ("imu",)}
BAD_CAMERA = {"says": "camera contradicts", "loses": ("camera",)}
RIG_FORMS = {
    "acceleration in g": form(scaled("linear_acceleration", 1 / 9.80665)),
    "bursts": form(in_bursts(False)),
    "bursts stamped on arrival": form(in_bursts(True)),
    "TF late and split": form(tf_late_and_split),
    "no TF": form(silent([TF]), says="mountings.camera", loses=("camera",)),
    "IMU turned round": form(turned("os_imu", 0, 0, 180), **BAD_IMU),
    "IMU a quarter turn off": form(turned("os_imu", 0, 0, 90), **BAD_IMU),
    "IMU upside down": form(turned("os_imu", 180, 0, 0), **BAD_IMU),
    "IMU 10 degrees off": form(turned("os_imu", 0, 7, 7)),
    "gyro in degrees": form(scaled("angular_velocity", 57.3), **BAD_IMU),
    "force negated": form(scaled("linear_acceleration", -1), **BAD_IMU),
    "no gravity": form(scaled("linear_acceleration", 0), says="IMU", loses=("imu",)),
    "camera turned round": form(turned("camera_optical", 0, 180, 0), **BAD_CAMERA),
    "camera upside down": form(turned("camera_optical", 0, 0, 180), **BAD_CAMERA),
    "camera as a body frame": form(turned("camera_optical", 69.28, -69.28, 69.28), **BAD_CAMERA),
    "camera 10 degrees off": form(turned("camera_optical", 7, 7, 0), **BAD_CAMERA),
}


# Images.


def pictures(encoding, make):
    def edit(message, second):
        pixels = np.ascontiguousarray(make(message.data.reshape(message.height, message.width)))
        size = {"height": len(pixels), "width": pixels.shape[1], "step": pixels.strides[0]}
        return replace(message, encoding=encoding, data=pixels.view(np.uint8).ravel(), **size)

    return each([IMAGE], edit)


def compressed(codec):
    def change(records):
        for topic, arrival, message in records:
            if topic == IMAGE:
                file, shape = io.BytesIO(), (message.height, message.width)
                PIL.Image.fromarray(message.data.reshape(shape)).save(file, codec, quality=90)
                label = f"{message.encoding}; {codec} compressed "
                data = np.frombuffer(file.getvalue(), np.uint8)
                message = TYPES["sensor_msgs/msg/CompressedImage"](message.header, label, data)
                topic += "/compressed"
            yield topic, arrival, message

    return change


def lens(model, coefficients):
    """The same view through another lens."""

    def change(records):
        maps = None
        for topic, arrival, message in records:
            if topic == INFO:
                matrix, shape = message.k.reshape(3, 3), (message.height, message.width)
                if maps is None:
                    pixels = np.indices(shape)[::-1].reshape(2, -1).T[:, None].astype(float)
                    undo = cv2.fisheye if model == "equidistant" else cv2
                    rays = undo.undistortPoints(pixels, matrix, np.array(coefficients))
                    rays = np.dstack([rays, np.ones(rays.shape[:2])])
                    maps = cv2.projectPoints(rays, np.zeros(3), np.zeros(3), matrix, message.d)[0]
                    maps = maps.reshape(*shape, 2).astype(np.float32)
                message = replace(message, distortion_model=model, d=np.array(coefficients))
            elif topic == IMAGE:
                seen = cv2.remap(message.data.reshape(shape), maps, None, cv2.INTER_LINEAR)
                message = replace(message, data=seen.ravel())
            yield topic, arrival, message

    return change


def mosaic(pixels):
    return (pixels * np.tile([[1, 0.8], [0.8, 0.5]], np.array(pixels.shape) // 2)).astype(np.uint8)


def info(**values):
    return each([INFO], lambda message, t: replace(message, **values))


HALF = pictures(
    "mono8", lambda p: cv2.resize(p, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
)
IMAGE_FORMS = {
    "mono16": form(pictures("mono16", lambda p: p.astype(np.uint16) * 257)),
    "12 bits in mono16": form(pictures("mono16", lambda p: p.astype(np.uint16) * 16)),
    "colour": form(pictures("bgr8", lambda p: np.dstack([p // 2, p, p]))),
    "Bayer": form(pictures("bayer_rggb8", mosaic)),
    "JPEG": form(compressed("jpeg")),
    "Bayer in PNG": form(pictures("bayer_rggb8", mosaic), compressed("png")),
    "rational_polynomial": form(
        lens("rational_polynomial", [0.4, 0.02, 0.001, 0, 0, 0.5, 0.03, 0])
    ),
    "equidistant": form(lens("equidistant", [0.15, 0.03, 0.0, 0.0])),
    "binned": form(HALF, info(binning_x=2, binning_y=2)),
    "scaled unsaid": form(HALF),
    "uncalibrated": form(info(k=np.zeros(9)), says="uncalibrated", loses=("camera",)),
    "no camera_info": form(silent([INFO]), says="no camera_info", loses=("camera",)),
}
FORMS = CLOUD_FORMS | CLOCK_FORMS | RIG_FORMS | IMAGE_FORMS
