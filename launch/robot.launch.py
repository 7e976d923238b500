"""ros2 launch tunnel_slam robot.launch.py [rviz:=true] [record:=true] [sensor_hostname:=...]"""

from launch.actions import DeclareLaunchArgument, ExecuteProcess, OpaqueFunction
from launch.substitutions import LaunchConfiguration

from launch import LaunchDescription
from tunnel_slam.ros.launching import common_setup, processes


def start(context):
    actions = processes(context, simulated_time=False)
    if hostname := LaunchConfiguration("sensor_hostname").perform(context):
        driver = ["ouster_ros", "sensor.launch.xml", f"sensor_hostname:={hostname}", "viz:=false"]
        actions.append(ExecuteProcess(cmd=["ros2", "launch", *driver], output="screen"))
    return actions


def generate_launch_description():
    hostname = DeclareLaunchArgument(
        "sensor_hostname",
        default_value="",
        description="Also start the Ouster driver for this sensor, under our DDS profile.",
    )
    return LaunchDescription([*common_setup(), hostname, OpaqueFunction(function=start)])
