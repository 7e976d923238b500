"""The ROS 2 node: the only code that imports rclpy."""

READY = "ready for clouds"  # the node logs this, and replay.launch.py waits for it
