"""Where `run` spends its time on a bag. A stage's time includes its waits for the GIL."""

import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from pkgutil import resolve_name

from tunnel_slam.process import tune_for_tracking

STAGES = {
    ("reader", "read the bag"): "formats.storage.chunked:ChunkedPart._payload",
    ("decoder", "decode, and shade the range image"): "inputs.intake:Intake.decode",
    ("tracking", "predict"): "graph.motion:MotionModel.predict",
    ("tracking", "deskew"): "tracking.keyframe:Sweep.__init__",
    ("tracking", "surfels"): "tracking.organised:RangeImage.frame",
    ("tracking", "align"): "tracking.tracker:align",
    ("tracking", "camera"): "vision.watch:Watch.measure",
    ("tracking", "graph"): "graph.smoother:Smoother.add_node",
    ("tracking", "the whole step, with those"): "inputs.feed:Feed.track",
    ("thinning", "keep keyframes"): "mapping.atlas:Submap.of",
    ("registrar", "the model, in its process"): "registration.worker:Worker.guesses",
    ("registrar", "verify"): "registration.keyframe_links:_verified",
    ("at the end", "optimise"): "slam:Slam.finish",
    ("at the end", "write"): "run_folder:RunFolder.write",
}


def clock(path, spent, stage):
    module, _, name = path.partition(":")
    inside, _, attribute = name.rpartition(".")
    owner = resolve_name(f"tunnel_slam.{module}:{inside}")
    function = getattr(owner, attribute)

    def timed(*arguments, **options):
        began = time.perf_counter()
        result = function(*arguments, **options)
        spent[stage] += time.perf_counter() - began
        return result

    setattr(owner, attribute, timed)


def main():
    tune_for_tracking()
    from common import print_header, print_row

    from tunnel_slam import run_recording

    spent = Counter()
    for stage, path in STAGES.items():
        clock(path, spent, stage)
    with tempfile.TemporaryDirectory() as out:
        scans = run_recording(Path(sys.argv[1]), Path(out)).summary["scans"]
    print_header("thread", "stage", "ms a scan")
    for stage in STAGES:
        print_row(*stage, f"{1000 * spent[stage] / scans:.1f}")


if __name__ == "__main__":
    main()
