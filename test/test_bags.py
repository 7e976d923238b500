import re
import shutil
import sqlite3
import struct
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest
import yaml
import zstandard
from hypothesis import given, settings
from recordings import (
    DAMAGE,
    MCAP_OPTIONS,
    damaged,
    types,
    write_file,
    write_mcap,
    write_ros1,
    write_ros2,
)

from tunnel_slam.errors import InputError
from tunnel_slam.formats.bags import Bag, bag_parts
from tunnel_slam.formats.messages import stamp_of

START_NS, TICK_NS = 1_700_000_000 * 10**9, 25_000_000
TOPICS = ["/image", "/prism"]
FORMS = [f"{option}.mcap" for option in MCAP_OPTIONS]
FORMS += [".bag", "lz4.bag", "bz2.bag", ".db3", "message.db3", ".db3.zstd"]


def rows_of(count, size=6000):
    """An image every 0.1 s among positions. Each message's stamp is its number."""
    new, rng, rows = types().types, np.random.default_rng(0), []
    for k in range(count):
        header = new["std_msgs/msg/Header"](new["builtin_interfaces/msg/Time"](0, k), "frame")
        if k % 4:
            point = new["geometry_msgs/msg/Point"](k, 0, 0)
            message = new["geometry_msgs/msg/PointStamped"](header, point)
        else:
            pixels = rng.integers(0, 256, size, np.uint8)
            message = new["sensor_msgs/msg/Image"](header, 1, size, "mono8", 0, size, pixels)
        rows.append((TOPICS[bool(k % 4)], START_NS + k * TICK_NS, message))
    return rows


ROWS = rows_of(100)


def read(path):
    """The numbers of the messages, and the losses."""
    with Bag.open(path) as bag:
        numbers = [stamp_of(message) for *_, message in bag.messages(TOPICS) if message]
        return numbers, bag.losses


