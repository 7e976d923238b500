"""The saved map's files."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tunnel_slam import keyframe_map
from tunnel_slam.errors import InputError
from tunnel_slam.formats import maps
from tunnel_slam.geometry import from_vector
from tunnel_slam.keyframe_map import KeyframeMap, Submap

STORED = Path(__file__).parent / "stored"
STAMP_NS = 1_750_000_000_250_000_000
GRID = from_vector(np.array([0, 0, 2.0, 512345.678, 4612345.678, 310.0]))


def keyframes(count):
    rng = np.random.default_rng(3)
    clouds = rng.uniform(3, 40, (count, 20, 4))
    submaps = [Submap.of(STAMP_NS + k, cloud, 5.0, 0.01) for k, cloud in enumerate(clouds)]
    poses = [from_vector(vector) for vector in rng.normal(size=(count, 6))]
    return KeyframeMap(submaps, poses, rng.normal(size=(5, 4)), GRID), clouds


def test_a_map_reopens_whole_and_a_newer_one_is_refused(tmp_path):
    made, clouds = keyframes(130)
    maps.write_map(tmp_path / "map", made)
    reopened = maps.read_map(tmp_path)
    assert [submap.stamp_ns - STAMP_NS for submap in reopened.submaps] == list(range(130))
    assert np.allclose([s.cloud(np.eye(4)) for s in reopened.submaps], clouds, atol=0.02)
    assert np.array_equal(reopened.poses, made.poses)
    assert np.array_equal(reopened.centre_line, made.centre_line)
    assert np.array_equal(reopened.grid_from_map, GRID)
    (tmp_path / "map" / maps.INDEX).write_text(json.dumps({"version": maps.FORMAT_VERSION + 1}))
    with pytest.raises(InputError, match="newer"):
        maps.read_map(tmp_path / "map")


@pytest.mark.parametrize("version", [1, 2])
def test_every_released_format_opens(version):
    cloud = maps.read_map(STORED / f"map_v{version}").merged(0.01)
    assert np.allclose(cloud, [[9, 23, 33, 40], [15, 26, 37, 80]], atol=0.001)


def test_a_growing_map_is_saved_without_its_old_parts_being_touched(tmp_path):
    made, writer, files = keyframes(150)[0], maps.MapWriter(tmp_path), []
    for count in (120, 150):
        writer.write(KeyframeMap(made.submaps[:count], made.poses[:count]))
        assert len(maps.read_map(tmp_path).submaps) == count
        files.append([(f.name, f.stat().st_ino) for f in sorted(tmp_path.glob("*.safetensors"))])
    assert [first == second for first, second in zip(*files, strict=True)] == [True, False]


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    maps.write_map(path := tmp_path_factory.mktemp("small") / "map", keyframes(2)[0])
    return path


@given(st.integers(0, 1), st.floats(0, 0.99), st.sampled_from(["flip", "cut", "gone"]))
def test_damage_is_named_or_changes_nothing(small, tmp_path_factory, which, place, how):
    copy = shutil.copytree(small, tmp_path_factory.mktemp("damaged") / "map")
    file = sorted(copy.iterdir())[which]
    data = bytearray(file.read_bytes())
    data[at := int(place * len(data))] ^= 1
    file.unlink() if how == "gone" else file.write_bytes(data[: at if how == "cut" else None])
    try:
        outcome = np.array_equal(*(maps.read_map(path).merged(0.01) for path in (copy, small)))
    except InputError as error:
        outcome = str(copy) in str(error) and "\n" not in str(error)
    assert outcome


def test_a_long_map_is_merged_in_blocks_that_neither_lose_nor_double_points(monkeypatch):
    wall = np.column_stack([np.indices((40, 10, 1)).reshape(3, -1).T + 1.25, np.ones(400)])
    poses = [from_vector(np.array([0, 0, 0, 10.0 * k, 0, 0])) for k in range(30)]
    made = KeyframeMap([Submap.of(0, wall, 5.0, 0.01)] * 30, poses)
    monkeypatch.setattr(keyframe_map, "MERGE_POINTS", 2000)
    blocks = list(made.merged_blocks(0.5))
    assert len(blocks) > 4
    assert sum(map(len, blocks)) == len(np.unique(np.vstack(blocks).round(1), axis=0)) == 3300


def test_a_keyframe_keeps_to_its_budget_by_thinning_what_is_far():
    cloud = np.random.default_rng(0).uniform(-20, 20, (150_000, 4))
    submap = Submap.of(0, cloud, 5.0, 0.08, way=1.0)
    assert submap.points.nbytes + submap.reflectivity.nbytes < 0.4e6
    ranges = [np.linalg.norm(c[:, :3], axis=1) for c in (cloud, submap.cloud(np.eye(4)))]
    assert np.mean(ranges[0] < 10) * len(cloud) == pytest.approx((ranges[1] < 10).sum(), rel=0.01)
    assert ranges[1].max() > 30
