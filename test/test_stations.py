"""Reading tables, Leica's formats and a bag's prism topic."""

from datetime import datetime, timezone

import numpy as np
import open3d as o3d
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tunnel_slam.errors import InputError
from tunnel_slam.formats import clouds
from tunnel_slam.formats.stations import read_prism_track
from tunnel_slam.formats.trajectories import read_trajectory, write_trajectory
from tunnel_slam.geometry import from_vector
from tunnel_slam.sensors import Trajectory

NOON_NS = int(datetime(2026, 5, 23, 12, tzinfo=timezone.utc).timestamp()) * 10**9
GSI = (
    "110001+0000STN1 84..10+00100000 85..10+00200000 86..10+00010000 88..10+00001500 \r"
    "110002+000000P1 21.322+10000000 22.322+10000000 31..00+00020000 87..10+00000500 \r"
    "110003+000000P2 21.322+10000000 22.322+10000000 31..00+00000000 \r"
    "*110004+00000000000000P3 21.024+0000000018000000 22.024+0000000006000000 "
    "31...6+0000000000100000 \r"
    "110005+000000P4 81..01+00010000 82..00-00002000 83..08+00300000 \r"
)


def read(folder, text):
    (folder / "truth").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_prism_track(folder / "truth")


def damaged(content, seed):
    rng, content = np.random.default_rng(seed), bytearray(content)
    for _ in range(rng.integers(1, 5)):
        at = rng.integers(min(len(content), 400))
        junk = [bytes([rng.integers(128)]), b"", b"9" * 12, b"\n", b"e999"][rng.integers(5)]
        content[at : at + 1] = junk
    return bytes(content[: rng.integers(2 * len(content))])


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
        "Station;1000,0;2000,0;99,0\rPkt;Hochwert;Rechtswert;Höhe;Zeit\r1;2;1,25;3;10,5\r2;5;4;6;11",
        "Temps|X (Nord)|Y (Est)|Z\n10.5|2|1.25|3\n11|5|4|6\nTotal|7|5.25|9\n",
        "Point ID  Time [ms]  E [mm]  N [mm]  H [mm]\n7  10500  1,250.0  2000  3000\n"
        "8  11000  4,000.0  5000  6000\n",
        "x;y;z;t\n#DIV/0!;#DIV/0!;3;10,7\n1,25;2;3;10,5\n4;5;6;11\n",
        "time x y z\n10.5 1.25 2 3\n10.7 lost lock\n11 4 5 6 end\n11.5 7",
        "%time,field.header.stamp,field.point.x,field.point.y,field.point.z\n"
        "1750000000000000000,10500000000,1.25,2,3\n1750000000500000000,11000000000,4,5,6\n",
        "t\t\tN\tE\tH\n10.5\t2\t1.25\t3\n11\t5\t4\t6\n",
        "sec,nanosec,x,y,z\n10,500000000,1.25,2,3\n11,0,4,5,6\n",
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


SPELLINGS = [
    lambda value: f"{value:.3f}",
    lambda value: f"{value:.3f}".replace(".", ","),
    lambda value: f"{value:,.3f}",
    lambda value: f"{value:,.3f}".translate(str.maketrans(",.", ".,")),
    lambda value: f"{value:,.3f}".replace(",", "'"),
    lambda value: f"{value:.11E}",
]
HEADERS = [
    ("Time [s]", "EASTING", "northing", "Elev. (m)", "Point ID"),
    ("Zeit", "Y Rechtswert", "X Hochwert", "Höhe", "Nr."),
    ("tempo", "Est", "Nord", "Quota", "N"),
    ("Tiempo", "Este", "Norte", "Cota", "Punto"),
]


@given(
    st.sampled_from(SPELLINGS),
    st.sampled_from(HEADERS),
    st.sampled_from([",", ";", "\t", "|", "   "]),
    st.permutations(range(5)),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from(["", "Job 12 of 2026\n\n"]),
)
def test_a_survey_reads_alike_in_any_spelling(
    tmp_path_factory, spell, names, gap, order, end, title
):
    values = np.random.default_rng(0).uniform(0, 9, (6, 4)).cumsum(0).round(3)
    values += [100, 985, 4.6e6, -20]
    rows = [names, *([*map(spell, row), str(index)] for index, row in enumerate(values))]
    lines = (gap.join(f'"{row[i]}"' if gap in row[i] else row[i] for i in order) for row in rows)
    track = read(tmp_path_factory.mktemp("table"), title + end.join(lines))
    assert np.allclose(track.stamps_ns / 1e9, values[:, 0], atol=1e-6, rtol=0)
    assert np.allclose(track.positions, values[:, 1:], atol=1e-6, rtol=0)


@pytest.mark.parametrize(
    ("header", "form"),
    [
        ("", "2026-05-23T12:00:0{}.5Z,1,2,3"),
        ("time,x,y,z", "2026-05-23 14:00:0{}.500+02:00,1,2,3"),
        ("Datum;Uhrzeit;E;N;H", "23.05.2026;14:00:0{},5 MESZ;1;2;3"),
        ("date time x y z", "5/23/26 12:00:0{}.5 PM 1 2 3"),
        ("", "P1\t23-May-2026\t12:00:0{}.5\t1\t2\t3"),
    ],
)
def test_dates_give_exact_stamps(tmp_path, header, form):
    track = read(tmp_path, "\n".join([header, *map(form.format, range(3))]))
    assert (track.stamps_ns - NOON_NS).tolist() == [500_000_000, 1_500_000_000, 2_500_000_000]


