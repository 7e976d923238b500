from itertools import takewhile

import numpy as np
import pytest
from helpers import worst_error
from hypothesis import given, settings
from ouster_packets import PIXELS, Sensor, bag_rows, write_capture
from recordings import DAMAGE, damaged, write_file, write_mcap

from tunnel_slam import ImuSample, Scan, Settings, run_recording
from tunnel_slam.errors import InputError
from tunnel_slam.formats.bags import Bag
from tunnel_slam.formats.messages import decode_cloud, decode_imu, stamp_of
from tunnel_slam.formats.trajectories import read_trajectory
from tunnel_slam.geometry import invert
from tunnel_slam.sensors import Trajectory
from tunnel_slam.simulation.drive import Drive
from tunnel_slam.simulation.lidar import Lidar
from tunnel_slam.simulation.motion import DriveSpec
from tunnel_slam.simulation.tunnel import coripe_like

RNG = np.random.default_rng(0)
LIDAR = Lidar(RNG, beams=16, columns=256)
SCANS = [
    Scan(10**10 + k * 10**8, *vars(LIDAR.measure(*RNG.uniform(0.2, 9, (3, 16, 256)), RNG)).values())
    for k in range(4)
]
SAMPLES = [ImuSample(10**10 + k * 10**7, *RNG.normal(size=(2, 3))) for k in range(40)]
SENSOR = Sensor(LIDAR)
PACKETS = SENSOR.packets(SCANS + SAMPLES)


def capture(folder, packets=PACKETS, sensor=SENSOR, name="drive.pcap", **options):
    (folder / "drive.json").write_text(sensor.metadata(nested=sensor.new_imu))
    return write_capture(folder / name, packets, **options)


def read(path):
    """Scans, IMU samples and losses."""
    with Bag.open(path) as bag:
        topics = bag.topics("PointCloud2", "Imu")
        records = list(bag.messages(topics))
        assert list(bag.stamps(topics)) == [(*r[:2], stamp_of(r.message)) for r in records]
        assert [r.arrival_ns for r in records] == sorted(r.arrival_ns for r in records)
        scans = [decode_cloud(r.message) for r in records if r.topic.endswith("/points")]
        return scans, [decode_imu(r.message) for r in records if "imu" in r.topic], bag.losses


def assert_whole(path, tolerance=0.001):
    scans, samples, losses = read(path)
    assert losses == []
    for scan, true in zip(scans, SCANS, strict=True):
        assert scan.stamp_ns == true.stamp_ns
        np.testing.assert_allclose(scan.points, true.points, atol=tolerance)
        np.testing.assert_allclose(scan.times, true.times, atol=1e-7)
        assert np.array_equal(scan.reflectivity, true.reflectivity)
    for sample, true in zip(samples, SAMPLES, strict=True):
        assert sample.stamp_ns == true.stamp_ns
        np.testing.assert_allclose(sample.acceleration, true.acceleration, atol=1e-6)
        np.testing.assert_allclose(sample.angular_velocity, true.angular_velocity, atol=1e-6)


@pytest.mark.parametrize("profile", PIXELS)
def test_every_profile_gives_the_points_that_were_sent(tmp_path, profile):
    sensor = Sensor(LIDAR, profile, new_imu="DUAL" in profile)
    path = capture(tmp_path, sensor.packets(SCANS + SAMPLES), sensor)
    assert_whole(path, PIXELS[profile][1] / 1000)


@pytest.mark.parametrize(
    ("name", "link", "ipv6"),
    [
        ("drive.pcapng", "ethernet", False),
        ("drive.PCAP", "vlan", True),
        ("drive_2.pcap", "cooked", False),
    ],
)
def test_captures_of_every_kind_are_read_among_other_traffic(tmp_path, name, link, ipv6):
    other = Sensor(LIDAR, serial=7)
    (tmp_path / "drive_2 old.json").write_text(Sensor(LIDAR, serial=8).metadata())
    (tmp_path / "a list.json").write_text("[1]")
    foreign = other.packets(SCANS[:2]) + [(ns, 53, bytes(48)) for ns, *_ in PACKETS]
    assert_whole(capture(tmp_path, sorted(PACKETS + foreign), name=name, link=link, ipv6=ipv6))


@pytest.mark.parametrize("form", ["zstd.mcap", ".bag", "message.db3"])
def test_a_packet_bag_looks_as_if_the_driver_had_run(tmp_path, form):
    path = write_file(tmp_path, bag_rows(PACKETS, SENSOR.metadata()), form)
    assert_whole(path)
    with Bag.open(path) as bag:
        assert (bag.count("/front/points"), bag.count("/front/imu")) == (4, 40)
        assert bag.first("/front/points").header.frame_id == "os_lidar"
        lidar_from_imu = bag.static_tree().lookup("os_lidar", "os_imu")
        np.testing.assert_allclose(lidar_from_imu[:3, 3], [-0.006253, 0.011775, -0.028535])


def test_metadata_must_fit_and_may_lie_beside_the_bag(tmp_path):
    bag, pcap = write_mcap(tmp_path / "drive.mcap", bag_rows(PACKETS)), capture(tmp_path)
    assert_whole(bag)
    for text, words in [
        (Sensor(LIDAR, serial=7).metadata(), "another sensor, number 7"),
        (Sensor(LIDAR, "LEGACY").metadata(), "describes packets of 3392 bytes"),
        (Sensor(LIDAR, "RNG99").metadata(), "'RNG99' is not supported"),
        (SENSOR.metadata().replace("256x10", "9999999x10"), "columns_per_frame"),
        ("{", "not a JSON object"),
    ]:
        (tmp_path / "drive.json").write_text(text)
        with pytest.raises(InputError, match=words):
            read(pcap)
        assert words in read(bag)[2][0]
    with pytest.raises(InputError, match="raw packets need the sensor's metadata"):
        run_recording(bag, tmp_path / "out")


