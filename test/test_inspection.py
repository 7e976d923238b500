import csv
import io
import json
import shutil
from dataclasses import replace

import numpy as np
import PIL.Image
import pytest
from helpers import assert_one_line
from playwright.sync_api import sync_playwright

from tunnel_slam import Image, Scan, Settings, Slam, TunnelSlamError, locate
from tunnel_slam.evaluation.report import render_report
from tunnel_slam.geometry import apply, invert, rigid, separation, yaw_rotation
from tunnel_slam.inspection.alignment import centre_line_of_saved, chainage_of, find_centre_line
from tunnel_slam.inspection.lining import unroll
from tunnel_slam.inspection.spots import spot_at
from tunnel_slam.keyframe_map import KeyframeMap, Submap
from tunnel_slam.run_folder import RunFolder, read_run
from tunnel_slam.simulation.drive import Drive
from tunnel_slam.simulation.lidar import Lidar
from tunnel_slam.simulation.motion import DriveSpec
from tunnel_slam.simulation.nuisances import Nuisances
from tunnel_slam.simulation.robot import Robot
from tunnel_slam.simulation.trial import play
from tunnel_slam.simulation.tunnel import Bulge, Mark, Tunnel, coripe_like
from tunnel_slam.simulation.visits import map_from_world, nearest_sighting
from tunnel_slam.vision.features import pixels_of

MARK, BULGE = Mark(10.0, 0.8), Bulge(8.0, 0.25)
TUNNEL = replace(coripe_like(130), length=14.0, marks=(MARK,))
SETTINGS = Settings.of({"chainage.start": "12+345.6"})
START = 12345.6
GRID = rigid(yaw_rotation(0.6), (712_345.678, 5_123_456.789, 432.1))
CAMERA_CLOCK_NS = -1_700_000_000 * 10**9


