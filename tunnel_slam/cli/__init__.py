"""The tunnel-slam command."""
