"""Decoders of a camera's messages."""

import io
import warnings
from typing import Any

import cv2
import numpy as np
import PIL.Image

from tunnel_slam.errors import InputError
from tunnel_slam.formats.messages import stamp_of
from tunnel_slam.geometry import Array
from tunnel_slam.sensors import Camera, Image

MOST_PIXELS = 70_000_000
# Layout: channels, and the conversion to grey. OpenCV names a mosaic by its second row.
LAYOUTS = {
    "mono": (1, None),
    "rgb": (3, cv2.COLOR_RGB2GRAY),
    "bgr": (3, cv2.COLOR_BGR2GRAY),
    "rgba": (4, cv2.COLOR_RGBA2GRAY),
    "bgra": (4, cv2.COLOR_BGRA2GRAY),
    "uyvy": (2, cv2.COLOR_YUV2GRAY_UYVY),
    "yuyv": (2, cv2.COLOR_YUV2GRAY_YUY2),
    "bayer_rggb": (1, cv2.COLOR_BayerBG2GRAY),
    "bayer_bggr": (1, cv2.COLOR_BayerRG2GRAY),
    "bayer_gbrg": (1, cv2.COLOR_BayerGR2GRAY),
    "bayer_grbg": (1, cv2.COLOR_BayerGB2GRAY),
}
ALIASES = {"8uc1": "mono8", "8uc3": "bgr8", "8uc4": "bgra8", "16uc1": "mono16", "16uc3": "bgr16"}
ALIASES |= {"yuv422": "uyvy", "yuv422_yuy2": "yuyv"}
PINHOLES = ("plumb_bob", "rational_polynomial", "radtan", "")
FISHEYES = ("equidistant", "fisheye")


def _check_size(width: int, height: int) -> None:
    if not 4 < width * height <= MOST_PIXELS:
        raise InputError(
            f"an image has {width} x {height} pixels; it may have up to {MOST_PIXELS:,}"
        )


def _raw(message: Any) -> tuple[Array, str]:
    encoding = ALIASES.get(message.encoding.lower(), message.encoding.lower())
    layout = encoding.removesuffix("8").removesuffix("16")
    if layout not in LAYOUTS:
        raise InputError(f"the image encoding {message.encoding[:40]!r} is not supported")
    _check_size(message.width, message.height)
    kind = np.dtype(("<u2", ">u2")[bool(message.is_bigendian)] if encoding.endswith("16") else "u1")
    shape = (message.height, message.width, LAYOUTS[layout][0])
    pixel = shape[2] * kind.itemsize
    strides = (max(message.step, message.width * pixel), pixel, kind.itemsize)
    try:
        view: Array = np.ndarray(shape, kind, message.data, 0, strides)
    except (TypeError, ValueError) as error:
        raise InputError("an image's data is shorter than its size declares") from error
    return view.astype(kind.newbyteorder("="), copy=False), layout


def _compressed(message: Any) -> tuple[Array, str]:
    """Pillow tells the size before it decodes, and raises where OpenCV prints."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            file = PIL.Image.open(io.BytesIO(message.data), formats=["JPEG", "PNG", "TIFF"])
            _check_size(*file.size)
            file.draft("L", file.size)
            deep = file.mode.startswith("I")
            pixels = np.asarray(file).astype(np.uint16) if deep else np.asarray(file.convert("L"))
    except InputError:
        raise
    except Exception as error:  # each codec has errors of its own
        raise InputError(
            f"a compressed image ({message.format[:40]!r}) cannot be decoded"
        ) from error
    layout = message.format.lower().split(";")[0].rstrip("0123456789")
    return pixels, layout if layout in LAYOUTS and "bayer" in layout else "mono"


def decode_image(message: Any) -> Image:
    """A raw or a compressed image, as grey."""
    pixels, layout = (_compressed if hasattr(message, "format") else _raw)(message)
    image = Image(stamp_of(message), np.atleast_3d(pixels)[..., 0])
    if (conversion := LAYOUTS[layout][1]) is None:
        return image
    try:
        return Image(image.stamp_ns, cv2.cvtColor(pixels, conversion))
    except cv2.error as error:
        raise InputError(f"an image is not laid out as {layout}") from error


def decode_camera(info: Any, shape: tuple[int, ...], rectified: bool = False) -> Camera:
    """The intrinsics of images of this shape, which may be cropped, binned or scaled."""
    k, d, p = (
        np.array(getattr(info, n if hasattr(info, "k") else n.upper()), float) for n in "kdp"
    )
    matrix, model = k.reshape(3, 3), info.distortion_model.lower()
    if rectified:
        matrix, d, model = p.reshape(3, 4)[:, :3].copy(), np.zeros(5), ""
    if not (np.isfinite([*matrix.flat, *d]).all() and min(matrix[0, 0], matrix[1, 1]) > 1):
        raise InputError("it is uncalibrated (its camera_info has no focal length); calibrate it")
    if d.any() and (model not in PINHOLES + FISHEYES or d[8:].any()):
        raise InputError(
            f"its distortion model {model[:40]!r} is not supported; calibrate it as plumb_bob, "
            "rational_polynomial or equidistant"
        )
    roi, actual = info.roi, np.array(shape[::-1])
    whole = np.array([roi.width or info.width, roi.height or info.height])
    shrink = np.maximum([info.binning_x, info.binning_y], 1)
    if whole.all() and np.abs(whole / shrink - actual).max() >= 2:
        shrink = whole / actual
        if abs(shrink[0] / shrink[1] - 1) > 0.005:
            raise InputError(
                f"its images are {actual[0]} x {actual[1]} but it was calibrated at "
                f"{whole[0]} x {whole[1]}; calibrate it at the size in use"
            )
    matrix[:2, 2] -= (roi.x_offset, roi.y_offset)
    matrix[:2] /= shrink[:, None]
    fisheye = model in FISHEYES
    return Camera(matrix, np.append(d, np.zeros(8))[: 4 if fisheye else 8], fisheye)
