"""The ROS 2 node. Callbacks only queue messages; a second thread tracks."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from geometry_msgs.msg import PoseWithCovarianceStamped
from nav_msgs.msg import Odometry
from rclpy.clock import Clock, ClockType
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile
from sensor_msgs.msg import CameraInfo, CompressedImage, Image, Imu, PointCloud2
from tf2_msgs.msg import TFMessage

from tunnel_slam.formats.config import flatten, live_topics
from tunnel_slam.formats.maps import read_map_to_localise_in
from tunnel_slam.formats.static_tf import StaticTree
from tunnel_slam.inputs.feed import Feed
from tunnel_slam.process import reserve_memory
from tunnel_slam.ros import READY
from tunnel_slam.ros.health import Health
from tunnel_slam.ros.inbox import Inbox
from tunnel_slam.ros.outputs import Outputs
from tunnel_slam.ros.robot_odometry import RobotOdometry
from tunnel_slam.ros.services import offer
from tunnel_slam.ros.subscriptions import MatchedSubscription, drop_qos_events
from tunnel_slam.ros.tracking import Tracking
from tunnel_slam.settings import Settings, Topics
from tunnel_slam.slam import Slam
from tunnel_slam.warm_up import warm_up

ROS_OWN_PARAMETERS = ("use_sim_time", "start_type_description_service", "qos_overrides")


class SlamNode(Node):
    def __init__(self) -> None:
        # Undeclared parameters are silently ignored; this way a misspelt one is refused.
        super().__init__("tunnel_slam", automatically_declare_parameters_from_overrides=True)
        self.settings = settings = self._read_settings()
        Path(settings.node.out).expanduser().mkdir(parents=True, exist_ok=True)
        self._topics = Topics(**live_topics(dict(flatten(settings.model_dump()))))
        saved = settings.node.map and Path(settings.node.map).expanduser()
        self._saved = read_map_to_localise_in(saved) if saved else None
        self._inbox = Inbox()
        self._robot = None if settings.node.publish_odom_tf else RobotOdometry(settings.frames)
        self._outputs = Outputs(self, settings.frames, self._robot, self._saved)
        latched = QoSProfile(depth=100, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        self.create_subscription(
            TFMessage, "/tf_static", partial(self._inbox.put, "static_transforms"), latched
        )
        if self._robot:
            self.create_subscription(TFMessage, "/tf", self._robot.add, 100)

    def _read_settings(self) -> Settings:
        given = {
            name: parameter.value
            for name, parameter in self.get_parameters_by_prefix("").items()
            if not name.startswith(ROS_OWN_PARAMETERS)
        }
        settings = Settings.of(given)
        for name, value in flatten(settings.model_dump()):
            if name not in given:
                self.declare_parameter(name, value)
        return settings

    def _subscribe(self) -> None:
        settings, put = self.settings, self._inbox.put
        topics = dict(self._topics)
        wanted: list[tuple[type, str, int]] = [(Imu, "imu", 1000)] if settings.imu.enabled else []
        wanted += [(Odometry, "wheels", 200)] if settings.wheels.enabled else []
        if settings.camera.enabled:
            image_type = CompressedImage if topics["image"].endswith("/compressed") else Image
            wanted += [(image_type, "image", 10), (CameraInfo, "camera_info", 1)]
        self._inputs = [
            MatchedSubscription(self, kind, topics[key], partial(put, key), depth)
            for kind, key, depth in wanted
        ]
        clouds = MatchedSubscription(self, PointCloud2, topics["points"], self._inbox.put_cloud, 10)
        self._inputs.append(clouds)
        self._health = Health(self, self._inbox, clouds, self._topics)
        self.create_subscription(PoseWithCovarianceStamped, "/initialpose", partial(put, "hint"), 1)
        for name in ("save", "reset"):
            offer(self, f"~/{name}", partial(self._inbox.order, name))
        steady = Clock(clock_type=ClockType.STEADY_TIME)  # simulated time may never start
        self.create_timer(0.1, self._rematch, clock=steady)
        self.create_timer(1.0, self._health.report, clock=steady)

    def _rematch(self) -> None:
        for subscription in self._inputs:
            subscription.rematch()
        drop_qos_events(self)

    def _new_feed(self, tree: StaticTree) -> Feed:
        return Feed(Slam(self.settings, live=True, saved=self._saved), tree, self._topics.image)

    def run(self, interrupted: Callable[[], bool]) -> None:
        """Spin until `interrupted` says so, then write the run's files."""
        self.get_logger().info("warming up; the first start compiles for half a minute")
        warm_up(self.settings)
        reserve_memory()
        executor = SingleThreadedExecutor()
        executor.add_node(self)
        self._subscribe()
        tracking = Tracking(
            self._new_feed, self._inbox, self._outputs, self._health, self.get_logger()
        )
        with ThreadPoolExecutor(1, "tracking") as pool:
            running = pool.submit(tracking.run)
            self.get_logger().info(f"{READY} on {self._inputs[-1].topic}")
            try:
                while not interrupted() and not running.done():
                    executor.spin_once()  # the timers wake it
                    self._inbox.give_way()
            finally:
                self._inbox.close()
            running.result()
