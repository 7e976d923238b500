"""Plays a bag or a folder of scans into `Slam`."""

from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from itertools import chain, starmap
from pathlib import Path
from typing import Any, TypeVar

from tunnel_slam.errors import InputError
from tunnel_slam.feed import Feed
from tunnel_slam.formats.bags import Bag, bag_parts
from tunnel_slam.formats.clouds import SCAN_SUFFIXES, read_cloud, scan_files
from tunnel_slam.formats.topics import input_topics
from tunnel_slam.results import Estimate
from tunnel_slam.sensors import SECOND_NS, Scan
from tunnel_slam.settings import Topics
from tunnel_slam.slam import Slam

SCANS_AHEAD, LONGEST_BATCH = 4, 64
T = TypeVar("T")
Steps = Generator[Estimate | None, None, None]  # one a scan; None for a skipped one


@contextmanager
def replay(path: Path, slam: Slam) -> Iterator[tuple[int, Steps]]:
    """The number of scans, and the steps. Unusable input raises before any step is taken."""
    if path.is_dir() and not bag_parts(path):
        if not (files := scan_files(path)):
            raise InputError(f"{path} holds neither a bag nor scans ({', '.join(SCAN_SUFFIXES)})")
        yield len(files), _play_files(files, slam)
        return
    with Bag.open(path) as bag:
        topics = input_topics(bag, slam.settings, slam.warn)
        feed = Feed(slam, bag.static_tree())
        with closing(_play_bag(bag, topics, feed)) as steps:
            yield bag.count(topics.points), steps
        feed.warn_of_problems()


def _ahead(items: Iterator[T], depth: int) -> Generator[T, None, None]:
    """The same items, fetched by another thread."""
    with ThreadPoolExecutor(1, "reader") as reader:
        queue = deque(reader.submit(next, items, None) for _ in range(depth))
        while (item := queue.popleft().result()) is not None:
            queue.append(reader.submit(next, items, None))
            yield item


def _play_files(files: list[Path], slam: Slam) -> Steps:
    def read(index: int, file: Path) -> Scan | InputError:
        try:
            cloud = read_cloud(file)
        except InputError as error:
            return error
        stamp_ns = round(index * SECOND_NS / slam.settings.input.rate)
        return Scan(stamp_ns, cloud[:, :3], cloud[:, 3] if cloud.shape[1] > 3 else None)

    for scan in _ahead(starmap(read, enumerate(files)), SCANS_AHEAD):
        if isinstance(scan, InputError):
            slam.skip("scans", str(scan))
        yield slam.add_scan(scan) if isinstance(scan, Scan) else None


def _batches(bag: Bag, topics: Topics, feed: Feed) -> Iterator[list[tuple[str, Any]]]:
    """Messages up to each cloud, which is decoded."""
    batch: list[tuple[str, Any]] = []
    for topic, _, message in bag.messages(filter(None, topics.model_dump().values())):
        is_cloud = topic == topics.points and message is not None
        batch.append((topic, feed.decode(message) if is_cloud else message))
        if is_cloud or len(batch) >= LONGEST_BATCH:
            yield batch
            batch = []
    yield batch


def _play_bag(bag: Bag, topics: Topics, feed: Feed) -> Steps:
    """Each cloud waits for the next, because some bags log it before its IMU samples and image."""
    handlers = {
        topics.imu: feed.imu,
        topics.wheels: feed.wheels,
        topics.image: feed.image,
        topics.camera_info: feed.camera_info,
    }
    kinds = {topics.points: "scans", topics.imu: "imu_samples", topics.wheels: "wheel_samples"}
    waiting = None
    with closing(_ahead(_batches(bag, topics, feed), SCANS_AHEAD)) as batches:
        for topic, message in chain.from_iterable(batches):
            if message is None:
                cause = f"a message on {topic} cannot be decoded"
                feed.slam.skip(kinds.get(topic, "images"), cause)
            elif topic != topics.points:
                handlers[topic](message)
            else:
                if waiting:
                    yield feed.cloud(waiting)
                waiting = message
    if waiting:
        yield feed.cloud(waiting)
    for loss in bag.losses:
        feed.slam.warn(loss)
