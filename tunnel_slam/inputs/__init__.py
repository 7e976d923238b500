"""From ROS messages, recorded or live, to readings on one clock with known mountings."""