def rows_of(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def visit(tunnel, spec, out, settings, saved=None):
    late = Nuisances(camera_delay=0.03)
    drive = Drive(tunnel, spec, None, (640, 440), late, lidar_size=(64, 1024))
    readings = (
        replace(r, header_ns=r.stamp_ns + CAMERA_CLOCK_NS) if isinstance(r, Image) else r
        for _, r in drive.readings()
    )
    result = play(readings, [Slam(settings, drive.rig, saved=saved)])[0]
    RunFolder(out).write(result, settings)
    return drive, result, out


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    spec = DriveSpec(14.0, 3.0, moving_start=True, lane=-0.5)
    return visit(TUNNEL, spec, tmp_path_factory.mktemp("first"), SETTINGS)


@pytest.fixture(scope="module")
def second(first, tmp_path_factory):
    """The other way, in a map that a survey has placed."""
    spec = DriveSpec(13.0, 3.0, moving_start=True, visit=1, start=17.0, against=True, lane=0.5)
    tunnel, saved = replace(TUNNEL, bulges=(BULGE,)), replace(first[1].map, grid_from_map=GRID)
    return visit(tunnel, spec, tmp_path_factory.mktemp("second"), Settings(), saved)


def keyframes_at(spec, chainages, lefts, seed, companion=None):
    """A map from exact poses, by a LiDAR with its own biases."""
    rng, tunnel = np.random.default_rng(seed), Tunnel(spec, 0.0)
    lidar, robot = Lidar(rng, 64, 512), Robot(rng, companion)
    carried, submaps, poses = robot.carried(robot.base_from_lidar, lidar.beams), [], []
    for chainage, left in np.broadcast(chainages, lefts):
        base = rigid(yaw_rotation(tunnel.heading(chainage)), tunnel.place(chainage, left, 0.0))
        poses.append(base @ robot.base_from_lidar)
        sweep = lidar.sweep(tunnel.world, np.tile(poses[-1], (512, 1, 1)), rng, carried)
        submaps.append(Submap.of(0, sweep.cloud(), 4.0, 0.08))
    return tunnel, KeyframeMap(submaps, poses)


def with_line(keyframes, wanted=SETTINGS.chainage):
    route = np.array(keyframes.poses)[:, :3, 3]
    return replace(keyframes, centre_line=find_centre_line(keyframes, route, wanted))


@pytest.mark.parametrize(
    ("text", "metres"), [("12+345.6", START), ("K0+050", 50), ("-0+020", -20), ("1e+3", 1000)]
)
def test_the_start_may_be_written_as_surveyors_do(text, metres):
    assert Settings.of({"chainage.start": text}).chainage.start == metres
    with pytest.raises(TunnelSlamError, match="three digits"):
        Settings.of({"chainage.start": "12+34"})


@pytest.mark.parametrize("falling", [False, True])
def test_chainage_follows_the_centre_of_a_bend_out_and_back(falling):
    spec = replace(TUNNEL, width=9.0, curvature=1 / 60, length=40.0, lay_bys=(14.0,))
    out = np.arange(0.0, 41, 2.0)
    places, lefts = np.append(out, out[::-2]), np.repeat([-2.5, 2.5], [21, 11])
    tunnel, keyframes = keyframes_at(spec, places, lefts, 0)
    wanted = SETTINGS.chainage.model_copy(update={"falling": falling})
    line = with_line(keyframes, wanted).centre_line
    found = chainage_of(np.array(keyframes.poses)[:, :3, 3], line, wanted)
    assert found[0] == pytest.approx(START, abs=1e-6)
    assert np.abs(found - START - (-places if falling else places)).max() < 0.05
    abreast = chainage_of(tunnel.place(20.0, np.array([-4.0, 4.0]), 1.0), line, wanted)
    assert np.ptp(abreast) < 0.03


def test_outside_tunnels_chainage_follows_the_route(first, tmp_path):
    rng = np.random.default_rng(0)
    faces = rng.uniform(-1, 1, (30_000, 3))
    room = faces / np.abs(faces).max(1, keepdims=True) * [6, 5, 2]
    slam = Slam(Settings.of({"chainage.start": 100, "registrar.enabled": False}))
    for step in range(6):
        slam.add_scan(Scan(step * 10**8, room - [0.1 * step, 0, 0]))
    result = slam.finish()
    assert result.chainage - 100 == pytest.approx(result.trajectory.positions[:, 0], abs=0.005)
    shutil.copytree(first[2], tmp_path / "run")
    RunFolder(tmp_path / "run", overwrite=True).write(result, slam.settings)
    assert not (tmp_path / "run" / "inspection").exists()
    with pytest.raises(TunnelSlamError, match="no calibrated, mounted camera"):
        locate(tmp_path / "run", 1, 1, image=0)


def test_a_map_that_was_saved_without_a_line_gets_the_same_one(first):
    _, result, _ = first
    line = centre_line_of_saved(replace(result.map, centre_line=None), SETTINGS.chainage)
    found = chainage_of(result.trajectory.positions, line, SETTINGS.chainage)
    assert found == pytest.approx(result.chainage, abs=0.001)


def test_every_image_has_a_pose_and_the_maps_chainage(first, second):
    drive, result, out = second
    rows, world = rows_of(out / "inspection/images.csv"), map_from_world(*first[:2])
    assert len(rows) == len(drive.camera_poses)
    assert all(row["stamp"].startswith("5000000") for row in rows)
    assert np.mean([row["x"] != "" for row in rows]) > 0.9
    for row, pose, true in zip(rows, result.images.poses, drive.camera_poses, strict=True):
        if row["x"]:
            assert separation(pose, world @ true)[1] < 0.01
            position = [float(row[name]) for name in "xyz"]
            assert np.linalg.norm(position - (GRID @ world @ true)[:3, 3]) < 0.05
    chainage = [float(row["chainage"]) for row in rows_of(out / "poses.csv") if row["x"]]
    assert (np.diff(chainage) < 0).all()
    along = drive.truth(result.trajectory.stamps_ns).positions[:, 0]
    start = first[0].truth(first[1].trajectory.stamps_ns[:1]).positions[0, 0]
    assert chainage == pytest.approx(START + along - start, abs=0.05)


def test_a_mark_is_located_on_both_visits(first, second):
    true, spots = apply(map_from_world(*first[:2]), first[0].tunnel.on_lining(MARK)), []
    for (drive, result, out), expected in ((first, true), (second, apply(GRID, true))):
        seen = nearest_sighting(drive, MARK)
        spots.append(spot := locate(out, *seen.pixel, stamp_ns=result.images.stamps_ns[seen.image]))
        assert spot.image == seen.image
        assert np.linalg.norm(spot.position - expected) < min(0.05, 3 * spot.sigma)
        assert spot.sigma < 0.15
        assert 8.5 < spot.clock < 10  # the left wall, whichever way the robot faces
    assert spots[0].chainage == pytest.approx(spots[1].chainage, abs=0.05)
    assert spots[0].chainage == pytest.approx(START + MARK.chainage, abs=0.5)


def test_a_ray_passes_a_companion_and_ends_on_what_stays(first):
    drive, result, _ = first
    tunnel, keyframes = keyframes_at(TUNNEL, np.arange(16.0), 0.0, 1, "vehicle")
    images = replace(result.images, poses=drive.camera_poses)
    camera, passed = images.poses[5], 0
    for point in tunnel.place(np.arange(7.0, 13), 1.5, 0.0):
        pixel = pixels_of(images.camera, apply(invert(camera), point[None]))[0]
        spot = spot_at(images, keyframes, 5, pixel)
        assert np.linalg.norm(spot.position - point) < 0.05
        passed += any("moved" in warning for warning in spot.warnings)
    assert passed


def test_the_command_prints_a_spot_or_one_line(second, command):
    drive, _, out = second
    seen = nearest_sighting(drive, MARK)
    stamp = rows_of(out / "inspection/images.csv")[seen.image]["stamp"]
    printed = json.loads(command("locate", out, *seen.pixel, "--stamp", stamp, "--json").stdout)
    assert printed["position"] == locate(out, *seen.pixel, image=seen.image).position.tolist()
    assert_one_line(command("locate", out, 1, 1, "--stamp", "noon"), "not a number")


def test_a_pixel_that_cannot_be_located_says_why(first, tmp_path):
    drive, _, out = first
    far = apply(invert(drive.camera_poses[-3]), drive.tunnel.place(np.array([70.0]), 0.0, 3.0))
    for pixel, which, cause in (
        ((640, 5), {"image": 5}, "not in a 640 x 440 image"),
        ((np.nan, 5), {"image": 5}, "not in a 640 x 440 image"),
        ((5, 5), {"image": 999}, "no image 999"),
        ((5, 5), {"stamp_ns": 1}, "the nearest is image 0"),
        ((5, 5), {}, "either by its stamp"),
        (
            pixels_of(drive.camera.model, far)[0],
            {"image": len(drive.camera_poses) - 3},
            "no mapped",
        ),
    ):
        with pytest.raises(TunnelSlamError, match=cause):
            locate(out, *pixel, **which)
    shutil.copytree(out, tmp_path / "run")
    (tmp_path / "run/inspection/camera.json").write_text("{}")
    with pytest.raises(TunnelSlamError, match="not as `run` wrote it"):
        locate(tmp_path / "run", 5, 5, image=5)


def test_a_bulge_shows_and_the_rest_of_the_wall_does_not(first, second):
    folder = second[2] / "inspection"
    (change,) = rows_of(folder / "changes.csv")
    assert float(change["chainage"]) == pytest.approx(START + BULGE.chainage, abs=0.5)
    assert 1.5 < float(change["clock"]) < 3
    assert float(change["depth"]) == pytest.approx(BULGE.height, abs=0.01)
    axes, values = (
        json.loads((folder / "lining.json").read_text()),
        PIL.Image.open(folder / "change.tif"),
    )
    chainage = axes["left_chainage"] + axes["metres_a_column"] * np.arange(values.width)
    elsewhere = np.asarray(values)[:, np.abs(chainage - float(change["chainage"])) > 1]
    assert np.isfinite(elsewhere).mean() > 0.6
    assert np.nanmax(np.abs(elsewhere)) < BULGE.height / 2
    assert not list((first[2] / "inspection").glob("change*"))


@pytest.mark.parametrize(
    ("changes", "companion"),
    [({"section": "rock", "relief": 0.1}, "person"), ({"section": "box"}, "vehicle")],
)
def test_an_unchanged_wall_shows_no_change(changes, companion):
    spec = replace(TUNNEL, width=6.0, height=4.5, curvature=1 / 90, **changes)
    saved = with_line(keyframes_at(spec, np.arange(15.0), -1.0, 2, companion)[1])
    again = keyframes_at(spec, np.arange(0.5, 15), 1.0, 3, companion)[1]
    misplaced = [rigid(None, (0.02, 0.01, -0.01)) @ pose for pose in again.poses]
    lining = unroll(replace(again, poses=misplaced, centre_line=saved.centre_line), saved)
    assert lining.changes == []
    assert np.isfinite(lining.layers["change"]).mean() > 0.6


def test_a_run_that_was_never_localised_still_has_its_files(first, tmp_path):
    drive = Drive(coripe_like(131), DriveSpec(1.0, 3.0, True), None, (64, 44), lidar_size=(32, 512))
    slam = Slam(Settings.of({"registrar.enabled": False}), drive.rig, saved=first[1].map)
    result = play((reading for _, reading in drive.readings()), [slam])[0]
    assert RunFolder(tmp_path).write(result, slam.settings).facts()["localised"].startswith("0 ")
    assert {row["x"] for row in rows_of(tmp_path / "inspection/images.csv")} == {""}
    assert "never localised" in render_report(read_run(tmp_path), None)
    with pytest.raises(TunnelSlamError, match="has no pose"):
        locate(tmp_path, 5, 5, image=0)


def test_the_report_renders_in_a_browser_without_a_network(second, tmp_path):
    report = tmp_path / "report.html"
    report.write_text(render_report(read_run(second[2]), None), encoding="utf-8")
    problems, shots = [], {}
    flags = ["--enable-unsafe-swiftshader", "--host-resolver-rules=MAP * ~NOTFOUND"]
    chromium = shutil.which("chromium")
    assert chromium, "install chromium, as `make test` does"
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium, args=flags).new_page(
            offline=True
        )
        page.on("console", lambda said: said.type == "error" and problems.append(said.text))
        page.on("pageerror", problems.append)
        page.on("request", lambda r: r.url.startswith("http") and problems.append(r.url))
        page.goto(report.as_uri())
        page.wait_for_selector("canvas")
        text = page.inner_text("body")
        whole = PIL.Image.open(io.BytesIO(page.screenshot(full_page=True))).convert("RGB")
        for section in page.locator("section").all():
            x, y, width, height = section.bounding_box().values()
            inner = whole.crop((x + 110, y + 60, x + width - 140, y + height - 60))
            shots[section.locator("h2").inner_text()] = np.asarray(inner).astype(int)
    assert not problems
    assert len(shots) == 7
    for title, pixels in shots.items():
        assert (pixels.min(2) < 200).sum() > 300, title
    grey = np.ptp(shots["Reflectivity"], axis=2) == 0
    assert grey.mean() > 0.5
    assert shots["Reflectivity"][grey].std() > 10
    assert (shots["Change since the map"] @ [1, 0, -1] > 80).sum() > 30  # the bulge, in red
    assert (shots["The map in 3-D"].max(2) < 160).sum() > 5000
    assert "mm inward" in text
    assert "5,123,4" in text
