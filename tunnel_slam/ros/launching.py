"""What both launch files start. `ros2 launch` runs it in the system's Python, without numpy."""

import os
import re
import time
from pathlib import Path
from typing import Any

from ament_index_python.packages import get_package_share_directory
from launch.actions import DeclareLaunchArgument, ExecuteProcess, SetEnvironmentVariable, Shutdown
from launch.conditions import IfCondition
from launch.substitutions import LaunchConfiguration
from launch_ros.actions import Node

from tunnel_slam.formats.config import live_topics, read_values

PROFILE_VARIABLES = ("FASTRTPS_DEFAULT_PROFILES_FILE", "FASTDDS_DEFAULT_PROFILES_FILE")
SAVING_TIME = "300"  # seconds that the node and the recorder get to write their files


def _shared(name: str) -> str:
    return str(Path(get_package_share_directory("tunnel_slam")) / name)


def common_setup() -> list[Any]:
    """The arguments, and our DDS profile for all that starts, unless the user has set one."""
    own = [os.environ[name] for name in PROFILE_VARIABLES if os.environ.get(name)]
    profile = own[0] if own else _shared("config/fastdds.xml")
    arguments = (
        ("config", _shared("config/tunnel_slam.yaml"), "A YAML file of settings."),
        ("out", "", "Where results and recordings go. Default: the setting node.out."),
        ("map", "", "A saved map to localise in."),
        ("rviz", "false", "Start RViz."),
        ("record", "false", "Record the inputs, and the total station, into a bag."),
    )
    return [
        *(
            DeclareLaunchArgument(name, default_value=value, description=text)
            for name, value, text in arguments
        ),
        *(SetEnvironmentVariable(name, profile) for name in PROFILE_VARIABLES),
    ]


def processes(context: Any, simulated_time: bool) -> list[Any]:
    """The node, and RViz and the recorder if asked for."""
    values = read_values(Path(LaunchConfiguration("config").perform(context)).expanduser())
    out = LaunchConfiguration("out").perform(context) or values.get(
        "node.out", "~/.ros/tunnel_slam"
    )
    out = Path(out).expanduser().resolve()
    if saved := LaunchConfiguration("map").perform(context):
        values["node.map"] = str(Path(saved).expanduser().resolve())
    # ROS refuses a list that mixes 0 and 0.5, as a mounting may.
    values = {k: " ".join(map(str, v)) if isinstance(v, list) else v for k, v in values.items()}
    # colcon ties the executable to its own Python, which lacks the environment's packages.
    environment = os.environ.get("VIRTUAL_ENV")
    node = Node(
        package="tunnel_slam",
        executable="slam_node",
        name="tunnel_slam",
        output="screen",
        parameters=[
            {key: value for key, value in values.items() if value != ""} | {"node.out": str(out)}
        ],
        prefix=f'"{environment}/bin/python"' if environment else None,
        sigterm_timeout=SAVING_TIME,
        on_exit=Shutdown(),
    )
    rviz = Node(
        package="rviz2",
        executable="rviz2",
        arguments=["-d", _shared("rviz/tunnel_slam.rviz"), "-f", values.get("frames.map", "map")],
        parameters=[{"use_sim_time": simulated_time}],
        condition=IfCondition(LaunchConfiguration("rviz")),
    )
    topics = [*live_topics(values).values(), "/tf_static", "/ouster/metadata", "/leica/position"]
    pattern = "^/(" + "|".join(re.escape(topic.lstrip("/")) for topic in topics) + ")$"
    recorder = ExecuteProcess(
        cmd=[
            "ros2",
            "bag",
            "record",
            "-o",
            str(out / time.strftime("%Y%m%d-%H%M%S-bag")),
            "-e",
            pattern,
        ],
        output="screen",
        sigterm_timeout=SAVING_TIME,
        condition=IfCondition(LaunchConfiguration("record")),
    )
    return [node, rviz, recorder]
