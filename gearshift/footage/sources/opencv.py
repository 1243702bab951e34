"""What is needed to call OpenCV safely."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import cv2


@contextmanager
def quiet_opencv() -> Iterator[None]:
    """Silence OpenCV, whose lines bury our message and repeat URLs with their passwords."""
    logger = getattr(cv2.utils, "logging", cv2)  # moved between OpenCV releases
    level = logger.getLogLevel()
    logger.setLogLevel(0)
    try:
        yield
    finally:
        if level:  # else another thread is in here too, and will restore it
            logger.setLogLevel(level)


def _load_window_libraries() -> None:
    """Load OpenCV's own X libraries before PyAV's can be.

    Both wheels carry some under the same names, and with PyAV's `cv2.imshow` never returns.
    """
    for name in ("libXau", "libxcb-shm", "libxcb-shape", "libxcb-xfixes"):
        for library in Path(cv2.__file__).parents[1].glob(f"opencv*.libs/{name}-*"):
            with suppress(OSError):  # a machine without X shows no window anyway
                ctypes.CDLL(str(library))


_load_window_libraries()


def opencv_text(text: str) -> str:
    """Replace what is not Unicode, such as a stray byte in a file's name, since that crashes OpenCV."""
    return text.encode(errors="replace").decode()
