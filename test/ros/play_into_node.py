"""Starts the node in its own process, plays a bag into it over DDS, and saves what it published.

Run it with the Python of .venv-ros, through isolated.sh.
"""

import argparse
import json
import math
import os
import signal
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path

import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from geometry_msgs.msg import PoseWithCovarianceStamped, TransformStamped
from nav_msgs.msg import Odometry
from nav_msgs.msg import Path as PathMessage
from rclpy.executors import SingleThreadedExecutor
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from rosbags.highlevel import AnyReader
from sensor_msgs.msg import CameraInfo, Image, Imu, PointCloud2
from std_srvs.srv import Trigger
from tf2_msgs.msg import TFMessage
from visualization_msgs.msg import Marker

from tunnel_slam.process import tune_for_tracking
from tunnel_slam.ros.subscriptions import drop_qos_events

CLOUDS = "/ouster/points"
INPUTS = {
    CLOUDS: PointCloud2,
    "/ouster/imu": Imu,
    "/camera/image_raw": Image,
    "/camera/camera_info": CameraInfo,
}
VIEWS = {"path": PathMessage, "registered_scan": PointCloud2, "map": PointCloud2}
PROFILE = Path(__file__).parents[2] / "config" / "fastdds.xml"


def stamp(message):
    return message.header.stamp.sec * 10**9 + message.header.stamp.nanosec


def numbers(*parts):
    return [getattr(part, axis) for part in parts for axis in "xyzw" if hasattr(part, axis)]


class Listener:
    def __init__(self, node, views):
        self.heard = defaultdict(list)
        node.create_subscription(Odometry, "/tunnel_slam/odometry", self.odometry, 1000)
        node.create_subscription(TFMessage, "/tf", self.tf, 1000)
        node.create_subscription(DiagnosticArray, "/diagnostics", self.diagnostics, 100)
        if views:
            status = self.heard["status"]
            node.create_subscription(
                Marker, "/tunnel_slam/status", lambda m: status.append(m.text), 5
            )
        for name, kind in VIEWS.items() if views else ():
            node.create_subscription(
                kind, f"/tunnel_slam/{name}", lambda m, name=name: self.view(name, m), 5
            )

    def odometry(self, message, info):
        pose, twist = message.pose.pose, message.twist.twist
        self.heard["odometry"].append(
            {
                "stamp": stamp(message),
                "frames": [message.header.frame_id, message.child_frame_id],
                "pose": numbers(pose.position, pose.orientation),
                "twist": numbers(twist.linear, twist.angular),
                "variances": list(message.pose.covariance[::7]),
                "published_at": info["source_timestamp"] / 1e9,
            }
        )

    def tf(self, message):
        for link in message.transforms:
            pose = numbers(link.transform.translation, link.transform.rotation)
            self.heard[f"{link.header.frame_id}>{link.child_frame_id}"].append(
                {"stamp": stamp(link), "pose": pose}
            )

    def diagnostics(self, message):
        self.heard["diagnostics"] += [
            {pair.key: pair.value for pair in s.values} for s in message.status
        ]

    def view(self, name, message):
        self.heard[name].append(len(message.poses) if name == "path" else message.width)


def click(x, y, yaw):
    message = PoseWithCovarianceStamped()
    message.header.frame_id, pose = "map", message.pose.pose
    pose.position.x, pose.position.y = x, y
    pose.orientation.z, pose.orientation.w = math.sin(yaw / 2), math.cos(yaw / 2)
    return message


def call(node, name, spin, out):
    """The answer, and what the run's folder then holds."""
    client = node.create_client(Trigger, f"/tunnel_slam/{name}")
    client.wait_for_service(20)
    answer = client.call_async(Trigger.Request())
    spin(answer.done, 60)
    (index,) = out.glob("*/map/map.json")
    files = sorted(path.name for path in index.parents[1].iterdir())
    keyframes = len(json.loads(index.read_text())["keyframes"])
    return [name, answer.result().success, answer.result().message, files, keyframes]


