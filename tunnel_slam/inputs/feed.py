"""Hands ROS messages to `Slam`, from a bag or live. A bad message is skipped and counted."""

from dataclasses import replace

from tunnel_slam.errors import InputError
from tunnel_slam.formats.fixes import PrismTrack
from tunnel_slam.formats.static_tf import StaticTree
from tunnel_slam.inputs.intake import Arrival, Intake
from tunnel_slam.results import Estimate, Result
from tunnel_slam.sensors import Image, ImuSample
from tunnel_slam.slam import Answer, Slam
from tunnel_slam.tracking.preparation import PreparedScan

COUNTED_AS = {"points": "scans", "imu": "imu_samples", "wheels": "wheel_samples", "image": "images"}


class Feed:
    def __init__(self, slam: Slam, tree: StaticTree, image_topic: str) -> None:
        self.slam, self.intake = slam, Intake(slam.settings, slam.rig, tree, image_topic)
        self.clock = self.intake.timing.clocks["points"]

    def admit(self, arrival: Arrival) -> PreparedScan | None:
        """A usable cloud comes back, to be tracked once what belongs to it has been admitted."""
        if isinstance(arrival.content, InputError):
            self.slam.skip(COUNTED_AS.get(arrival.kind, "images"), str(arrival.content))
            if arrival.kind == "image" and arrival.stamp_ns:
                self.intake.unreadable_image(arrival.stamp_ns)
            return None
        scan = self.intake.admit(arrival)
        self.slam.counts["skipped_scans"] += arrival.kind == "points" and scan is None
        return scan

    def track(self, scan: PreparedScan, answer: Answer | None = None) -> Estimate | None:
        for reading in self.intake.release():
            if isinstance(reading, ImuSample):
                self.slam.add_imu(reading)
            elif isinstance(reading, Image):
                self.slam.add_image(reading)
            else:
                self.slam.add_wheels(reading)
        self.slam.images.add_stamps(self.intake.unseen_images())
        return self.slam.add_scan(scan, answer)

    @property
    def _overshoot_ns(self) -> int:
        """Scans that are a whole sweep ahead of the IMU were stamped at their end."""
        sweep = self.slam.sweep
        duration_ns = sweep.scan.end_ns - sweep.scan.stamp_ns if sweep else 0
        return duration_ns * (abs(self.slam.imu_delay_ns + duration_ns) < duration_ns / 4)

    def as_stamped_now(self, estimate: Estimate) -> Estimate:
        """On the LiDAR's clock as it stands, whatever steps it has taken."""
        shift_ns = self.clock.present_shift_ns + self._overshoot_ns
        return replace(estimate, stamp_ns=estimate.stamp_ns - shift_ns)

    def finish(self, control: PrismTrack | None = None) -> Result:
        """With what is still missing as warnings, and on the clock of most of the clouds."""
        for problem in self.intake.problems():
            self.slam.warn(problem)
        return self.slam.finish(control, self.clock.usual_shift_ns + self._overshoot_ns)
