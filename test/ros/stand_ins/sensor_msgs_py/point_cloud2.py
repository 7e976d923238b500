"""Stands in for the ROS module of this name, which no wheel provides."""

from array import array

from sensor_msgs.msg import PointCloud2


def create_cloud(header, fields, points):
    step = points.itemsize * len(fields)
    cloud = PointCloud2(header=header, fields=fields, height=1, width=len(points))
    cloud.point_step, cloud.row_step = step, step * len(points)
    cloud.data = array("B", points.tobytes())
    return cloud
