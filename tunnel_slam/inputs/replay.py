"""Plays a bag or a folder of scans into `Slam`."""

from bisect import insort
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import chain, starmap
from pathlib import Path

from tunnel_slam.errors import InputError
from tunnel_slam.formats.bags import Bag
from tunnel_slam.formats.clouds import read_cloud
from tunnel_slam.formats.fixes import PrismTrack
from tunnel_slam.inputs.clock import RECENT
from tunnel_slam.inputs.feed import Feed
from tunnel_slam.inputs.intake import Arrival, Intake, Letter
from tunnel_slam.inputs.recording import letters, scans_in
from tunnel_slam.inputs.topics import input_topics
from tunnel_slam.results import Estimate, Result
from tunnel_slam.sensors import SECOND_NS, Scan
from tunnel_slam.settings import Topics
from tunnel_slam.slam import Slam
from tunnel_slam.threads import ahead
from tunnel_slam.tracking.preparation import PreparedScan, Preparer

SCANS_AHEAD, SCANS_WAITING, LONGEST_BATCH = 3, 2, 64
Steps = Generator[Estimate | None, None, None]  # one a scan; None for a skipped one


@dataclass(frozen=True)
class Replay:
    total: int  # scans
    steps: Steps
    finish: Callable[[PrismTrack | None], Result]


@contextmanager
def replay(path: Path, slam: Slam) -> Iterator[Replay]:
    """Unusable input raises before any step is taken."""
    if files := scans_in(path):
        yield Replay(len(files), _play_files(files, slam), slam.finish)
        return
    with Bag.open(path) as bag:
        topics = input_topics(bag, slam.settings, slam.warn)
        feed = Feed(slam, bag.static_tree(), topics.image)

        def finish(control: PrismTrack | None) -> Result:
            for loss in bag.losses:
                slam.warn(loss)
            return feed.finish(control)

        with closing(_play_bag(bag, topics, feed)) as steps:
            yield Replay(max(bag.count(topics.points), 1), steps, finish)


def _play_files(files: list[Path], slam: Slam) -> Steps:
    prepare = Preparer(slam.settings.input.ranges)

    def read(index: int, file: Path) -> PreparedScan | InputError:
        try:
            cloud = read_cloud(file)
        except InputError as error:
            return error
        stamp_ns = round(index * SECOND_NS / slam.settings.input.rate)
        return prepare(Scan(stamp_ns, cloud[:, :3], cloud[:, 3] if cloud.shape[1] > 3 else None))

    for scan in ahead(starmap(read, enumerate(files)), SCANS_AHEAD):
        if isinstance(scan, InputError):
            slam.skip("scans", str(scan))
        yield slam.add_scan(scan) if isinstance(scan, PreparedScan) else None


def _batches(items: Iterator[Letter]) -> Iterator[list[Letter]]:
    """Up to each cloud."""
    batch = []
    for letter in items:
        batch.append(letter)
        if letter.kind == "points" or len(batch) >= LONGEST_BATCH:
            yield batch
            batch = []
    yield batch


def _decoded_ahead(bag: Bag, topics: Topics, intake: Intake) -> Generator[Arrival, None, None]:
    """One thread waits for the disk, and another decodes."""
    with closing(ahead(_batches(letters(bag, topics)), SCANS_AHEAD)) as read:
        batches = (list(starmap(intake.decode, batch)) for batch in read)
        with closing(ahead(batches, SCANS_AHEAD)) as decoded:
            yield from chain.from_iterable(decoded)


def _check_loop(bag: Bag, feed: Feed) -> None:
    """Repeats are passed over. But if the first pass began midway, the second began as new."""
    if any(step.size_ns < -RECENT for step in feed.clock.steps) and feed.clock.present_shift_ns:
        raise InputError(
            f"{bag.path} was recorded from a looping replay, starting midway; run on the original"
        )
    feed.slam.warn("the bag repeats itself, as from a looping replay; the repeats were left out")


def _play_bag(bag: Bag, topics: Topics, feed: Feed) -> Steps:
    """Clouds wait, as some bags log them out of order, or before their IMU samples and image."""
    waiting: list[PreparedScan] = []
    with closing(_decoded_ahead(bag, topics, feed.intake)) as decoded:
        for arrival in decoded:
            if scan := feed.admit(arrival):
                insort(waiting, scan, key=lambda prepared: prepared.scan.stamp_ns)
                if len(waiting) > SCANS_WAITING:
                    yield feed.track(waiting.pop(0))
            elif arrival.kind == "points":
                if feed.clock.looped:
                    _check_loop(bag, feed)
                yield None
    yield from map(feed.track, waiting)
