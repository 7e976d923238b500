"""What `align` tells of its result."""

from collections import defaultdict

import numpy as np

from tunnel_slam.alignment.distances import fits
from tunnel_slam.alignment.pictures import sequence_plots, set_plots
from tunnel_slam.alignment.result import BETWEEN, Alignment
from tunnel_slam.alignment.scans import Scans, middle_of
from tunnel_slam.evaluation.page import render_page
from tunnel_slam.geometry import Array, apply
from tunnel_slam.pointops import evenly
from tunnel_slam.registration.scale import common_voxel

SAMPLED_SCANS = 40  # of a sequence
MEASURED_POINTS = 1_500_000  # of all scans together
VOXELS = 5000  # the overlap's radius is the voxel that leaves a scan so many
MOST_NAMED = 5  # scans of a sequence in one warning


class Report:
    def __init__(self, scans: Scans, alignment: Alignment) -> None:
        self.scans, self.alignment = scans, alignment
        # A file's name need not be valid text.
        self.names = [scans.name(i).encode(errors="replace").decode() for i in range(len(scans))]
        chosen = evenly(alignment.placed, SAMPLED_SCANS if alignment.steps else len(scans)).tolist()
        self._points = {i: scans.cloud(i, MEASURED_POINTS // len(chosen))[:, :3] for i in chosen}
        self.radius = common_voxel(list(self._points.values()), VOXELS)
        self.fits = fits(self._placed(alignment.poses), self.radius)

    def _placed(self, poses: Array) -> dict[int, Array]:
        """About the middle of the first."""
        clouds = {index: apply(poses[index], points) for index, points in self._points.items()}
        middle = middle_of(next(iter(clouds.values())))
        return {index: cloud - middle for index, cloud in clouds.items()}

    def table(self) -> list[list[str]]:
        rows = [["scan", "overlap", "Chamfer", "Hausdorff", "against"]]
        for index, fit in self.fits.items():
            lengths = [f"{length:.4g} m" for length in (fit.chamfer, fit.hausdorff)]
            rows.append(
                [self.names[index], f"{fit.overlap:.2f}", *lengths, self.names[fit.partner]]
            )
        return rows

    def facts(self) -> dict[str, str]:
        facts = {"placed": f"{len(self.alignment.placed)} of {len(self.names)} scans"}
        if steps := self.alignment.steps:
            accepted = [step for step in steps if not step.reason]
            facts["steps"] = f"{len(accepted)} accepted, {len(steps) - len(accepted)} discarded"
            if errors := [(s.before, s.after) for s in accepted if np.isfinite(s.before)]:
                before, after = np.median(errors, axis=0)
                facts["median corner error"] = f"{before:.3f} m before, {after:.3f} m after"
        if self.fits:
            overlap, chamfer, hausdorff = np.median([f.figures for f in self.fits.values()], axis=0)
            facts["median overlap"] = f"{overlap:.2f} within {self.radius:.2g} m"
            facts["median Chamfer"] = f"{chamfer:.4g} m"
            facts["median Hausdorff"] = f"{hausdorff:.4g} m"
        return facts

    def warnings(self) -> list[str]:
        """The scans that share a fate share a line."""
        fates = defaultdict(list)
        for index, reason in self.alignment.reasons.items():
            if reason != BETWEEN:
                fates["not placed", reason].append(self.names[index])
        for index in self.alignment.loose:
            fates["loosely placed", "only the pre-alignment keeps it from sliding"].append(
                self.names[index]
            )
        most, lines = MOST_NAMED if self.alignment.steps else len(self.names), []
        for (fate, reason), names in fates.items():
            more = f" and {len(names) - most} more (see scans.csv)" * (len(names) > most)
            lines.append(f"{fate}: {', '.join(names[:most])}{more}: {reason}")
        return lines

    def page(self) -> str:
        found, after = self.alignment, self._placed(self.alignment.poses)
        if found.priors is None:
            plots, table = set_plots(after, self.names), self.table()
        else:
            upright = found.priors[found.placed[0]] @ found.poses
            before, after = self._placed(found.priors), self._placed(upright)
            plots, table = sequence_plots(before, after, found.steps), []
        return render_page("tunnel_slam alignment", self.facts(), self.warnings(), plots, table)
