"""How much of a picture has changed, which is far cheaper to tell than how it moved."""

import cv2
import numpy as np

SHRUNK_WH = (160, 90)
STIRRED_GREY_LEVELS = 20


def stirred_share(before: np.ndarray, now: np.ndarray) -> float:
    """Return the share of a grey frame that differs from an earlier one by more than noise does."""
    small = (cv2.blur(cv2.resize(grey, SHRUNK_WH), (2, 2)) for grey in (before, now))
    changed = cv2.absdiff(*small) > STIRRED_GREY_LEVELS
    return int(np.count_nonzero(changed)) / changed.size
