"""A total station's track of the prism in a bag."""

import re
from dataclasses import replace
from itertools import islice, pairwise
from typing import Any

import numpy as np

from tunnel_slam.errors import InputError
from tunnel_slam.formats.bags import Bag, choose
from tunnel_slam.formats.fixes import PrismTrack, track_of
from tunnel_slam.formats.messages import stamp_of, xyz
from tunnel_slam.formats.times import NO_TIME, Times
from tunnel_slam.geometry import Array
from tunnel_slam.sensors import SECOND_NS

PRISM_TOPIC, PRISM_FRAME = "/leica/position", "prism"
STATION_NAMES = re.compile("leica|prism|station|trimble|tachy|truth", re.I)
MOST_FIXES, MOST_CLOUDS = 5_000_000, 20_000
SMALLEST_STEP, WILDEST_LAG = 0.25, 1.0  # seconds


def _topic(bag: Bag, asked: str) -> str:
    candidates = bag.topics("PointStamped", "PoseStamped")
    if not asked:
        # RViz's goals and clicks have these types too.
        tracks = [t for t in candidates if not re.search("goal|clicked_point|initialpose", t)]
        points = [topic for topic in bag.topics("PointStamped") if topic in tracks]
        named = list(filter(STATION_NAMES.search, tracks))
        likeliest = [PRISM_TOPIC] * (PRISM_TOPIC in tracks), [t for t in named if t in points]
        candidates = next(filter(None, (*likeliest, named, points)), tracks)
    if not (topic := choose(bag, "prism", candidates, asked, "--topic NAME")):
        raise InputError(
            f"{bag.path} has no prism topic (geometry_msgs/PointStamped or PoseStamped)"
        )
    return topic


def lever_arm_in(bag: Bag, base: str) -> Array | None:
    """From the base or, where TF has none, from the LiDAR, whose poses `run` then gives."""
    tree, clouds = bag.static_tree(), bag.topics("PointCloud2")
    found = tree.lookup(base, PRISM_FRAME)
    if found is None and len(clouds) == 1:
        first = bag.first(clouds[0])
        found = tree.lookup(first.header.frame_id, PRISM_FRAME) if first else None
    return None if found is None else found[:3, 3]


def _pose_row(fix: Any) -> list[float]:
    if hasattr(fix, "point"):
        return [*xyz(fix.point), 0.0, 0.0, 0.0, 1.0]
    return [*xyz(fix.pose.position), *xyz(fix.pose.orientation), fix.pose.orientation.w]


def _on_one_clock(stamps_ns: Array, arrivals_ns: Array) -> tuple[Array, str]:
    """The stamps on the clock that most of them have, and what had to be done."""
    from scipy.ndimage import median_filter

    rows = np.flatnonzero(stamps_ns)
    if 1.5 * len(np.unique(stamps_ns[rows])) < len(np.unique(arrivals_ns)):
        return arrivals_ns, "has zero or repeated stamps, so its arrival times are used"
    lags = (arrivals_ns[rows] - stamps_ns[rows]) / SECOND_NS
    level = median_filter(lags, 15, mode="mirror")
    kept = np.abs(lags - level) < WILDEST_LAG
    rows, lags, level = rows[kept], lags[kept], level[kept]
    mended = np.full(len(stamps_ns), NO_TIME)
    mended[rows] = stamps_ns[rows]
    # A step of the recorder's clock, or a stall, changes the lag too, but the stamps run on.
    intervals = np.diff(stamps_ns[rows]) / SECOND_NS
    usual = np.median(intervals) if len(intervals) else 0.0
    stepped = (intervals <= 0) | (intervals > usual + SMALLEST_STEP / 2)
    breaks = np.flatnonzero((np.abs(np.diff(level)) > SMALLEST_STEP) & stepped) + 1
    if not len(breaks):
        return mended, ""
    parts = [slice(*ends) for ends in pairwise([0, *breaks, len(rows)])]
    main = np.median(lags[max(parts, key=lambda part: part.stop - part.start)])
    for part in parts:
        if abs(shift := np.median(lags[part]) - main) > SMALLEST_STEP:
            mended[rows[part]] += round(shift * SECOND_NS)
    return mended, "has stamps that step; they are put on one clock through their arrival times"


def _cloud_lag_ns(bag: Bag) -> float | None:
    """From a cloud's stamp to the recorder's clock. A sweep arrives when it is over."""
    clouds = sorted(bag.topics("PointCloud2"), key=lambda topic: topic != "/ouster/points")
    times = np.array([row[1:] for row in islice(bag.stamps(clouds[:1]), MOST_CLOUDS) if row[2]])
    if len(times) < 2:
        return None
    lag = np.quantile(times[:, 0] - times[:, 1], 0.5, method="lower")
    return float(lag - np.median(np.diff(times[:, 1])).clip(0, SECOND_NS / 5))


def read_prism_topic(bag: Bag, topic: str, base: str) -> PrismTrack:
    topic = _topic(bag, topic)
    source = f"{topic} in {bag.path}"
    if bag.count(topic) > MOST_FIXES:
        raise InputError(f"{source} has more than the limit of {MOST_FIXES} fixes")
    fixes = [(at, stamp_of(fix), _pose_row(fix)) for _, at, fix in bag.messages([topic]) if fix]
    if not fixes:
        raise InputError("; ".join([f"{source} has no valid position", *bag.losses[:1]]))
    arrivals, stamps, poses = map(np.array, zip(*fixes, strict=True))
    stamps, repair = _on_one_clock(stamps, arrivals)
    track = track_of(source, Times(stamps), poses[:, :3], poses[:, 3:])
    lag, cloud_lag = np.median((arrivals - stamps)[stamps != NO_TIME]), _cloud_lag_ns(bag)
    lever_arm = lever_arm_in(bag, base)
    warnings = [*dict.fromkeys(bag.losses), *track.warnings]
    if repair:
        warnings.append(f"{source} {repair}")
    if hasattr(bag.first(topic), "pose") and not STATION_NAMES.search(topic):
        warnings.append(f"{source} is taken as the truth; see --topic")
    return replace(
        track,
        lever_arm=lever_arm,
        arrival_offset=None if cloud_lag is None else float(cloud_lag - lag) / SECOND_NS,
        warnings=tuple(warnings),
    )
