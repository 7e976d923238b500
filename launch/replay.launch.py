"""ros2 launch tunnel_slam replay.launch.py bag:=PATH [rate:=1.0] [rviz:=true]"""

from pathlib import Path

from launch.actions import (
    DeclareLaunchArgument,
    ExecuteProcess,
    OpaqueFunction,
    RegisterEventHandler,
    Shutdown,
    TimerAction,
)
from launch.conditions import UnlessCondition
from launch.event_handlers import OnProcessIO
from launch.substitutions import LaunchConfiguration

from launch import LaunchDescription
from tunnel_slam.ros import READY
from tunnel_slam.ros.launching import common_setup, processes


def start(context):
    bag = Path(LaunchConfiguration("bag").perform(context)).expanduser()
    if not bag.exists():
        raise FileNotFoundError(f"the bag {bag} does not exist")
    node, *others = processes(context, simulated_time=True)
    end = TimerAction(
        period=2.0, actions=[Shutdown()], condition=UnlessCondition(LaunchConfiguration("rviz"))
    )
    # The delay lets the node match the player's topics before the first message.
    options = ["--rate", LaunchConfiguration("rate"), "--delay", "2", "--clock"]
    players = [
        ExecuteProcess(
            cmd=["ros2", "bag", "play", str(bag), *options], output="screen", on_exit=[end]
        )
    ]

    def play_once_ready(output):
        return players.pop() if players and READY.encode() in output.text else None

    when_ready = OnProcessIO(
        target_action=node, on_stdout=play_once_ready, on_stderr=play_once_ready
    )
    return [RegisterEventHandler(when_ready), node, *others]


def generate_launch_description():
    return LaunchDescription(
        [
            *common_setup(),
            DeclareLaunchArgument("bag", description="The ROS 2 bag to play."),
            DeclareLaunchArgument("rate", default_value="1.0", description="The playback speed."),
            OpaqueFunction(function=start),
        ]
    )
