from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from tunnel_slam.cli.terminal import bars, print_table, warn


def align(
    files: Annotated[list[Path], Argument(metavar="SCANS...", help="Cloud files, or a folder.")],
    out: Annotated[Path, Option(help="The folder for the results.")],
    method: Annotated[str, Option(help="Any method of `register`.")] = "auto",
    weights: Annotated[Path | None, Option(help="As for `register`.")] = None,
    refine: Annotated[bool, Option(help="Refine all poses together at the end.")] = True,
    sequential: Annotated[
        bool, Option("--sequential", help="The scans are in order, and roughly pre-aligned.")
    ] = False,
    stride: Annotated[
        int | None, Option(metavar="K", help="Sequential: every K-th grows the map. Default: 10.")
    ] = None,
    metric: Annotated[
        str | None, Option(help="Sequential: the corner metric, cured (default) or literal.")
    ] = None,
    poses: Annotated[
        Path | None, Option(help="Sequential: a KITTI or TUM row a scan, which pre-aligns it.")
    ] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace earlier results.")] = False,
) -> None:
    """Bring many scans into one frame. Exit status 3: an unordered scan fits nowhere."""
    with bars("aligning", "writing") as (aligning, writing):
        from tunnel_slam.alignment import aligning as library
        from tunnel_slam.alignment.folder import AlignmentFolder
        from tunnel_slam.alignment.report import Report
        from tunnel_slam.alignment.scans import Scans
        from tunnel_slam.formats.trajectories import read_poses

        scans = Scans(files)
        folder = AlignmentFolder(out, overwrite, [*scans.paths, *filter(None, [poses])])
        found = library.align(
            scans,
            method,
            refine=refine,
            weights=weights,
            sequential=sequential,
            stride=stride,
            metric=metric,
            poses=read_poses(poses) if poses else None,
            progress=aligning,
        )
        report = Report(scans, found)
        folder.write(report, writing)
    warn(report.warnings())
    if not sequential:
        print_table({name: "  ".join(f"{c:>11}" for c in cells) for name, *cells in report.table()})
    print_table(report.facts() | {"report": str(out / "report.html")})
    if found.reasons and not sequential:
        raise Exit(3)
