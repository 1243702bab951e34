"""Coasting: moving boxes from one small grey frame to the next by sparse optical flow."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import nan
from typing import Any

import cv2
import numpy as np
from numpy.typing import ArrayLike

GREY_LONG_SIDE = 480
MIN_BOX_SIDE = 4.0
"""In grey pixels. Flow cannot follow a smaller box."""
MIN_GOOD_POINTS = 4
MIN_AGREEING_POINTS = 6
"""In a blurred pan, any few points fit some wild turn and zoom."""
LOST_DRIFT = 0.1
"""The drift that a box adds in a frame where flow cannot follow it, and the most that any adds."""
SCALE_GAIN = 0.7
MAX_SCALE_STEP = 0.1

WINDOW_SIDE, PYRAMID_LEVELS = 9, 3
REACH = 40  # grey pixels around the points that the pyramid needs
_SEARCH: dict[str, Any] = {
    "winSize": (WINDOW_SIDE, WINDOW_SIDE),
    "maxLevel": PYRAMID_LEVELS,
    "criteria": (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 8, 0.03),
    "flags": cv2.OPTFLOW_USE_INITIAL_FLOW,
}

CHANGE_SHRINK = 3
CHANGE_GREY_LEVELS = 20


def _grid(xs: list[float], ys: list[float]) -> np.ndarray:
    return np.array([(x, y) for y in ys for x in xs], np.float32)


# Near the middle, since a box's corners are background.
_IN_BOX = _grid([-0.2, 0.0, 0.2], [-0.3, -0.1, 0.1, 0.3])
_IN_FRAME = _grid([0.08, 0.29, 0.5, 0.71, 0.92], [0.1, 0.37, 0.63, 0.9])
_PAIRS = np.array([(i, j) for i in range(len(_IN_BOX)) for j in range(i + 5, len(_IN_BOX))]).T


@dataclass(frozen=True, slots=True)
class GreyPair:
    """Two frames in a row, small and grey."""

    previous: np.ndarray
    current: np.ndarray
    size_wh: tuple[int, int]
    """Of the frames that they were made from."""
    pan: complex = 0j
    """Roughly how far the whole picture went, across and down in its widths and heights, if that is far."""

    @property
    def pan_px(self) -> np.ndarray:
        """The same in grey pixels."""
        return np.array([self.pan.real * self.current.shape[1], self.pan.imag * self.current.shape[0]], np.float32)


@dataclass(frozen=True, slots=True)
class CameraMotion:
    """How the camera moved the picture. A point x + yj in the frame's pixels goes to `turn` * it + `shift`."""

    turn: complex = 1 + 0j
    shift: complex = 0j

    def then(self, later: "CameraMotion") -> "CameraMotion":
        """Return this motion and a later one together."""
        return CameraMotion(later.turn * self.turn, later.turn * self.shift + later.shift)


STILL = CameraMotion()


@dataclass(frozen=True, slots=True)
class Motion:
    """Where flow takes some boxes on one frame, and how well that went."""

    xyxy: np.ndarray
    """(n, 4) in the frame's pixels."""
    usable: bool
    """False when flow lost most boxes, which calls for a network."""
    drift: float = 0.0
    """The flow points' disagreement in box sizes, averaged over the boxes."""
    change: float = nan
    """The share of the picture that changed outside the boxes, if asked for."""
    followed: Sequence[bool] = ()
    """For each box, whether flow followed it. It is empty where no flow ran."""
    camera: CameraMotion = STILL


NO_FLOW = Motion(np.empty((0, 4)), usable=True)
"""Leaves each track to go on at its own velocity."""


def follow(
    pair: GreyPair, xyxy: np.ndarray, *, guess: ArrayLike = 0, with_camera: bool = False, with_change: bool = False
) -> Motion:
    """Return where (n, 4) boxes are in the current frame. `guess` is each one's likely shift, as x + yj.

    The camera's motion carries the boxes that flow cannot follow, and lets `change` tell something new from a pan.
    """
    grey_wh = np.array(pair.current.shape[::-1], np.float32)
    to_grey = grey_wh / np.array(pair.size_wh, np.float32)
    corners = xyxy.reshape(-1, 2, 2).astype(np.float32) * to_grey
    centres, sizes = (corners[:, 0] + corners[:, 1]) / 2, corners[:, 1] - corners[:, 0]
    starts = centres[:, None] + sizes[:, None] * _IN_BOX
    scene = _IN_FRAME * grey_wh if with_camera else _IN_FRAME[:0]
    guessed = starts + np.asarray(guess, np.complex64).reshape(-1, 1, 1).view(np.float32) * to_grey
    points, near = (np.concatenate([scene, each.reshape(-1, 2)]) for each in (starts, guessed))
    ends = _follow_points(pair, points, near + pair.pan_px)
    shifts, scales, drifts, followed = _box_motions(starts, ends[len(scene) :].reshape(starts.shape), sizes)
    camera = _fit_camera(scene, ends[: len(scene)])
    shifts = np.where(followed[:, None], shifts, centres @ camera[:, :2].T + camera[:, 2] - centres)
    half_sizes = sizes * (np.where(followed, scales, 1.0)[:, None] / 2)
    moved = np.stack([centres + shifts - half_sizes, centres + shifts + half_sizes], axis=1)
    return Motion(
        xyxy=(moved / to_grey).reshape(-1, 4),
        usable=2 * int(followed.sum()) >= len(followed),
        drift=float(np.where(followed, drifts, LOST_DRIFT).sum()) / max(len(followed), 1),
        change=_change(pair, camera, moved) if with_change else nan,
        followed=followed.tolist(),
        camera=_in_frame_pixels(camera, to_grey),
    )