def test_recorded_clouds_take_precedence(tmp_path):
    with Bag.open(capture(tmp_path)) as bag:
        cloud = bag.first("/ouster/points")
    rows = [*bag_rows(PACKETS, SENSOR.metadata()), ("/cloud", 10**11, cloud)]
    with Bag.open(write_mcap(tmp_path / "both.mcap", rows)) as bag:
        assert bag.topics("PointCloud2") == ["/cloud"]


def test_lost_late_and_repeated_packets(tmp_path):
    times, _, contents = zip(*SENSOR.packets(SCANS), strict=True)
    order = [*range(5, 15), 16, 17, 15, 17, *range(18, 32), *range(34, 50)]
    packets = [(ns, 7502, contents[k]) for ns, k in zip(times, order, strict=False)]
    scans, _, losses = read(capture(tmp_path, packets))
    assert [scan.stamp_ns for scan in scans] == [scan.stamp_ns for scan in SCANS[:3]]
    for scan, true, first in zip(scans, SCANS, (5, 0, 2), strict=False):
        sent = true.times > (first * 16 - 0.5) * 0.1 / 256
        np.testing.assert_allclose(
            scan.points, np.where(sent[..., None], true.points, np.nan), atol=1e-3
        )
    assert losses == ["2 LiDAR packets of /ouster/points are missing"]


@pytest.mark.parametrize("name", ["drive.pcap", "drive.pcapng"])
def test_a_capture_is_read_past_a_hole_and_up_to_a_cut(tmp_path, name):
    path = capture(tmp_path, name=name)
    path.write_bytes(damaged(path.read_bytes(), [(3000, bytes(9000)), (9100, None)]))
    scans, _, losses = read(path)
    assert len(scans) == 4
    for words, line in zip(
        ["damaged at byte", "cut off after 0.4 s", "missing"], losses, strict=True
    ):
        assert words in line


@pytest.mark.parametrize("name", ["drive.pcap", "drive.pcapng", "drive.mcap", "drive.json"])
def test_any_damage_gives_readings_or_one_line(tmp_path, name):
    path = capture(tmp_path, name=name if "pcap" in name else "drive.pcap")
    if name == "drive.mcap":
        path = write_mcap(tmp_path / name, bag_rows(PACKETS, SENSOR.metadata()))
    content = (tmp_path / name).read_bytes()

    @settings(max_examples=25)
    @given(DAMAGE)
    def check(damage):
        (tmp_path / name).write_bytes(damaged(content, damage))
        try:
            with Bag.open(path) as bag:
                clouds = [cloud for *_, cloud in bag.messages(bag.topics("PointCloud2"))]
                assert all(decode_cloud(cloud).points.shape == (16, 256, 3) for cloud in clouds)
                lines = bag.losses
        except InputError as error:
            lines = [str(error)]
        assert all("\n" not in line for line in lines)

    check()


def test_a_drive_is_tracked_from_its_packets(tmp_path):
    drive = Drive(coripe_like(101), DriveSpec(6.0, 2.0, moving_start=True), image_size=None)
    sensor = Sensor(drive.lidar, "RNG15_RFL8_NIR8")
    packets = sensor.packets(r for _, r in takewhile(lambda item: item[0] < 2.05, drive.readings()))
    bag = write_mcap(tmp_path / "drive.mcap", bag_rows(packets, sensor.metadata()))
    for path in bag, capture(tmp_path, packets, sensor):
        out = tmp_path / path.suffix[1:]
        run = run_recording(path, out, Settings.of({"registrar.enabled": False}))
        assert (run.summary["scans"], len(run.summary["warnings"])) == (20, 1)  # of no base_link
        lidar = read_trajectory(out / "trajectory.tum")
        base = Trajectory(lidar.stamps_ns, lidar.poses @ invert(drive.robot.base_from_lidar))
        assert worst_error(base, drive) < 0.05


def test_the_public_samples_are_read_or_refused_for_a_true_reason(data):
    # The returns of the first scan and their mean in os_sensor, by ouster-sdk 1.0.1.
    expected = {
        "512x": (28751, [0.0124, -0.3672, 0.0408]),
        "OS-0": (97299, [-0.464, 0.8258, 1.2645]),
        "OS-1": (107647, [0.1415, 1.9064, 0.6001]),
    }
    for path in sorted((data / "ouster").iterdir()):
        if path.suffix in (".osf", ".json"):
            with pytest.raises(InputError, match=r"ouster-cli|is not a recording"):
                read(path)
            continue
        scans, samples, losses = read(path)
        with Bag.open(path) as bag:
            pose = bag.static_tree().lookup("os_sensor", "os_lidar")
        points = scans[0].points[np.isfinite(scans[0].points[..., 0])].astype(float)
        count, mean = expected.pop(path.name[:4])
        assert (len(points), losses) == (count, [])
        np.testing.assert_allclose(pose[:3] @ [*points.mean(0), 1], mean, atol=1e-4)
        assert np.linalg.norm(samples[0].acceleration) == pytest.approx(9.8, abs=2)
    assert not expected
