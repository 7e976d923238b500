"""A whole run: a recording in, a folder of results out."""

import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from tunnel_slam.errors import InputError, OutputError
from tunnel_slam.evaluation.report import Run
from tunnel_slam.formats.bags import Bag, bag_parts
from tunnel_slam.formats.fixes import PrismTrack
from tunnel_slam.formats.maps import map_folder, read_map_to_localise_in
from tunnel_slam.inputs.replay import replay
from tunnel_slam.process import release_memory
from tunnel_slam.progress import Progress, silent
from tunnel_slam.results import Result
from tunnel_slam.run_folder import RunFolder
from tunnel_slam.settings import Settings
from tunnel_slam.slam import Slam
from tunnel_slam.threads import without_pools


def _survey(path: Path, recording: Path, settings: Settings, lever: ArrayLike | None) -> PrismTrack:
    """The prism's place may be in the recording's TF, though the track is in a file."""
    from tunnel_slam.formats.prism_topic import lever_arm_in
    from tunnel_slam.formats.stations import read_prism_track

    track = read_prism_track(path, base=settings.frames.base)
    if lever is None and track.lever_arm is None and bag_parts(recording):
        with Bag.open(recording) as bag:
            lever = lever_arm_in(bag, settings.frames.base)
    return track if lever is None else replace(track, lever_arm=np.array(lever, float))


def _track(
    recording: Path,
    slam: Slam,
    control: PrismTrack | None,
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
    release_memory()
    result = played.finish(control)
    result.summary["interrupted"] = stopped
    return result


@without_pools()
def run_recording(
    recording: Path,
    out: Path,
    settings: Settings | None = None,
    overwrite: bool = False,
    progress: Progress = silent,
    interrupted: Callable[[], bool] = lambda: False,
    saved_map: Path | None = None,
    control: Path | None = None,
    lever_arm: ArrayLike | None = None,
) -> Run:
    """Once `interrupted` says so, the run ends after the current scan and writes what it has."""
    began = time.perf_counter()
    settings, folder = settings or Settings(), RunFolder(out, overwrite)
    if saved_map and control:
        raise InputError("a saved map never moves; give --control to the run that makes the map")
    if saved_map and map_folder(saved_map).resolve() in (out.resolve(), (out / "map").resolve()):
        raise OutputError(f"the results would replace the map {saved_map}; choose another --out")
    saved = read_map_to_localise_in(saved_map) if saved_map else None
    survey = _survey(control, recording, settings, lever_arm) if control else None
    slam = Slam(settings, saved=saved)
    while (result := _track(recording, slam, survey, folder, progress, interrupted)) is None:
        # The scans that a faulty sensor has misled can be tracked again without it.
        without = {f"{sensor}.enabled": False for sensor in slam.refuted}
        slam, before = Slam(Settings.of(slam.settings.model_dump() | without), saved=saved), slam
        slam.warnings += [warning for warning in before.warnings if "contradicts" in warning]
    result.summary["timings"]["total_s"] = round(time.perf_counter() - began, 2)
    return folder.write(result, settings)
