"""Simulated worlds, sensors and recordings."""