def test_serial_days_and_midnight(tmp_path):
    serial = read(tmp_path, "".join(f"{46165.5 + k / 86400:.11f} 1 2 {k}\n" for k in range(5)))
    assert np.abs(serial.stamps_ns - NOON_NS - np.arange(5) * 10**9).max() < 1000
    night = read(tmp_path, "23:59:59.5 1 2 3\n00:00:00.5 1 2 4\n")
    assert np.diff(night.stamps_ns).tolist() == [10**9]


@pytest.mark.parametrize("lost", ["0 0 0", "nan nan nan", "- - -", "109.0 5 6"])
def test_rows_without_lock_are_left_out(tmp_path, lost):
    rows = [f"{k / 5} " + (lost if 9 < k < 20 else f"{100 + k:.1f} 5 6") for k in range(40)]
    track = read(tmp_path, "\n".join(rows))
    assert track.positions[:, 0].tolist() == [*range(100, 110), *range(120, 140)]
    assert "10 " in track.warnings[0]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("time,E,N\n1.5,2,3\n2.5,3,4\n", "no column of heights"),
        ("1.5 2 3 4\n2.5 about 4 5\n3.5 2 3 4\n", "line 2: 'about' is not a number"),
        ("t,x,y,z\n31.02.2026 10:00:00,1,2,3\n", "line 2: .* is not a time"),
        ("t,x,y,z\n1,5,2,25,3,75,4,50\n", "commas in and between numbers"),
        ("t,E,N,H,E\n1.5,2,3,4,5\n", "name the same coordinate"),
        (GSI.replace("+00020000", "+0002x000"), "line 2: a GSI word is damaged"),
    ],
)
def test_a_refusal_names_its_cause(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, text)


def test_gsi_follows_set_ups_heights_units_and_time_words(tmp_path):
    track = read(tmp_path, GSI)
    assert not track.timed
    assert np.allclose(track.positions, [[120, 200, 11], [100, 200 - 75**0.5, 16], [3.048, -2, 3]])
    timed = read(
        tmp_path,
        GSI.replace("+00300000", "+00300000 18....+02601250 19....+05231200").split("\r")[4],
    )
    assert timed.stamps_ns.tolist() == [NOON_NS + 1_250_000_000]


@pytest.mark.parametrize(
    ("name", "count", "timed", "first"),
    [
        ("leica/RILIEVO.gsi", 21, False, [4.500, -2.517, -0.307]),
        ("leica/leica_gsi16_gurob.gsi", 343, False, [8.076, 11.217, -0.289]),
        ("leica/leica_gsi8_ertola.gsi", 694, False, [515.836, 525.871, 3.079]),
        ("leica/leica_tcr_1205", 716, False, [450403.994, 205882.988, 58.689]),
        ("leica/TRACKING.txt", 211, True, [-3.409, -1.180, 0.198]),
        ("ntu-viral/tnp_01.csv", 9284, True, [0, 0, 0]),
    ],
)
def test_real_files_are_read(data, name, count, timed, first):
    track = read_prism_track(data / "total-station" / name)
    assert (len(track.positions), track.timed, track.quaternions) == (count, timed, None)
    assert np.allclose(track.positions[0], first, atol=0.001, rtol=0)


@pytest.mark.parametrize(
    "sample",
    [
        GSI,
        "Nr;Datum;Zeit;E;N;H\n"
        + "1;3/5/2026;10:00:01,5;1.000,5;2,5;3\n2;3/5/2026;10:00:02;4;5;6\n",
        "".join(f"{k} {278.7 + k} 96.51 3.613 {4737.048 + k}\n" for k in range(4)),
        "# t x y z qx qy qz qw\n1750000000.5 1 2 3 0 0 0 1\n1750000001.5 2 2 3 0 0 1 0\n",
    ],
)
@pytest.mark.filterwarnings("error")
def test_damaged_truth_is_read_or_refused_in_one_line(tmp_path, sample):
    for seed in range(150):
        try:
            outcome = read(tmp_path, damaged(sample.encode(), seed)).positions
        except InputError as error:
            outcome = str(error)
        assert "\n" not in outcome if isinstance(outcome, str) else np.isfinite(outcome).all()


@pytest.mark.parametrize("suffix", [".ply", ".pcd", ".las", ".npy"])
def test_a_cloud_that_declares_too_much_is_refused_quietly(tmp_path, capfd, suffix):
    cloud, path = np.ones((77, 4), np.float32), tmp_path / f"cloud{suffix}"
    writers = {".las": clouds.write_laz, ".npy": np.save}
    tensors = o3d.t.geometry.PointCloud(cloud[:, :3])
    writers.get(suffix, lambda p, _: o3d.t.io.write_point_cloud(str(p), tensors))(path, cloud)
    whole = path.read_bytes()
    absurd = whole.replace(b"77", b"400000000").replace(b"M\0\0\0", b"\xff\xff\xff\x7f")
    for content in (absurd, whole[:-200]):
        path.write_bytes(content)
        with pytest.raises(InputError, match="cannot be read"):
            clouds.read_cloud(path)
    assert capfd.readouterr() == ("", "")
