"""What an inspector takes home: chainage, placed images, the unrolled lining and its changes."""
