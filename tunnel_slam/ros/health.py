"""The node's diagnostics."""

from typing import Any

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from rclpy.node import Node

from tunnel_slam.results import Estimate
from tunnel_slam.ros.inbox import Inbox
from tunnel_slam.ros.subscriptions import MatchedSubscription

PATIENCE = 3  # reports without a cloud
REMEDY = (
    "default DDS settings lose large clouds: start the driver with robot.launch.py "
    "sensor_hostname:=..., or set FASTRTPS_DEFAULT_PROFILES_FILE and FASTDDS_DEFAULT_PROFILES_FILE "
    "to this package's config/fastdds.xml in its shell"
)


class Health:
    """Publishes on /diagnostics, and logs each problem when it appears."""

    def __init__(self, node: Node, inbox: Inbox, clouds: MatchedSubscription) -> None:
        self.estimate: Estimate | None = None
        self.findings: list[str] = []
        self._node, self._inbox, self._clouds = node, inbox, clouds
        self._publisher = node.create_publisher(DiagnosticArray, "/diagnostics", 10)
        self._before = (0, 0, 0)
        self._silent, self._published = 0, False
        self._logged: list[str] = []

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
                else f"nothing publishes {topic}"
            )
        if dropped:
            found.append("tracking is behind, so the oldest scans are dropped")
        if missing:
            found.append(f"clouds are missing on {topic}; {REMEDY}")
        if self.estimate and self.estimate.tracking == "lost":
            found.append("the scans cannot be registered; the pose is a prediction")
        elif self.estimate and self.estimate.degenerate:
            found.append("nothing but prediction holds the axis")
        return found + self.findings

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
        }
        if estimate:
            values |= {
                "sigma_along": f"{estimate.sigma_along:.4f}",
                "degenerate": int(estimate.degenerate),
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
