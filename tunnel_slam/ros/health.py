"""The node's diagnostics."""

import time
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from rclpy.node import Node

from tunnel_slam.inputs.feed import Feed
from tunnel_slam.inputs.inventory import inventory, suspicions
from tunnel_slam.results import Estimate
from tunnel_slam.ros.inbox import Inbox
from tunnel_slam.ros.subscriptions import MatchedSubscription
from tunnel_slam.settings import Topics

REVIEW_PERIOD = 0.5  # seconds
SETTLED = 15  # clouds, after which what was found is logged
PATIENCE = 3  # reports without a cloud
REMEDY = (
    "default DDS settings lose large clouds: start the driver with robot.launch.py "
    "sensor_hostname:=..., or set FASTRTPS_DEFAULT_PROFILES_FILE and FASTDDS_DEFAULT_PROFILES_FILE "
    "to this package's config/fastdds.xml in its shell"
)


class Health:
    """Publishes on /diagnostics, and logs each problem when it appears."""

    def __init__(
        self, node: Node, inbox: Inbox, clouds: MatchedSubscription, topics: Topics
    ) -> None:
        self.estimate: Estimate | None = None
        self._findings: list[str] = []
        self._facts: dict[str, str] = {}
        self._topics, self._review_due, self._logged_cues = topics, 0.0, ""
        self._node, self._inbox, self._clouds = node, inbox, clouds
        self._publisher = node.create_publisher(DiagnosticArray, "/diagnostics", 10)
        self._before = (0, 0, 0)
        self._silent, self._published = 0, False
        self._logged: list[str] = []

    def review(self, feed: Feed, disk_problem: str) -> None:
        """From the tracking thread, which alone may read the feed."""
        if time.monotonic() < self._review_due:
            return
        self._review_due, intake = time.monotonic() + REVIEW_PERIOD, feed.intake
        self._findings = intake.problems() + suspicions(intake) + feed.slam.warnings
        self._findings += [disk_problem] * bool(disk_problem)
        self._facts = inventory(intake, self._topics, feed.slam.settings)
        if feed.clock.tally["messages"] >= SETTLED and self._facts["cues"] != self._logged_cues:
            self._logged_cues = self._facts["cues"]
            for name, text in self._facts.items():
                self._node.get_logger().info(f"{name}: {text}")

    def _nobody_publishes(self) -> str:
        others = [
            name
            for name, kinds in self._node.get_topic_names_and_types()
            if "sensor_msgs/msg/PointCloud2" in kinds
            and name != self._clouds.topic
            and not name.startswith(self._node.resolve_topic_name("~"))
        ]
        hint = f"; set topics.points to one of {', '.join(others)}" if others else ""
        return f"nothing publishes {self._clouds.topic}{hint}"

    def _problems(self) -> list[str]:
        inbox, topic, found = self._inbox, self._clouds.topic, []
        now = inbox.received, inbox.dropped, inbox.missing
        received, dropped, missing = (a > b for a, b in zip(now, self._before, strict=True))
        self._before = now
        self._silent = (
            0 if received or self._published != bool(self._clouds.publishers) else self._silent + 1
        )
        self._published = bool(self._clouds.publishers)
        if self._silent >= PATIENCE:
            found.append(
                f"no cloud arrives on {topic}; {REMEDY}"
                if self._published
                else self._nobody_publishes()
            )
        if dropped:
            found.append("tracking is behind, so the oldest scans are dropped")
        if missing:
            found.append(f"clouds are missing on {topic}; {REMEDY}")
        if self.estimate and self.estimate.tracking == "lost":
            found.append("the scans cannot be registered; the pose is a prediction")
        elif self.estimate and self.estimate.degenerate:
            found.append("nothing but prediction holds the axis")
        if self.estimate and not self.estimate.localised:
            found.append("not localised in the saved map; drive on, or give /initialpose")
        return found + self._findings

    def report(self) -> None:
        problems, inbox, estimate = self._problems(), self._inbox, self.estimate
        for problem in problems:
            if problem not in self._logged:
                self._node.get_logger().warning(problem)
        self._logged = problems
        values: dict[str, Any] = {
            "received_scans": inbox.received,
            "dropped_scans": inbox.dropped,
            "missing_scans": inbox.missing,
            **self._facts,
        }
        if estimate:
            values |= {
                "sigma_along": f"{estimate.sigma_along:.4f}",
                "degenerate": int(estimate.degenerate),
                "localised": int(estimate.localised),
                "held_by": " ".join(estimate.held_by),
            }
        status = DiagnosticStatus(
            level=DiagnosticStatus.WARN if problems else DiagnosticStatus.OK,
            name=self._node.get_name(),
            hardware_id=self._clouds.topic,
            message="; ".join(problems)
            or ("tracking" if estimate else "waiting for the first cloud"),
            values=[KeyValue(key=key, value=str(value)) for key, value in values.items()],
        )
        message = DiagnosticArray(status=[status])
        message.header.stamp = self._node.get_clock().now().to_msg()
        self._publisher.publish(message)