def snapshot(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


@pytest.fixture(scope="module", params=FORMS)
def whole(request, tmp_path_factory):
    return write_file(tmp_path_factory.mktemp("whole"), ROWS, request.param)


@pytest.fixture
def split(tmp_path):
    """A bag of 12 files, so that `_10` must follow `_9`."""
    folder = write_ros2(tmp_path / "split", ROWS[:96], "MCAP")
    next(folder.glob("*.mcap")).unlink()
    about = yaml.safe_load((folder / "metadata.yaml").read_text())
    about["rosbag2_bagfile_information"]["relative_file_paths"] = [
        write_mcap(folder / f"split_{k}.mcap", ROWS[8 * k : 8 * k + 8]).name for k in range(12)
    ]
    (folder / "metadata.yaml").write_text(yaml.safe_dump(about))
    return folder


def test_every_form_gives_every_message(whole):
    with Bag.open(whole) as bag:
        assert bag.kinds == {"/image": "Image", "/prism": "PointStamped"}
        assert (bag.topics("Image"), bag.count("prism")) == (["/image"], 75)
        assert bag.span_ns == (ROWS[0][1], ROWS[-1][1])
        assert list(bag.stamps(TOPICS)) == [(*row[:2], k) for k, row in enumerate(ROWS)]
        assert bag.first("prism").point.x == 1
        assert list(bag.messages([])) == []
        other = bag.messages(TOPICS)
        next(other)
        with ThreadPoolExecutor(1) as thread:
            images = thread.submit(list, bag.messages(["/image"])).result()
        for record, (*_, image) in zip(images, ROWS[::4], strict=True):
            assert np.array_equal(record.message.data, image.data)
        assert len(list(other)) == 99
        assert bag.losses == []


@pytest.mark.parametrize("zeros", [0, 50_000])
def test_a_cut_file_gives_what_is_left_and_says_so(whole, tmp_path, zeros):
    content = whole.read_bytes()
    kept = content[: len(content) * 9 // 10]
    (tmp_path / whole.name).write_bytes(kept + bytes(zeros))
    numbers, losses = read(tmp_path / whole.name)
    assert numbers[:40] == list(range(40))
    assert len(numbers) >= (40 if whole.suffix == ".zstd" else 76)  # zstd loses a whole block
    assert re.search(r"cut off after \d\.\d s|damaged", losses[0])
    assert len(set(losses)) == len(losses)


@pytest.mark.parametrize("form", FORMS[:-1])
def test_reading_goes_on_after_a_hole(tmp_path, form):
    path = write_file(tmp_path, ROWS, form)
    path.write_bytes(damaged(path.read_bytes(), [(4000, bytes(30_000))]))
    numbers, losses = read(path)
    assert numbers == sorted(set(numbers))
    assert (numbers[0], numbers[-1]) == (0, 99)
    assert 45 < len(numbers) < 100
    assert any("damaged" in line for line in losses)


def test_any_damage_gives_messages_or_one_line(whole, tmp_path):
    @settings(max_examples=25)
    @given(DAMAGE)
    def check(damage):
        (path := tmp_path / whole.name).write_bytes(damaged(whole.read_bytes(), damage))
        lines = []
        try:
            with Bag.open(path) as bag:
                arrivals = [record.arrival_ns for record in bag.messages(bag.kinds)]
                assert arrivals == sorted(arrivals)
                assert len(list(bag.stamps(bag.kinds))) <= len(ROWS)
                lines = bag.losses
                assert lines or len(arrivals) == len(ROWS)
        except InputError as error:
            lines = [str(error)]
        assert all("\n" not in line for line in lines)

    check()


def test_a_checksum_keeps_a_spoilt_chunk_out(tmp_path):
    path = write_mcap(tmp_path / "drive.mcap", ROWS, "checked")
    path.write_bytes(path.read_bytes().replace(ROWS[48][2].data[:8].tobytes(), bytes(8)))
    numbers, losses = read(path)
    assert 48 not in numbers
    assert "of the 25 messages on /image" in " ".join(losses)


@pytest.mark.parametrize("storage", ["MCAP", "SQLITE3"])
@pytest.mark.parametrize("mode", ["FILE", "MESSAGE"])
def test_compressed_bags_need_no_metadata(tmp_path, storage, mode):
    folder = write_ros2(tmp_path / "bag", ROWS, storage, mode)
    assert read(folder) == (list(range(100)), [])
    (folder / "metadata.yaml").unlink()
    assert read(folder) == (list(range(100)), [])
    with Bag.open(folder) as bag:
        assert bag.description.lower() == f"ros 2 bag, {storage.lower()}, zstd"


def test_a_split_bag_names_what_it_lacks(split):
    assert read(split / "metadata.yaml") == (list(range(96)), [])
    copy = shutil.copy(split / "split_3.mcap", split / "copy.mcap")
    assert read(split) == (
        list(range(96)),
        [f"{copy} is left out, because metadata.yaml does not list it"],
    )
    copy.unlink()
    (split / "split_3.mcap").unlink()
    (split / "split_11.mcap").write_bytes(b"")
    numbers, losses = read(split)
    assert numbers == [*range(24), *range(32, 88)]
    expected = ["_3.mcap is missing", "_11.mcap is empty", "0.2 s shorter", "only 20 of the 24"]
    assert [sum(words in line for line in losses) for words in expected] == [1] * 4
    (split / "metadata.yaml").unlink()
    assert "between numbers 2 and 4" in read(split)[1][0]


@pytest.mark.parametrize("text", ["", "{", "rosbag2_bagfile_information: 3", "\0\0\0"])
def test_bad_metadata_is_passed_over(split, text):
    (split / "metadata.yaml").write_text(text)
    numbers, (loss,) = read(split)
    assert numbers == list(range(96))
    assert "metadata.yaml is unreadable" in loss


def test_renamed_files_are_put_in_order_of_time(split):
    for k in range(12):
        (split / f"split_{k}.mcap").rename(split / f"{'zyxwvutsrqpo'[k]}.MCAP")
    assert read(split) == (list(range(96)), [])
    assert read((split / "z.MCAP").rename(split / "no suffix")) == (list(range(8)), [])


@pytest.mark.parametrize("codec", [None, "LZ4"])
def test_an_active_ros1_bag_gives_its_open_chunk(tmp_path, codec):
    content = write_ros1(tmp_path / "closed.bag", ROWS[:10], codec).read_bytes()
    size_at = content.index(b"size=") + 5
    start = size_at + 8  # the size is the last field of its header
    (stored,) = struct.unpack_from("<I", content, start - 4)
    active = bytearray(content[: start + stored])
    for at, length in (content.index(b"index_pos=") + 10, 8), (size_at, 4), (start - 4, 4):
        active[at : at + length] = bytes(length)
    (tmp_path / "drive.bag.active").write_bytes(active)
    numbers, (loss,) = read(tmp_path / "drive.bag.active")
    assert numbers == list(range(10))
    assert "never closed" in loss


@pytest.mark.parametrize("journal", ["wal", "delete"])
def test_a_database_that_was_left_open_is_read_and_not_touched(tmp_path, journal):
    path, left = write_file(tmp_path, ROWS[:2], ".db3"), tmp_path / "left"
    left.mkdir()
    with closing(sqlite3.connect(path)) as database:
        database.executescript(f"PRAGMA journal_mode={journal}; PRAGMA cache_size=4")
        for k, (topic, time_ns, message) in enumerate(ROWS[2:], 2):
            row = (
                TOPICS.index(topic) + 1,
                time_ns,
                types().serialize_cdr(message, message.__msgtype__),
            )
            database.execute("INSERT INTO messages VALUES (NULL, ?, ?, ?)", row)
            if k == 59:
                database.commit()
        for file in tmp_path.glob("drive.db3*"):
            shutil.copy(file, left)
    before = snapshot(left)
    numbers, losses = read(left)
    assert len(before) > 1
    assert numbers[:60] == list(range(60))
    assert losses
    assert snapshot(left) == before


def test_rows_are_found_though_the_pages_above_them_are_cut_off(tmp_path):
    path = write_file(tmp_path, rows_of(2800, 3900), ".db3")
    path.write_bytes(path.read_bytes()[: 300 * 4096])
    numbers, losses = read(path)
    assert numbers == list(range(len(numbers)))
    assert len(numbers) > 500
    assert "bytes are missing" in losses[0]


@pytest.mark.parametrize("form", ["zstd.mcap", ".bag", ".db3"])
def test_order_is_of_arrival_unless_the_recorders_clock_stepped_back(tmp_path, form):
    shuffled = [ROWS[k] for k in np.random.default_rng(0).permutation(100)]
    in_batches = sorted(ROWS, key=lambda row: (row[1] // 10**9, row[0]))
    for rows in sorted(ROWS, key=lambda row: row[0]), in_batches, shuffled:
        path = write_file(tmp_path, rows, form)
        assert read(path) == (list(range(100)), [])
        path.unlink()
    stepped = [(topic, ns - (k >= 70) * 10**9, m) for k, (topic, ns, m) in enumerate(ROWS)]
    with Bag.open(write_file(tmp_path, stepped, form)) as bag:
        assert list(bag.stamps(TOPICS)) == [(*row[:2], k) for k, row in enumerate(ROWS)]
        assert bag.span_ns == (ROWS[0][1], ROWS[-1][1])


def test_bombs_and_absurd_lengths_cost_no_memory(tmp_path):
    whole = write_mcap(tmp_path / "whole.mcap", ROWS, "zstd").read_bytes()
    bomb = zstandard.compress(bytes(1 << 22)) * 2500
    tracemalloc.start()
    for size in 2500 << 22, 1000, 2**64 - 1:
        fields = struct.pack("<QQQII4sQ", 0, 0, size, 0, 4, b"zstd", len(bomb))
        chunk = struct.pack("<BQ", 6, len(fields) + len(bomb)) + fields + bomb
        (tmp_path / "bomb.mcap").write_bytes(whole[:8] + chunk + whole[8:])
        numbers, losses = read(tmp_path / "bomb.mcap")
        assert (len(numbers), len(losses)) == (100, 1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 << 20


def test_nothing_readable_is_refused_with_its_cause(split, tmp_path):
    for file in split.glob("*.mcap"):
        file.unlink()
    for name, content in ("empty.db3", b""), ("text.db3", b"text" * 99), ("notes.txt", b"text"):
        (tmp_path / name).write_bytes(content)
    for name, words in [
        ("split", "split_0.mcap is missing"),
        ("empty.db3", "is empty"),
        ("text.db3", "no readable tables"),
        ("notes.txt", "is not a bag"),
    ]:
        with pytest.raises(InputError, match=words):
            read(tmp_path / name)
    assert not bag_parts(tmp_path / "notes.txt")


def test_the_public_bags_give_all_that_they_declare(data):
    folders = [file.parent for file in data.glob("bags/*/*/metadata.yaml")]
    assert len(folders) == 8
    for folder in folders:
        about = yaml.safe_load((folder / "metadata.yaml").read_text())
        totals = []
        for path in folder, *bag_parts(folder):
            with Bag.open(path) as bag:
                records = list(bag.messages(bag.kinds))
                assert all(r.message for r in records if not r.topic.endswith("_service_event"))
                assert bag.losses == []
            totals.append(len(records))
        assert totals[0] == sum(totals[1:]) == about["rosbag2_bagfile_information"]["message_count"]
    with Bag.open(data / "bags" / "nav2_turtlebot.mcap") as bag:
        assert not bag.topics("PointCloud2")
        assert bag.static_tree().lookup("base_link", "rplidar_link") is not None
        assert len(list(bag.stamps(["/odom"]))) == bag.count("/odom") > 0
    assert not bag_parts(data / "bags" / "pointcloud2_step26.cdr")
