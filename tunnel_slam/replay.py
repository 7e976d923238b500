"""Plays a bag or a folder of scans into `Slam`."""

from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from tunnel_slam.errors import InputError
from tunnel_slam.feed import Feed
from tunnel_slam.formats.bags import Bag, DamagedBagError, bag_parts
from tunnel_slam.formats.clouds import SCAN_SUFFIXES, read_cloud, scan_files
from tunnel_slam.formats.topics import input_topics
from tunnel_slam.results import Estimate
from tunnel_slam.sensors import SECOND_NS, Scan
from tunnel_slam.settings import Topics
from tunnel_slam.slam import Slam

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
        topics = input_topics(bag, slam.settings)
        feed = Feed(slam, bag.static_tree())
        with closing(_play_bag(bag, topics, feed)) as steps:
            yield bag.count(topics.points), steps
        for problem in feed.problems():
            slam.warn(problem)


def _play_files(files: list[Path], slam: Slam) -> Steps:
    for index, file in enumerate(files):
        try:
            cloud = read_cloud(file)
        except InputError as error:
            slam.skip("scans", str(error))
            yield None
            continue
        stamp_ns = round(index * SECOND_NS / slam.settings.input.rate)
        yield slam.add_scan(
            Scan(stamp_ns, cloud[:, :3], cloud[:, 3] if cloud.shape[1] > 3 else None)
        )


def _play_bag(bag: Bag, topics: Topics, feed: Feed) -> Steps:
    """Each cloud waits for the next, because some bags log it before its IMU samples and image."""
    handlers = {
        topics.imu: feed.imu,
        topics.image: feed.image,
        topics.camera_info: feed.camera_info,
    }
    waiting: Any = None
    clouds = 0
    messages = bag.messages_read_ahead([topics.points, *filter(None, handlers)])
    try:
        for topic, message in messages:
            clouds += topic == topics.points
            if message is None:
                kind = {topics.points: "scans", topics.imu: "imu_samples"}.get(topic, "images")
                feed.slam.skip(kind, f"a message on {topic} cannot be decoded")
            elif topic != topics.points:
                handlers[topic](message)
            else:
                if waiting is not None:
                    yield feed.cloud(waiting)
                waiting = message
    except DamagedBagError as error:
        feed.slam.warn(str(error))
    finally:
        messages.close()
    if waiting is not None:
        yield feed.cloud(waiting)
    if clouds < (declared := bag.count(topics.points)):
        feed.slam.warn(
            f"only {clouds} of the {declared} clouds that the bag declares could be read"
        )
