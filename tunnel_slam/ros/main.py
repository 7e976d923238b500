"""The node's executable."""

import sys

from tunnel_slam.errors import TunnelSlamError
from tunnel_slam.process import interruption, tune_for_tracking


def main() -> None:
    tune_for_tracking()
    with interruption() as interrupted:
        try:
            import rclpy
            from rclpy.signals import SignalHandlerOptions

            from tunnel_slam.ros.node import SlamNode
        except ModuleNotFoundError as error:
            sys.exit(f"error: {error}; source ROS and the environment of `make robot-env`")
        # ROS stays up until the queued scans are answered and the files are written.
        rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
        try:
            SlamNode().run(interrupted)
        except (TunnelSlamError, OSError) as error:
            sys.exit(f"error: {error}")
        finally:
            rclpy.shutdown()


if __name__ == "__main__":
    main()