def camera_motion(pair: GreyPair) -> CameraMotion:
    """Return the camera's motion alone, as `follow` finds it."""
    grey_wh = np.array(pair.current.shape[::-1], np.float32)
    scene = _IN_FRAME * grey_wh
    ends = _follow_points(pair, scene, scene + pair.pan_px)
    return _in_frame_pixels(_fit_camera(scene, ends), grey_wh / np.array(pair.size_wh, np.float32))


def _in_frame_pixels(camera: np.ndarray, to_grey: np.ndarray) -> CameraMotion:
    return CameraMotion(complex(*camera[:, 0].tolist()), complex(*(camera[:, 2] / to_grey).tolist()))


def _follow_points(pair: GreyPair, points: np.ndarray, guesses: np.ndarray) -> np.ndarray:
    """Return where the points went, NaN for those that were lost. Only the region around them is looked at."""
    if not len(points):
        return points
    left, top = origin = np.maximum(np.minimum(points, guesses).min(axis=0) - REACH, 0).astype(int)
    right, bottom = np.maximum(np.maximum(points, guesses).max(axis=0) + REACH, 0).astype(int)
    previous, current = pair.previous[top:bottom, left:right], pair.current[top:bottom, left:right]
    if min(previous.shape) <= WINDOW_SIDE:
        return np.full_like(points, nan)
    offset = origin.astype(np.float32)
    ends, found, _ = cv2.calcOpticalFlowPyrLK(previous, current, points - offset, guesses - offset, **_SEARCH)
    return np.where(found, ends.reshape(-1, 2) + offset, np.float32(nan))


def _median(values: np.ndarray) -> np.ndarray:
    """Return each row's median without its NaNs, many times faster than `np.nanmedian`."""
    ordered, count, rows = np.sort(values, axis=1), (values == values).sum(axis=1), np.arange(len(values))
    return (ordered[rows, (count - 1) // 2] + ordered[rows, count // 2]) / 2


def _box_motions(starts: np.ndarray, ends: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return each box's shift, scale and drift, and whether flow followed it."""
    # Points as complex numbers: a length is then one call.
    start, end = starts.view(np.complex64)[..., 0], ends.view(np.complex64)[..., 0]
    followed = ((end == end).sum(axis=1) >= MIN_GOOD_POINTS) & (sizes.min(axis=1) >= MIN_BOX_SIDE)
    flow = end - start
    shifts = _median(np.concatenate([flow.real, flow.imag])).reshape(2, -1).T.copy()
    stretch = np.abs(end[:, _PAIRS[0]] - end[:, _PAIRS[1]]) / (np.abs(start[:, _PAIRS[0]] - start[:, _PAIRS[1]]) + 1e-6)
    growth = _median(stretch) - 1
    growth = np.where(np.abs(growth) < MAX_SCALE_STEP, growth, 0)  # a larger step, or NaN, is a bad measurement
    side = np.sqrt(np.maximum(sizes[:, 0] * sizes[:, 1], 1.0))
    drifts = np.fmin(np.abs(flow - shifts.view(np.complex64)) / side[:, None], LOST_DRIFT).mean(axis=1)
    return shifts, 1 + SCALE_GAIN * growth, drifts, followed


def _fit_camera(starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Return the 2x3 similarity that most of the scene's points agree on; else their median shift."""
    found = ~np.isnan(ends[:, 0])
    if found.sum() < MIN_GOOD_POINTS:
        return np.eye(2, 3, dtype=np.float32)
    starts, ends = starts[found], ends[found]
    camera, agreeing = cv2.estimateAffinePartial2D(starts, ends, ransacReprojThreshold=1.0, maxIters=30)
    if camera is None or agreeing.sum() < MIN_AGREEING_POINTS:
        camera = np.column_stack([np.eye(2), _median((ends - starts).T)])
    return camera.astype(np.float32)


def _change(pair: GreyPair, camera: np.ndarray, corners: np.ndarray) -> float:
    """Return the share of the picture that changed outside the boxes, once the camera's motion is taken out."""
    height, width = (max(1, side // CHANGE_SHRINK) for side in pair.current.shape)
    previous, current = (cv2.blur(cv2.resize(grey, (width, height)), (2, 2)) for grey in (pair.previous, pair.current))
    small_camera = camera / np.array([1, 1, CHANGE_SHRINK], np.float32)
    expected = cv2.warpAffine(
        previous, small_camera, (width, height), current.copy(), borderMode=cv2.BORDER_TRANSPARENT
    )
    changed = cv2.absdiff(expected, current) > CHANGE_GREY_LEVELS
    margins = (corners[:, 1:] - corners[:, :1]) * np.array([[-0.2], [0.2]]) + np.array([[-3], [6]])
    for left, top, right, bottom in (
        np.maximum((corners + margins) / CHANGE_SHRINK, 0).astype(int).reshape(-1, 4).tolist()
    ):
        changed[top:bottom, left:right] = False
    return int(np.count_nonzero(changed)) / changed.size