def play(options, slam):
    node, executor = rclpy.create_node("player"), SingleThreadedExecutor()
    executor.add_node(node)
    policy = ReliabilityPolicy.RELIABLE if options.reliable else ReliabilityPolicy.BEST_EFFORT
    inputs = {CLOUDS: PointCloud2} if options.lidar_only else dict(INPUTS)
    inputs |= {"/odom": Odometry} if options.robot_odometry else {}
    depths = defaultdict(lambda: 5, {"/ouster/imu": 100, "/odom": 100})
    publishers = {
        t: node.create_publisher(kind, t, QoSProfile(depth=depths[t], reliability=policy))
        for t, kind in inputs.items()
    }
    latched = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
    publishers["/tf_static"] = node.create_publisher(TFMessage, "/tf_static", latched)
    publishers["/initialpose"] = node.create_publisher(PoseWithCovarianceStamped, "/initialpose", 1)
    robot_tf, listener = node.create_publisher(TFMessage, "/tf", 100), Listener(node, options.views)
    drop_qos_events(node)
    answers, sent_at = listener.heard["odometry"], []

    def spin(until, seconds):
        deadline = time.monotonic() + seconds
        while not until() and slam.poll() is None and (left := deadline - time.monotonic()) > 0:
            executor.spin_once(timeout_sec=min(left, 0.05))

    spin(lambda: all(publisher.get_subscription_count() for publisher in publishers.values()), 200)
    spin(lambda: False, 1.0)
    if options.robot_odometry:
        link = TransformStamped(child_frame_id="base_link")
        link.header.frame_id, link.transform.translation.y = "odom", 7.0
        robot_tf.publish(TFMessage(transforms=[link]))
    with AnyReader([options.bag]) as bag:
        began = time.monotonic()
        for connection, arrival, raw in bag.messages(
            [c for c in bag.connections if c.topic in publishers]
        ):
            if options.speed:
                spin(
                    lambda: False,
                    began + (arrival - bag.start_time) / 1e9 / options.speed - time.monotonic(),
                )
            publishers[connection.topic].publish(bytes(raw))
            if connection.topic == CLOUDS:
                sent_at.append(time.time())
                if not options.speed:
                    spin(lambda: len(answers) == len(sent_at), 20)
                if options.initial_pose and len(sent_at) == 5:
                    publishers["/initialpose"].publish(click(*options.initial_pose))
                if options.initial_pose and len(sent_at) >= 5 and "map>odom" not in listener.heard:
                    spin(lambda: False, 0.4)
    spin(lambda: len(answers) == len(sent_at), 5)
    spin(lambda: False, 1.2)  # for the last diagnostics
    for name in ("save", "reset", "save") if options.services else ():
        listener.heard["services"].append(call(node, name, spin, options.out))
    offers = node.get_publisher_names_and_types_by_node("tunnel_slam", "/")
    published = {
        t: [kinds[0], node.get_publishers_info_by_topic(t)[0].qos_profile.reliability.name]
        for t, kinds in offers
    }
    return listener.heard | {"sent_at": sent_at, "published": published}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bag", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--speed", type=float, default=0, help="0: each cloud waits for its answer")
    parser.add_argument(
        "--reliable", action="store_true", help="else best effort, with our profile"
    )
    for flag in ("--profile", "--views", "--lidar-only", "--robot-odometry", "--services"):
        parser.add_argument(flag, action="store_true")
    parser.add_argument("--map")
    parser.add_argument("--initial-pose", type=float, nargs=3, help="x, y, yaw; after five clouds")
    options = parser.parse_args()
    if options.profile or not options.reliable:
        os.environ["FASTDDS_DEFAULT_PROFILES_FILE"] = str(PROFILE)
    parameters = [
        "-p",
        f"node.out:={options.out}",
        "-p",
        f"node.publish_odom_tf:={not options.robot_odometry}",
    ]
    parameters += ["-p", f"node.map:={options.map}"] if options.map else []
    tune_for_tracking()  # the player shares the node's cores
    rclpy.init()
    with subprocess.Popen(
        [sys.executable, "-m", "tunnel_slam.ros.main", "--ros-args", *parameters]
    ) as slam:
        try:
            heard = play(options, slam)
        finally:
            slam.send_signal(signal.SIGINT)
    (options.out / "heard.json").write_text(json.dumps(heard))
    rclpy.shutdown()
    return slam.returncode


if __name__ == "__main__":
    sys.exit(main())
