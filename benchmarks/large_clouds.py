"""Time and peak memory of `tunnel-slam register`, from one scan to ten million points."""

import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import open3d as o3d
from common import FIRST_SEED, command, in_parallel, print_header, print_row

from tunnel_slam.formats.clouds import write_laz
from tunnel_slam.geometry import apply, from_vector, separation
from tunnel_slam.simulation.stations import scan_pairs, scattered_scans
from tunnel_slam.simulation.tunnel import coripe_like

MOVE = from_vector(np.array([0, 0, 1.0, 2.0, 1.0, 0.1]))


def write_ply(path, cloud):
    fields = {"positions": cloud[:, :3].copy(), "intensity": cloud[:, 3:].copy()}
    o3d.t.io.write_point_cloud(
        str(path), o3d.t.geometry.PointCloud({k: o3d.core.Tensor(v) for k, v in fields.items()})
    )


WRITERS = {
    "npy": np.save,
    "laz": write_laz,
    "ply": write_ply,
    "xyz": lambda path, cloud: np.savetxt(path, cloud, "%.3f"),
}


def write_clouds(folder):
    """Two surveys of 200 m, each merged from every other scan; and one pair of scans."""
    surveys = [[], []]
    for index, (cloud, pose) in enumerate(scattered_scans(coripe_like(FIRST_SEED), 236)):
        cloud[:, :3] = apply(MOVE @ pose if index % 2 else pose, cloud[:, :3])
        surveys[index % 2].append(cloud)
    for index, parts in enumerate(surveys):
        cloud = np.concatenate(parts)
        cloud = cloud[np.linspace(0, len(cloud) - 1, 10_000_000).astype(int)]
        for suffix, write in WRITERS.items():
            write(folder / f"survey{index}.{suffix}", cloud)
    pair = scan_pairs(coripe_like(FIRST_SEED), 4)[0]
    for name, values in zip(("scan0", "scan1", "truth"), pair, strict=True):
        np.save(folder / f"{name}.npy", values)
    return []


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        in_parallel(write_clouds, [folder])  # a child's peak memory starts at its parent's
        print_header("clouds", "method", "s", "peak (GB)", "error (m)", "accepted")
        jobs = [("scan", "npy", "auto"), *(("survey", suffix, "auto") for suffix in WRITERS)]
        for stem, suffix, method in [
            *jobs,
            ("survey", "npy", "cofinet"),
            ("survey", "npy", "fpfh"),
        ]:
            files, began = [folder / f"{stem}{k}.{suffix}" for k in (0, 1)], time.perf_counter()
            line = command("register", *files, "--method", method, "--json")
            with subprocess.Popen(line, stdout=subprocess.PIPE, text=True) as child:
                found = json.load(child.stdout)
                peak = os.wait4(child.pid, 0)[2].ru_maxrss / 1e6
            seconds = time.perf_counter() - began
            truth = np.load(folder / "truth.npy") if stem == "scan" else MOVE
            error = separation(np.array(found["transform"]), truth)[0]
            print_row(
                f"{stem}, {suffix}",
                method,
                f"{seconds:.1f}",
                f"{peak:.2f}",
                f"{error:.3f}",
                found["accepted"],
            )


if __name__ == "__main__":
    main()
