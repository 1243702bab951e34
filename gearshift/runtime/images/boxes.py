"""Box geometry. Boxes are rows of four pixel coordinates, in the order that each name states."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

TINY_AREA = 1e-9


def xywh_to_xyxy(xywh: ArrayLike) -> np.ndarray:
    """Turn left, top, width, height into two corners."""
    boxes = np.array(xywh, dtype=np.float64)
    boxes[..., 2:] += boxes[..., :2]
    return boxes


def xyxy_to_xywh(xyxy: ArrayLike) -> np.ndarray:
    """Turn two corners into left, top, width, height."""
    boxes = np.array(xyxy, dtype=np.float64)
    boxes[..., 2:] -= boxes[..., :2]
    return boxes


def areas(xyxy: np.ndarray) -> np.ndarray:
    """Return each box's area; an inverted box has none."""
    sides = np.maximum(xyxy[..., 2:] - xyxy[..., :2], 0)
    return sides[..., 0] * sides[..., 1]


def intersections(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the area shared by boxes paired by broadcasting."""
    width = np.minimum(first[..., 2], second[..., 2]) - np.maximum(first[..., 0], second[..., 0])
    height = np.minimum(first[..., 3], second[..., 3]) - np.maximum(first[..., 1], second[..., 1])
    return np.maximum(width, 0) * np.maximum(height, 0)


def iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the intersection over union of boxes paired by broadcasting."""
    shared = intersections(first, second)
    return shared / np.maximum(areas(first) + areas(second) - shared, TINY_AREA)


def iou_of_two(first: Sequence[float], second: Sequence[float]) -> float:
    """Return the same of one pair, for which plain numbers are ten times as quick as NumPy."""
    overlap = *map(max, first[:2], second[:2]), *map(min, first[2:], second[2:])
    shared, *both = (max(x2 - x1, 0) * max(y2 - y1, 0) for x1, y1, x2, y2 in (overlap, first, second))
    return shared / max(sum(both) - shared, TINY_AREA)


def iou_matrix(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the IoU of each of `first` (rows) with each of `second` (columns)."""
    return iou(first[:, None], second[None])


def clip_to_frame(xyxy: np.ndarray, size_wh: tuple[int, int]) -> np.ndarray:
    """Return the boxes cut to the frame."""
    return np.minimum(np.maximum(xyxy, 0), np.array(size_wh * 2, xyxy.dtype))


def match_greedily(overlaps: np.ndarray, min_overlap: float) -> dict[int, int]:
    """Pair rows with columns one to one, the largest overlap first. Return each paired row's column."""
    rows, columns = np.nonzero(overlaps >= min_overlap)
    order = np.argsort(-overlaps[rows, columns], kind="stable")
    matches: dict[int, int] = {}
    taken = set()
    for row, column in zip(rows[order].tolist(), columns[order].tolist(), strict=True):
        if row not in matches and column not in taken:
            matches[row] = column
            taken.add(column)
    return matches
