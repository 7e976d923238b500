"""Dense alignment of every scan to a keyframe."""
