"""What the node publishes for each scan. Views are built only while something subscribes."""

import time

import numpy as np
from geometry_msgs.msg import PoseStamped
from nav_msgs.msg import Odometry, Path
from rclpy.node import Node
from sensor_msgs.msg import PointCloud2
from tf2_msgs.msg import TFMessage
from visualization_msgs.msg import Marker

from tunnel_slam.geometry import apply, invert
from tunnel_slam.inputs.feed import Feed
from tunnel_slam.keyframe_map import KeyframeMap
from tunnel_slam.pointops import evenly
from tunnel_slam.results import Estimate
from tunnel_slam.ros import conversions
from tunnel_slam.ros.robot_odometry import RobotOdometry
from tunnel_slam.settings import Frames
from tunnel_slam.slam import Slam

SCAN_POINTS, MAP_POINTS, PATH_POSES = 30_000, 300_000, 500
OWN_ODOM = "tunnel_slam_odom"
VIEW_PERIOD = 2.0  # seconds between maps and paths


class Outputs:
    def __init__(
        self, node: Node, frames: Frames, robot: RobotOdometry | None, saved: KeyframeMap | None
    ) -> None:
        self._frames, self._robot = frames, robot
        self._saved_view = saved.preview(MAP_POINTS) if saved else None
        self._odometry = node.create_publisher(Odometry, "~/odometry", 100)
        self._tf = node.create_publisher(TFMessage, "/tf", 100)
        self._path = node.create_publisher(Path, "~/path", 1)
        self._scan = node.create_publisher(PointCloud2, "~/registered_scan", 2)
        self._map = node.create_publisher(PointCloud2, "~/map", 1)
        self._status = node.create_publisher(Marker, "~/status", 1)
        self._views_due = 0.0

    def show(self, estimate: Estimate, slam: Slam) -> None:
        frame = self._frames.map
        if self._status.get_subscription_count():
            self._status.publish(conversions.status(estimate, frame))
        if slam.sweep and estimate.localised and self._scan.get_subscription_count():
            points = evenly(slam.sweep.cloud, SCAN_POINTS).copy()
            points[:, :3] = apply(slam.sweep_pose, points[:, :3])
            self._scan.publish(conversions.cloud(estimate.stamp_ns, frame, points))
        if time.monotonic() >= self._views_due:
            self._views_due = time.monotonic() + VIEW_PERIOD
            self.publish_views(estimate, slam)

    def publish_pose(self, feed: Feed, estimate: Estimate) -> None:
        estimate = feed.as_stamped_now(estimate)
        frames, stamp_ns = self._frames, estimate.stamp_ns
        odom_from_base = (
            self._robot.at(stamp_ns, feed.intake.mountings.tree)
            if self._robot
            else estimate.odom_pose
        )
        chain = [] if self._robot else [(frames.odom, frames.base, estimate.odom_pose)]
        if odom_from_base is not None and estimate.localised:
            chain.insert(0, (frames.map, frames.odom, estimate.pose @ invert(odom_from_base)))
        if chain:
            self._tf.publish(
                TFMessage(transforms=[conversions.transform(stamp_ns, *link) for link in chain])
            )
        # Where `odom` is the robot's, our poses mean nothing in it.
        pose, frame = estimate.odom_pose, OWN_ODOM if self._robot else frames.odom
        if self._robot and estimate.localised:
            pose, frame = estimate.pose, frames.map
        self._odometry.publish(conversions.odometry(estimate, pose, frame, frames.base))

    def publish_views(self, estimate: Estimate, slam: Slam) -> None:
        stamp_ns, frame = estimate.stamp_ns, self._frames.map
        if not (self._path.get_subscription_count() or self._map.get_subscription_count()):
            return
        keyframes, header = slam.current_map(), conversions.header(stamp_ns, frame)
        if estimate.localised:
            mount = invert(slam.rig.base_from_lidar)
            bases = [*evenly(np.array(keyframes.poses), PATH_POSES) @ mount, estimate.pose]
            poses = [PoseStamped(header=header, pose=conversions.pose(pose)) for pose in bases]
            self._path.publish(Path(header=header, poses=poses))
        if self._map.get_subscription_count():
            view = keyframes.preview(MAP_POINTS) if self._saved_view is None else self._saved_view
            self._map.publish(conversions.cloud(stamp_ns, frame, view))
