"""The ROS 2 node. Callbacks only queue messages; a second thread tracks."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

from nav_msgs.msg import Odometry
from rclpy.clock import Clock, ClockType
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile
from sensor_msgs.msg import CameraInfo, CompressedImage, Image, Imu, PointCloud2
from tf2_msgs.msg import TFMessage

from tunnel_slam.errors import OutputError
from tunnel_slam.formats.config import flatten, live_topics
from tunnel_slam.formats.run_folder import RunFolder
from tunnel_slam.formats.static_tf import StaticTree
from tunnel_slam.inputs.feed import Feed
from tunnel_slam.ros import READY
from tunnel_slam.ros.health import Health
from tunnel_slam.ros.inbox import Inbox
from tunnel_slam.ros.outputs import Outputs
from tunnel_slam.ros.robot_odometry import RobotOdometry
from tunnel_slam.ros.subscriptions import MatchedSubscription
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
        self._inbox = Inbox()
        self._robot = None if settings.node.publish_odom_tf else RobotOdometry(settings.frames)
        self._outputs = Outputs(self, settings.frames, self._robot)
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
        steady = Clock(clock_type=ClockType.STEADY_TIME)  # simulated time may never start
        self.create_timer(0.1, self._rematch, clock=steady)
        self.create_timer(1.0, self._health.report, clock=steady)

    def _rematch(self) -> None:
        for subscription in self._inputs:
            subscription.rematch()

    def run(self, interrupted: Callable[[], bool]) -> None:
        """Spin until `interrupted` says so, then write the run's files."""
        self.get_logger().info("warming up; the first start compiles for half a minute")
        warm_up(self.settings)
        feed = self._new_feed(StaticTree())
        self._subscribe()
        executor = SingleThreadedExecutor()
        executor.add_node(self)
        with ThreadPoolExecutor(1, "tracking") as pool:
            tracking = pool.submit(self._track, feed)
            self.get_logger().info(f"{READY} on {self._inputs[-1].topic}")
            try:
                while not interrupted() and not tracking.done():
                    executor.spin_once(timeout_sec=0.1)
            finally:
                self._inbox.close()
            tracking.result()

    def _new_folder(self) -> RunFolder:
        dated = Path(self.settings.node.out).expanduser() / time.strftime("%Y%m%d-%H%M%S")
        names = (dated.with_name(dated.name + (f"-{n}" if n else "")) for n in count())
        return RunFolder(next(name for name in names if not name.exists()))

    def _new_feed(self, tree: StaticTree, camera_info: Any = None) -> Feed:
        feed = Feed(Slam(self.settings, live=True), tree, self._topics.image)
        feed.intake.camera_info = camera_info
        return feed

    def _track(self, feed: Feed) -> None:
        folder = self._new_folder()
        try:
            while taken := self._inbox.take():
                for letter in taken[1]:
                    feed.admit(feed.intake.decode(*letter))
                scan = feed.admit(cloud := feed.intake.decode(*taken[0]))
                if feed.intake.timing.replay_restarted:
                    self.get_logger().warning("the clouds' stamps went back; starting a new run")
                    with self._despite_the_disk():
                        self._save(feed, folder)
                    feed = self._new_feed(feed.intake.mountings.tree, feed.intake.camera_info)
                    folder, scan = self._new_folder(), feed.admit(cloud)
                if scan and (estimate := feed.track(scan)):
                    self._outputs.publish(feed.as_stamped_now(estimate), feed)
                    self._health.estimate = estimate
                    with self._despite_the_disk():
                        folder.journal(estimate)
                self._health.review(feed)
        finally:
            self._save(feed, folder)

    @contextmanager
    def _despite_the_disk(self) -> Iterator[None]:
        """The robot needs its odometry even if nothing can be saved."""
        try:
            yield
        except OutputError as error:
            self._health.disk_problem = str(error)

    def _save(self, feed: Feed, folder: RunFolder) -> None:
        if feed.slam.sweep is None:
            return
        feed.slam.counts.update(self._inbox.losses())
        folder.write(feed.finish(), self.settings)
        self.get_logger().info(f"wrote {folder.path}")
