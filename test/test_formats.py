import json
from pathlib import Path
from types import SimpleNamespace as Message

import numpy as np
import open3d as o3d
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tunnel_slam.errors import InputError
from tunnel_slam.formats import clouds, maps
from tunnel_slam.formats.atomic import atomic
from tunnel_slam.formats.static_tf import StaticTree
from tunnel_slam.formats.trajectories import read_trajectory, write_trajectory
from tunnel_slam.geometry import from_vector, invert, to_quaternion
from tunnel_slam.mapping.keyframe_map import KeyframeMap, Submap
from tunnel_slam.sensors import Trajectory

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


@given(st.lists(st.integers(0, 2 * 10**18), min_size=1, max_size=5, unique=True).map(sorted))
def test_trajectories_keep_every_nanosecond(tmp_path_factory, stamps):
    poses = np.array(
        [from_vector(v) for v in np.random.default_rng(0).normal(size=(len(stamps), 6))]
    )
    path = tmp_path_factory.mktemp("tum") / "poses.tum"
    write_trajectory(path, Trajectory(np.array(stamps), poses))
    read = read_trajectory(path)
    assert read.stamps_ns.tolist() == stamps
    assert np.allclose(read.poses, poses, atol=1e-6)


@pytest.mark.parametrize(
    "text",
    [
        "10.5 1.25 2 3\n11 4 5 6\n",
        "\ufeff# t x y z\r\n10.5\t1.25\t2\t3\r\n\r\n11\t4\t5\t6",
        "Survey of 3 May 2026\n\nTime;X;Y;Z\n10,5;1,25;2;3\n;;;\n11;4;5;6\n",
        'time,x,y,z\n"10,5","1,25",2,3\n11,4,5,6\n',
        "Northing (m), Easting (m), Height (m), Time (s)\n2, 1.25, 3, 10.5\n5, 4, 6, 11\n",
        ",id,time,x,y,z,note\n,P1,10.5,1.25,2,3,\n,P2,10.7,#N/A,,,lost\n,P3,11,4,5,6,ok\n",
        "t;N;E;H\ns;m;m;m\n10.5;2;1.25;3\n11;5;4;6\n",
        "11 4 5 6\n10.7 nan nan nan\n10.5 1.25 2 3\n",
    ],
)
def test_tables_read_alike_however_they_were_saved(tmp_path, text):
    (tmp_path / "track.csv").write_bytes(text.encode())
    track = read_trajectory(tmp_path / "track.csv")
    assert track.stamps_ns.tolist() == [10_500_000_000, 11_000_000_000]
    assert track.positions.tolist() == [[1.25, 2, 3], [4, 5, 6]]


@given(st.text('0123456789.,;-+e \t\n#"nainf', max_size=60))
def test_any_text_is_read_or_refused_in_one_line(tmp_path_factory, text):
    path = tmp_path_factory.mktemp("text") / "track.txt"
    path.write_text("1 2 3 4\n" + text)
    try:
        outcome = read_trajectory(path).poses
    except InputError as error:
        outcome = str(error)
    assert "\n" not in outcome if isinstance(outcome, str) else np.isfinite(outcome).all()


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


def test_a_long_text_cloud_reads_alike_in_plain_and_untidy_blocks(tmp_path):
    cloud = np.random.default_rng(0).normal(0, 9, (12_000, 4)).round(3)
    lines = [" ".join(map(str, row)) for row in cloud]
    lines[7000] = "# paused\n" + lines[7000].replace(".", ",")
    (tmp_path / "cloud.xyz").write_text("x y z intensity\n" + "\n".join(lines))
    assert np.array_equal(clouds.read_cloud(tmp_path / "cloud.xyz"), cloud)
    lines[11_000] = "1 2 3"
    (tmp_path / "cloud.xyz").write_text("\n".join(lines))
    with pytest.raises(InputError, match="line 11002: 3 values"):
        clouds.read_cloud(tmp_path / "cloud.xyz")
