import json
from pathlib import Path
from types import SimpleNamespace as Message

import numpy as np
import open3d as o3d
import pytest

from tunnel_slam.errors import InputError
from tunnel_slam.formats import clouds, maps
from tunnel_slam.formats.atomic import atomic
from tunnel_slam.formats.static_tf import StaticTree
from tunnel_slam.geometry import from_vector, invert, to_quaternion
from tunnel_slam.mapping.keyframe_map import KeyframeMap, Submap

STAMP_NS = 1_750_000_000_250_000_000


def test_static_transforms_join_across_branches_and_survive_a_loop():
    def stamped(parent, child, pose):
        rotation, translation = (
            Message(**dict(zip("xyzw", v, strict=False)))
            for v in (to_quaternion(pose), pose[:3, 3])
        )
        moved = Message(rotation=rotation, translation=translation)
        return Message(header=Message(frame_id=parent), child_frame_id=child, transform=moved)

    first, second = (from_vector(v) for v in np.random.default_rng(1).normal(size=(2, 6)))
    tree = StaticTree()
    tree.add(Message(transforms=[stamped("/base", "lidar", first), stamped("a", "b", first)]))
    tree.add(Message(transforms=[stamped("base", "/camera", second), stamped("b", "a", first)]))
    assert np.allclose(tree.lookup("lidar", "camera"), invert(first) @ second)
    assert tree.lookup("lidar", "a") is None


@pytest.mark.parametrize("suffix", [".pcd", ".PLY", ".laz", ".bin", ".npy", ".xyz"])
def test_cloud_files_keep_points_and_reflectivity(tmp_path, suffix):
    cloud = np.random.default_rng(2).uniform(2, 90, (50, 4)).round().astype(np.float32)
    path = tmp_path / f"cloud{suffix.lower()}"
    tensors = o3d.t.geometry.PointCloud(cloud[:, :3])
    tensors.point["intensity"] = cloud[:, 3:]
    writers = {
        ".laz": clouds.write_laz,
        ".bin": lambda p, c: c.tofile(p),
        ".npy": np.save,
        ".xyz": np.savetxt,
    }
    writers.get(suffix, lambda p, _: o3d.t.io.write_point_cloud(str(p), tensors))(path, cloud)
    path = path.rename(path.with_suffix(suffix))
    assert np.allclose(clouds.read_cloud(path), cloud, atol=1e-3)
    path.write_bytes(b"\xff not a cloud")
    with pytest.raises(InputError, match="cloud"):
        clouds.read_cloud(path)


def test_a_pickle_is_never_loaded(tmp_path):
    np.save(tmp_path / "cloud.npy", np.array([[1, 2, "3"]], object))
    with pytest.raises(InputError, match="cannot be read"):
        clouds.read_cloud(tmp_path / "cloud.npy")


@pytest.mark.parametrize(
    "names",
    [
        ["2", "10", "100"],
        ["scan-9", "scan-10"],
        ["17.05", "17.25", "17.5"],
        ["1750000000000000001", "1750000000000000002"],
    ],
)
def test_scans_come_in_natural_order(tmp_path, names):
    for name in [*reversed(names), ".hidden"]:
        (tmp_path / f"{name}.pcd").touch()
    (tmp_path / "poses.txt").touch()
    assert [path.stem for path in clouds.scan_files(tmp_path)] == names


def test_a_map_reopens_whole_and_a_newer_one_is_refused(tmp_path):
    cloud, pose = np.random.default_rng(3).uniform(3, 40, (200, 4)), from_vector(np.arange(6.0))
    maps.write_map(tmp_path / "map", KeyframeMap([Submap.of(STAMP_NS, cloud, 5.0, 0.01)], [pose]))
    reopened = maps.read_map(tmp_path / "map")
    assert reopened.submaps[0].stamp_ns == STAMP_NS
    assert np.allclose(reopened.submaps[0].cloud(np.eye(4)), cloud, atol=0.02)
    assert (reopened.poses[0] == pose).all()
    (tmp_path / "map" / maps.INDEX).write_text(json.dumps({"version": maps.FORMAT_VERSION + 1}))
    with pytest.raises(InputError, match="newer"):
        maps.read_map(tmp_path / "map")


def test_a_map_of_format_1_opens():
    cloud = maps.read_map(Path(__file__).parent / "stored" / "map_v1").merged(0.01)
    assert np.allclose(cloud, [[9, 23, 33, 40], [15, 26, 37, 80]], atol=0.001)


def test_a_failed_write_leaves_the_old_file(tmp_path):
    def fail():
        with atomic(tmp_path / "result") as scratch:
            scratch.write_text("half")
            raise OSError("the disk is full")

    (tmp_path / "result").write_text("old")
    with pytest.raises(OSError, match="full"):
        fail()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
