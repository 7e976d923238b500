import json

import numpy as np
import open3d as o3d
import pytest
from helpers import any_pose, assert_one_line, close

from tunnel_slam import register
from tunnel_slam.errors import InputError
from tunnel_slam.formats.clouds import read_cloud
from tunnel_slam.geometry import apply, invert
from tunnel_slam.registration.cloud import Cloud
from tunnel_slam.simulation.parts import ANGLES, part_mesh, part_views
from tunnel_slam.simulation.scenes import scene_scans


@pytest.mark.parametrize(
    ("folder", "names", "metres"),
    [
        ("3dmatch", ("src.npy", "ref.npy", "gt.npy"), 0.1),
        ("mine", ("april.pcd", "may.pcd", "may_from_april.txt"), 0.3),
    ],
)
def test_auto_registers_real_pairs_from_any_pose(data, folder, names, metres):
    source, target, truth = (data / "pairs" / folder / name for name in names)
    truth = (np.load if truth.suffix == ".npy" else np.loadtxt)(truth)
    here, there = any_pose(1, 50), any_pose(2, 5000)
    source, target = (read_cloud(path)[:, :3].astype(float) for path in (source, target))
    found = register(apply(here, source), apply(there, target))
    assert found.accepted, found.reason
    assert close(invert(there) @ found.transform @ here, truth, metres, 3)


@pytest.mark.parametrize("kind", ["room", "street"])
def test_scans_of_different_scenes_are_not_accepted(kind):
    assert not register(scene_scans(kind, 140)[0][0], scene_scans(kind, 141)[0][0]).accepted


def test_clouds_in_different_units_are_named():
    (first, _), (second, _), *_ = scene_scans("object", 140)
    assert "units" in register(1000 * first, second).reason


@pytest.mark.parametrize(("seed", "plain"), [(140, True), (141, False)])
@pytest.mark.slow
def test_a_cast_part_is_registered_from_the_next_view_and_never_flipped(seed, plain):
    (target, here), *others = part_views(seed)[ANGLES : 2 * ANGLES]
    for turns in (1, 2, 4):
        source, there = others[turns - 1]
        found = register(source, target)
        right = close(found.transform, invert(here) @ there, 0.02, 5)
        assert right or (turns > 1 and not found.accepted)
        assert found.accepted or turns > 1 or not plain


def test_a_view_from_afar_is_known_as_an_object_in_any_pose(data):
    points = read_cloud(data / "pairs" / "dragon" / "11.laz")[:, :3].astype(float)
    assert all(Cloud.of(apply(any_pose(seed, 1), points)).of_object for seed in range(6))


@pytest.mark.parametrize("suffix", [".STL", ".ply"])
@pytest.mark.slow
def test_the_target_may_be_a_cad_mesh(command, tmp_path, suffix):
    (view, truth), (vertices, triangles) = part_views(140)[ANGLES], part_mesh(140)
    mesh = o3d.geometry.TriangleMesh(
        o3d.utility.Vector3dVector(vertices), o3d.utility.Vector3iVector(triangles)
    )
    o3d.io.write_triangle_mesh(str(cad := tmp_path / f"cad{suffix}"), mesh.compute_vertex_normals())
    np.save(tmp_path / "view.npy", view)
    done = command("register", tmp_path / "view.npy", cad, "--json")
    assert done.returncode == 0, done.stdout + done.stderr
    assert close(np.array(json.loads(done.stdout)["transform"]), truth, 0.005, 1)


@pytest.mark.parametrize("name", ["cad.stl", "cad.obj"])
def test_a_damaged_mesh_is_named(command, tmp_path, name):
    (tmp_path / name).write_bytes(b"solid nothing\n")
    assert_one_line(command("register", tmp_path / name, tmp_path / name), name, "cannot be read")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "dgr", "weights": "tunnel"}, "no tunnel weights"),
        ({"method": "fpfh", "weights": "general"}, "takes no weights"),
        ({"method": "dgr", "estimator": "lgr"}, "no estimator 'lgr'"),
    ],
)
def test_options_that_do_not_go_together_are_named(options, message):
    cloud = scene_scans("object", 140)[0][0]
    with pytest.raises(InputError, match=message):
        register(cloud, cloud, **options)
