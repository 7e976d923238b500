"""The files that `align` leaves."""

import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from tunnel_slam.alignment.report import Report
from tunnel_slam.errors import OutputError
from tunnel_slam.formats.atomic import SCRATCH, move_in, scratch_in, write_text, writing
from tunnel_slam.formats.clouds import write_laz
from tunnel_slam.formats.tables import table_text
from tunnel_slam.geometry import Array, apply
from tunnel_slam.progress import Progress

FILES = ("merged.laz", "scans.csv", "steps.csv", "report.html", "poses.txt")
MERGED_POINTS = 20_000_000
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def _as_text(cell: str) -> str:
    """A spreadsheet would run a name such as =A1.pcd; as a path, ./ changes nothing."""
    return f"./{cell}" if cell.startswith(FORMULA_STARTS) else cell


def _number(value: float) -> str:
    return f"{value:.6f}" if np.isfinite(value) else ""


def _scans_table(report: Report) -> str:
    names, found, rows = list(map(_as_text, report.names)), report.alignment, []
    for index, name in enumerate(names):
        measured = [""] * 4
        if fit := report.fits.get(index):
            measured = [names[fit.partner], *map(_number, fit.figures)]
        reason = _as_text(found.reasons.get(index, ""))
        rows.append([name, int(not reason), reason, found.loose.get(index, 0), *measured])
    columns = ("file", "placed", "reason", "loose", "partner", "overlap", "chamfer", "hausdorff")
    return table_text(columns, rows)


def _steps_table(report: Report) -> str:
    rows = (
        [
            *(_as_text(report.names[step.scan]), _number(step.before), _number(step.after)),
            *(int(not step.reason), _as_text(step.reason)),
        ]
        for step in report.alignment.steps
    )
    return table_text(("file", "before", "after", "accepted", "reason"), rows)


def _write_merged(path: Path, report: Report, progress: Progress) -> None:
    """Scan by scan, so that the cloud is never in memory."""
    placed, poses = report.alignment.placed, report.alignment.poses

    def moved_scans() -> Iterator[Array]:
        for done, index in enumerate(placed):
            progress(done / len(placed))
            cloud = report.scans.cloud(index, MERGED_POINTS // len(placed))
            shades = np.nan_to_num(cloud[:, 3:], posinf=0.0).sum(1)
            yield np.column_stack([apply(poses[index], cloud[:, :3]), shades])

    blocks, step = moved_scans(), min(0.001, 10 ** np.floor(np.log10(report.radius / 50)))
    try:
        write_laz(path, next(blocks), blocks, step)
    except RuntimeError as error:  # the compressor's word for a full disk
        raise OSError(error) from error
    except OverflowError as error:
        raise OutputError(f"{path.name} cannot hold points that lie so far apart") from error


class AlignmentFolder:
    def __init__(self, path: Path, overwrite: bool, inputs: Sequence[Path]) -> None:
        """Refuses before the work what would fail after it."""
        nearest = next(place for place in (path, *path.absolute().parents) if place.exists())
        if not nearest.is_dir():
            raise OutputError(f"{nearest} is a file, not a folder")
        for taken in (path / name for name in FILES if (path / name).exists()):
            if any(given.exists() and taken.samefile(given) for given in inputs):
                raise OutputError(f"{taken} is an input; choose another folder")
            if not overwrite:
                raise OutputError(
                    f"{path} already holds {taken.name}; choose another folder or --overwrite"
                )
        with writing(path), scratch_in(nearest):
            self.path = path

    def write(self, report: Report, progress: Progress) -> None:
        """All files or none. poses.txt comes last: with it, the folder is whole."""
        with writing(self.path):
            for stale in self.path.glob(f"{SCRATCH}*"):  # of a job that was killed
                shutil.rmtree(stale)
            with scratch_in(self.path) as scratch:
                _write_merged(scratch / "merged.laz", report, progress)
                write_text(scratch / "scans.csv", _scans_table(report))
                if report.alignment.steps:
                    write_text(scratch / "steps.csv", _steps_table(report))
                write_text(scratch / "report.html", report.page())
                rows = report.alignment.poses[:, :3].reshape(-1, 12)
                np.savetxt(scratch / "poses.txt", rows, "%.15g")
                for name in reversed(FILES):
                    (self.path / name).unlink(missing_ok=True)
                for name in FILES:
                    if (scratch / name).exists():
                        move_in(scratch / name, self.path / name)
