# The defaults; docs/settings.md explains them. Copy this file, keep what you change, and pass it as
# `config:=FILE` to a launch file or `--config FILE` to `tunnel-slam run`.
input:
  rate: 10.0
  min_range: 0.5
  max_range: 100.0
topics:
  points: ''
  imu: ''
  image: ''
  camera_info: ''
  wheels: ''
frames:
  map: map
  odom: odom
  base: base_link
mountings:
  lidar: ''
  imu: ''
  camera: ''
tracking:
  geometry: true
  reflectivity: true
imu:
  enabled: true
camera:
  enabled: true
wheels:
  enabled: true
registrar:
  enabled: true
  method: auto
  weights: ''
loops:
  enabled: true
map:
  keyframe_distance: 1.0
  voxel: 0.08
chainage:
  start: 0.0
  falling: false
node:
  out: ~/.ros/tunnel_slam
  map: ''
  publish_odom_tf: true
