"""Raw Ouster packets, as the clouds and IMU samples that the driver would make of them."""
