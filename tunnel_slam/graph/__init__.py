"""Sensor fusion in GTSAM."""
