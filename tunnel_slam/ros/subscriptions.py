"""Subscriptions whose reliability follows their publishers'."""

from collections.abc import Callable
from typing import Any

from rclpy.node import Node
from rclpy.qos import QoSProfile, ReliabilityPolicy


def drop_qos_events(node: Node) -> None:
    """rclpy polls each handler in Python for every message, which costs more than a scan does."""
    for endpoint in (*node.subscriptions, *node.publishers):
        while endpoint.event_handlers:
            node.remove_waitable(endpoint.event_handlers.pop())


class MatchedSubscription:
    """Best effort matches any publisher, but loses large messages that reliability repairs."""

    def __init__(
        self, node: Node, kind: type, topic: str, callback: Callable[[Any], None], depth: int
    ) -> None:
        self.topic = node.resolve_topic_name(topic)
        self.publishers = 0
        self._node, self._kind, self._callback, self._depth = node, kind, callback, depth
        self._reliable = False
        self._subscription: Any = None
        self.rematch()

    def rematch(self) -> None:
        offers = [
            info.qos_profile.reliability
            for info in self._node.get_publishers_info_by_topic(self.topic)
        ]
        self.publishers = len(offers)
        reliable = (
            all(offer == ReliabilityPolicy.RELIABLE for offer in offers)
            if offers
            else self._reliable
        )
        if self._subscription is not None:
            if reliable == self._reliable:
                return
            self._node.destroy_subscription(self._subscription)
        policy = ReliabilityPolicy.RELIABLE if reliable else ReliabilityPolicy.BEST_EFFORT
        qos = QoSProfile(depth=self._depth, reliability=policy)
        self._subscription = self._node.create_subscription(
            self._kind, self.topic, self._callback, qos
        )
        self._reliable = reliable
