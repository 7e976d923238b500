"""The files of a run."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from tunnel_slam.errors import OutputError
from tunnel_slam.evaluation.report import SHOWN_POINTS, Run, render_report
from tunnel_slam.formats.atomic import SCRATCH, move_in, scratch_in, write_text, writing
from tunnel_slam.formats.clouds import read_cloud, write_laz
from tunnel_slam.formats.image_poses import write_images
from tunnel_slam.formats.maps import write_map
from tunnel_slam.formats.tables import INSPECTION, as_written, rows_of, table_text
from tunnel_slam.formats.text import read_text
from tunnel_slam.formats.trajectories import seconds_text, tum_cells, tum_line, write_trajectory
from tunnel_slam.geometry import Array, apply
from tunnel_slam.inspection.lining import unroll
from tunnel_slam.inspection.lining_files import read_lining, write_lining
from tunnel_slam.keyframe_map import MERGE_POINTS
from tunnel_slam.pointops import evenly
from tunnel_slam.results import CUES, Estimate, Result
from tunnel_slam.settings import Settings
from tunnel_slam.threads import ahead

JOURNAL = "odometry.partial.tum"
FILES = (
    *("trajectory.tum", "odometry.tum", "poses.csv", "config.yaml"),
    *("map", "map.laz", INSPECTION, "report.html", "summary.json"),
)
NUMBER_COLUMNS = (
    *("time", "x", "y", "z", "qx", "qy", "qz", "qw", "chainage", "sigma_along", "degenerate"),
    *("geometry", "reflectivity", "camera", "registrar"),
)
POSE_COLUMNS = (*NUMBER_COLUMNS, "camera_gap", "tracking", "wheels", "localised")


def _poses_table(result: Result) -> str:
    rows = []
    places = zip(result.in_grid.poses, result.chainage, strict=True)
    for estimate, linked, known in zip(
        result.estimates, result.linked, result.localised, strict=True
    ):
        place = [seconds_text(estimate.stamp_ns), *[""] * 8]
        if known:
            pose, chainage = next(places)
            place = [*tum_cells(estimate.stamp_ns, pose), f"{chainage:.4f}"]
        gap = "" if estimate.camera_gap is None else f"{estimate.camera_gap:.4f}"
        *shares, wheels = (f"{estimate.held_by.get(cue, 0.0):.3f}" for cue in CUES)
        rows.append(
            [
                *(*place, f"{estimate.sigma_along:.5f}", int(estimate.degenerate)),
                *(*shares, int(linked), gap, estimate.tracking, wheels, int(known)),
            ]
        )
    return table_text(POSE_COLUMNS, rows)


def _columns(table: str) -> dict[str, Any]:
    rows = rows_of(table)
    columns = {
        name: np.array([row[name] or "nan" for row in rows], float) for name in NUMBER_COLUMNS
    }
    return columns | {"wheels": np.array([row.get("wheels", 0) for row in rows], float)}


def _write_cloud(path: Path, result: Result, voxel: float) -> Array:
    """Returns as much of it as the report needs, in the file's frame."""
    grid, shown = result.map.grid_from_map, list[Array]()
    share = SHOWN_POINTS // (1 + sum(len(s.points) for s in result.map.submaps) // MERGE_POINTS)

    def placed(block: Array) -> Array:
        block = block.astype(float)
        block[:, :3] = block[:, :3] if grid is None else apply(grid, block[:, :3])
        shown.append(evenly(block, share).copy())
        return block

    blocks = map(placed, ahead(result.map.merged_blocks(voxel), 1))
    try:
        write_laz(path, next(blocks), blocks)
    except RuntimeError as error:  # the compressor's word for a full disk
        raise OSError(error) from error
    return np.concatenate(shown)


def _write_files(path: Path, result: Result, settings: Settings) -> Run:
    with ThreadPoolExecutor(1, "writer") as beside:
        cloud = beside.submit(_write_cloud, path / "map.laz", result, settings.map.voxel)
        write_map(path / "map", result.map)
        write_trajectory(path / "trajectory.tum", result.in_grid, bool(result.summary["control"]))
        write_trajectory(path / "odometry.tum", result.odometry)
        write_text(path / "poses.csv", table := _poses_table(result))
        write_text(path / "config.yaml", settings.to_yaml())
        if lining := unroll(result.map, result.saved):
            write_lining(path, lining)
        if result.images:
            write_images(path, result.images, result.map.grid_from_map)
        run = Run(result.summary, _columns(table), cloud.result(), lining)
    write_text(path / "report.html", render_report(run, None))
    write_text(path / "summary.json", json.dumps(result.summary, indent=2) + "\n")
    return run


class RunFolder:
    """Poses go to a journal as they come, so that even a killed run leaves them."""

    def __init__(self, path: Path, overwrite: bool = False) -> None:
        if path.exists() and not path.is_dir():
            raise OutputError(f"{path} is a file, not a folder")
        if not overwrite and (taken := [n for n in (*FILES, JOURNAL) if (path / n).exists()]):
            raise OutputError(
                f"{path} already holds {taken[0]}; choose another folder or `run --overwrite`"
            )
        self.path = path
        self._journalling = False

    def restart_journal(self) -> None:
        self._journalling = False

    def journal(self, estimate: Estimate) -> None:
        """Whole lines only: half of one would read as a pose with too few digits."""
        line = tum_line(estimate.stamp_ns, estimate.odom_pose).encode()
        with writing(self.path / JOURNAL):
            self.path.mkdir(parents=True, exist_ok=True)
            with (self.path / JOURNAL).open("ab" if self._journalling else "wb", 0) as journal:
                self._journalling, end = True, journal.tell()
                if journal.write(line) < len(line):
                    journal.truncate(end)
                    raise OSError("the disk is full")

    def write(self, result: Result, settings: Settings) -> Run:
        """All files or none. summary.json comes last: with it, the folder is whole."""
        with writing(self.path):
            for stale in self.path.glob(f"{SCRATCH}*"):  # of a run that was killed
                shutil.rmtree(stale)
            with scratch_in(self.path) as scratch:
                run = _write_files(scratch, result, settings)
                (self.path / "summary.json").unlink(missing_ok=True)
                for name in FILES:
                    if (scratch / name).exists():
                        move_in(scratch / name, self.path / name)
                    elif (self.path / name).exists():  # of the run that this one replaces
                        (self.path / name).rename(scratch / name)
            (self.path / JOURNAL).unlink(missing_ok=True)
        return run


def read_run(path: Path) -> Run | None:
    """None if the folder holds no whole run."""
    if not all((path / name).exists() for name in ("summary.json", "poses.csv", "map.laz")):
        return None
    with as_written(f"summary.json or poses.csv in {path}"):
        summary, columns = (
            json.loads(read_text(path / "summary.json")),
            _columns(read_text(path / "poses.csv")),
        )
    return Run(summary, columns, read_cloud(path / "map.laz"), read_lining(path))
