"""Camera motion from tracked features with LiDAR depth."""
