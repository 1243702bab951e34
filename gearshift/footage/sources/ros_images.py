"""ROS image messages as pixels. Any object with the messages' fields will do: rclpy's, rospy's or rosbags'."""

import re
from typing import Any

import cv2
import numpy as np

from gearshift.footage.sources.levels import as_bgr8, eight_bits
from gearshift.runtime.support.errors import FootageError

# ROS names a Bayer pattern by its first two rows, OpenCV by the second row's second and third pixels.
_BAYER = {
    "bayer_rggb": cv2.COLOR_BayerBG2BGR,
    "bayer_bggr": cv2.COLOR_BayerRG2BGR,
    "bayer_gbrg": cv2.COLOR_BayerGR2BGR,
    "bayer_grbg": cv2.COLOR_BayerGB2BGR,
}
_CHANNELS_AND_CONVERSION: dict[str, tuple[int, int | None]] = {
    "bgr": (3, None),
    "rgb": (3, cv2.COLOR_RGB2BGR),
    "bgra": (4, cv2.COLOR_BGRA2BGR),
    "rgba": (4, cv2.COLOR_RGBA2BGR),
    "mono": (1, cv2.COLOR_GRAY2BGR),
    "uyvy": (2, cv2.COLOR_YUV2BGR_UYVY),
    "yuyv": (2, cv2.COLOR_YUV2BGR_YUY2),
    "nv12": (1, cv2.COLOR_YUV2BGR_NV12),
    "nv21": (1, cv2.COLOR_YUV2BGR_NV21),
} | {name: (1, conversion) for name, conversion in _BAYER.items()}
_SYNONYMS = {"8uc1": "mono8", "8uc3": "bgr8", "8uc4": "bgra8", "yuv422": "uyvy", "yuv422_yuy2": "yuyv"}


def pixels_of(message: Any) -> np.ndarray:
    """Return a `sensor_msgs` Image or CompressedImage as a new BGR uint8 array."""
    try:
        return _raw_pixels(message) if hasattr(message, "encoding") else _compressed_pixels(message)
    except cv2.error as error:  # such as an odd width in YUV
        raise FootageError(f"An image message is malformed: {error.err}. Check the camera's driver.") from error


def stamp_of(message: Any) -> float:
    """Return the time in a ROS 2 message's header, in seconds."""
    return message.header.stamp.sec + message.header.stamp.nanosec / 1e9


def _raw_pixels(message: Any) -> np.ndarray:
    layout, depth_bytes = _layout_of(message.encoding)
    channels, conversion = _CHANNELS_AND_CONVERSION[layout]
    rows = message.height * 3 // 2 if layout.startswith("nv") else message.height  # colour follows the brightness
    row_bytes = message.width * channels * depth_bytes
    data = np.frombuffer(message.data, np.uint8)
    if not (rows > 0 and 0 < row_bytes <= message.step and rows * message.step <= len(data)):
        raise FootageError(
            f"A {message.width}x{message.height} {message.encoding} image with rows of {message.step} bytes came "
            f"with {len(data)} bytes. Check the camera's driver."
        )
    unpadded = data[: rows * message.step].reshape(rows, message.step)[:, :row_bytes]
    values = np.ascontiguousarray(unpadded).view(f"{'>' if message.is_bigendian else '<'}u{depth_bytes}")
    pixels = values.reshape(rows, message.width, channels)
    if depth_bytes == 2:
        pixels = eight_bits(pixels[..., :3])  # without alpha, which is always full
    return pixels.copy() if conversion is None else cv2.cvtColor(np.ascontiguousarray(pixels), conversion)


def _layout_of(encoding: str) -> tuple[str, int]:
    """Split an encoding into the arrangement of its channels and the bytes in each."""
    name = _SYNONYMS.get(encoding.lower(), encoding.lower())
    layout = re.sub(r"(8|16)$", "", name)
    if layout not in _CHANNELS_AND_CONVERSION:
        raise FootageError(
            f"Images encoded as {encoding!r} cannot be read. Use a camera's colour, mono, Bayer, YUV 4:2:2, NV12 or "
            "NV21 topic, not its depth."
        )
    return layout, 2 if name.endswith("16") else 1


def _compressed_pixels(message: Any) -> np.ndarray:
    described = message.format.lower()  # "jpeg", or "rgb8; jpeg compressed bgr8": before and after compression
    mosaic = _BAYER.get(described[: len("bayer_rggb")]) if "compressed bgr" not in described else None
    data = np.frombuffer(message.data, np.uint8)
    colours = cv2.IMREAD_ANYCOLOR if mosaic is None else cv2.IMREAD_GRAYSCALE
    pixels = cv2.imdecode(data, colours | cv2.IMREAD_ANYDEPTH) if len(data) else None
    if pixels is None:
        raise FootageError(f"A compressed image of format {message.format!r} cannot be decoded. Use JPEG or PNG.")
    if mosaic is not None:
        return cv2.cvtColor(eight_bits(pixels), mosaic)
    pixels = as_bgr8(pixels)
    return cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR) if "compressed rgb" in described else pixels
