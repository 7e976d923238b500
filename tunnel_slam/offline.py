"""A whole run: a recording in, a folder of results out."""

import time
from collections.abc import Callable
from pathlib import Path

from tunnel_slam.evaluation.report import Run
from tunnel_slam.formats.run_folder import RunFolder
from tunnel_slam.inputs.replay import replay
from tunnel_slam.progress import Progress, silent
from tunnel_slam.results import Result
from tunnel_slam.settings import Settings
from tunnel_slam.slam import Slam


def _track(
    recording: Path,
    slam: Slam,
    folder: RunFolder,
    progress: Progress,
    interrupted: Callable[[], bool],
) -> Result | None:
    """None once a sensor proves to have been wrong from the start."""
    stopped = False
    folder.restart_journal()
    with replay(recording, slam) as played:
        for done, estimate in enumerate(played.steps, 1):
            if estimate:
                folder.journal(estimate)
            progress(done / played.total)
            if stopped := interrupted():
                slam.warn(f"the run was interrupted after {done} of {played.total} scans")
                break
            if slam.refuted:
                return None
    result = played.finish()
    result.summary["interrupted"] = stopped
    return result


def run_recording(
    recording: Path,
    out: Path,
    settings: Settings | None = None,
    overwrite: bool = False,
    progress: Progress = silent,
    interrupted: Callable[[], bool] = lambda: False,
) -> Run:
    """Once `interrupted` says so, the run ends after the current scan and writes what it has."""
    began = time.perf_counter()
    settings, folder = settings or Settings(), RunFolder(out, overwrite)
    slam = Slam(settings)
    while (result := _track(recording, slam, folder, progress, interrupted)) is None:
        # The scans that a faulty sensor has misled can be tracked again without it.
        without = {f"{sensor}.enabled": False for sensor in slam.refuted}
        slam, before = Slam(Settings.of(slam.settings.model_dump() | without)), slam
        slam.warnings += [warning for warning in before.warnings if "contradicts" in warning]
    result.summary["timings"]["total_s"] = round(time.perf_counter() - began, 2)
    return folder.write(result, settings)
