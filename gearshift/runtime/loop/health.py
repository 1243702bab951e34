"""A stream's health: a blind or stuck camera, or a scene unlike the calibration's."""

import math
import zlib
from collections import deque

import cv2
import numpy as np

from gearshift.runtime.bundle.fits import Lighting
from gearshift.runtime.images.glance import FINE_WH, FLAT_DEVIATION, Glance
from gearshift.runtime.loop.clock import LEAST_STEP_S, USUAL_INTERVAL_S
from gearshift.runtime.policies.base import Health

HEALTH_LONG_SIDE = 160
"""Health is judged at this size, whatever size the loop's grey picture has."""
MARGIN = 0.2
"""The share of the height, at the top and at the bottom, in which cameras usually write their overlays."""

DARK_LEVEL, FLAT_RANGE = 20, 48  # grey levels; the range allows for sensor noise
OVERLAY_AREA, OVERLAY_HEIGHT = 0.2, 0.14  # the most of the picture that overlays touch, and the tallest line of one

FROZEN_AFTER_S, FROZEN_AFTER_FRAMES = 0.5, 3
KEYFRAME_PERIOD_S = 10.5
"""An encoder may repeat a still scene exactly until its next keyframe. x264 and x265 wait 250 frames for that."""
FAINT_LEVEL, FADED_AREA, FADED_CHANGES = 8, 0.002, 8
DRIVER_BUFFERS = 4
TRAVEL_STEPS, GROUND_MEMORY_S, STIRRING_S = 3, 1.05, 0.15

UNFAMILIAR_LIGHT_RATIO = 1.6
UNFAMILIAR_NOVELTY, FAMILIAR_NOVELTY = 1.25, 1.1  # apart, so that health does not flicker
SETTLING_S = 1.0


def is_blind(glance: Glance) -> bool:
    """Tell whether a frame is too dark or too flat to show anything but an overlay or a lamp."""
    ground = int(np.partition(glance.coarse.ravel(), glance.coarse.size // 2)[glance.coarse.size // 2])
    dark = ground < DARK_LEVEL
    plain = (0, max(DARK_LEVEL - 1, ground + 6)) if dark else (ground - 6, ground + 6)
    if cv2.countNonZero(cv2.inRange(glance.coarse, *plain)) < (1 - OVERLAY_AREA) * glance.coarse.size:
        return False
    if glance.coarse.max() < DARK_LEVEL:
        return True
    grey = cv2.resize(glance.grey, FINE_WH)
    if glance.contrast < FLAT_DEVIATION and np.ptp(grey) < FLAT_RANGE:
        return True
    marks = cv2.bitwise_not(cv2.inRange(grey, plain[0] - 6, plain[1] + 6))
    if cv2.erode(marks, np.ones((round(OVERLAY_HEIGHT * len(grey)), 1), np.uint8), borderValue=0).any():
        return False  # something is taller than a line of text
    if dark:
        return True
    # A speck in a clear sky may be the target, so in the light only a line of text along an edge is passed over.
    return np.ptp(_middle(grey)) < FLAT_RANGE and marks.any(axis=0).mean() > OVERLAY_HEIGHT


def _middle(rows: np.ndarray) -> np.ndarray:
    margin = int(MARGIN * len(rows))
    return rows[margin : len(rows) - margin]


class Pulse:
    """Tells a live picture from a stuck one.

    Signs of life are a sensor's noise, and things that are large or that travel. A clock drawn on the picture is none
    of these: it changes a few rows, strongly, and always in the same place.
    """

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.shape = shape
        self.stopped = False
        self._grey: np.ndarray | None = None
        self._stamp_s = math.nan
        self._now_s = self._still_s = 0.0
        self._stirred_s, self._still_frames = -math.inf, 0
        self._changes_since_fading = FADED_CHANGES
        self._pictures: deque[int] = deque(maxlen=DRIVER_BUFFERS)
        self._changed_s = np.full(sum(shape), -math.inf)  # when each row, then each column, last changed strongly
        self._steps_s: deque[float] = deque([-math.inf], maxlen=TRAVEL_STEPS)

    def feel(self, grey: np.ndarray, time_s: float) -> None:
        """Take in a picture. Where timestamps stand still or go back, frames are counted instead."""
        ticking = time_s - self._stamp_s >= LEAST_STEP_S
        interval_s = time_s - self._stamp_s if ticking else USUAL_INTERVAL_S
        same_stamp, before = time_s == self._stamp_s, self._grey
        self._grey, self._stamp_s, self._now_s = grey, time_s, self._now_s + interval_s
        is_new = self._is_new(grey)
        change = None if before is None else cv2.absdiff(grey, before)
        if change is None or self._shows_life(change, is_new):
            self.stopped, self._still_s, self._still_frames = False, 0.0, 0
            return
        # Something small that stirs in mid-picture may be turning round, and is given longer to start travelling.
        self._stirred_s = self._now_s if is_new else self._stirred_s
        self._still_s += interval_s / 3 if self._now_s - self._stirred_s < STIRRING_S else interval_s
        self._still_frames += 1
        # An encoder lets a still scene fade to nothing, where a driver hangs at a stroke.
        faded = self._changes_since_fading < FADED_CHANGES and not same_stamp
        patience_s = KEYFRAME_PERIOD_S if faded else FROZEN_AFTER_S
        self.stopped |= self._still_frames >= FROZEN_AFTER_FRAMES and self._still_s >= patience_s - 1e-6

    def _is_new(self, grey: np.ndarray) -> bool:
        """Tell whether the middle is unlike the last few, since a hung driver may go round its old buffers."""
        if is_new := (picture := zlib.crc32(_middle(grey).data)) not in self._pictures:
            self._pictures.append(picture)
        return is_new

    def _shows_life(self, change: np.ndarray, is_new: bool) -> bool:
        changed_pixels = cv2.countNonZero(change)
        if is_new and changed_pixels > OVERLAY_AREA * change.size:
            self._changes_since_fading += 1
            return True
        if not changed_pixels:
            return False
        strong_rows = change.max(axis=1) > FAINT_LEVEL
        strong_count = np.count_nonzero(strong_rows)
        if is_new and strong_count > 2 * OVERLAY_HEIGHT * len(change):
            self._changes_since_fading += 1
            return True
        busy_rows = strong_rows | (self._changed_s[: len(change)] > self._now_s - GROUND_MEMORY_S)
        if is_new and (noisy_pixels := _faint_pixels(change, busy_rows)):
            faded = noisy_pixels <= FADED_AREA * change.size
            self._changes_since_fading = 0 if faded else self._changes_since_fading + 1
            return True
        return bool(strong_count) and self._travels(np.concatenate([strong_rows, change.max(axis=0) > FAINT_LEVEL]))

    def _travels(self, strong: np.ndarray) -> bool:
        """Tell whether changes keep reaching rows or columns that had none of late."""
        on_new_ground = self._now_s - self._changed_s[strong].min() > GROUND_MEMORY_S
        self._changed_s[strong] = self._now_s
        if on_new_ground:
            self._steps_s.append(self._now_s)
        return on_new_ground and self._now_s - self._steps_s[0] <= FROZEN_AFTER_S


def _faint_pixels(change: np.ndarray, busy_rows: np.ndarray) -> int:
    """Count the changes in mid-picture away from recent strong ones, around which compression leaves ripples."""
    reach = np.ones((round(OVERLAY_HEIGHT * len(change)) | 1, 1), np.uint8)
    near_strong = cv2.dilate(busy_rows.view(np.uint8)[:, None], reach).ravel()
    return int(np.count_nonzero(_middle(change)[_middle(near_strong) == 0]))


class HealthMonitor:
    """Follows a stream's health from frame to frame."""

    def __init__(self, lighting: Lighting | None) -> None:
        self._lighting = lighting
        self.reset()

    def reset(self) -> None:
        """Forget the stream."""
        self.health: Health = "ok"
        self._pulse = Pulse(())
        self._strange_light = self._strange_objects = False
        self._novelty, self._novelty_s = math.nan, -math.inf

    def see(self, glance: Glance, time_s: float) -> bool:
        """Take in a frame, and tell whether `health` changed."""
        step = math.ceil(max(glance.grey.shape) / HEALTH_LONG_SIDE)
        grey = glance.grey[::step, ::step].copy()
        if grey.shape != self._pulse.shape:
            self._pulse = Pulse(grey.shape)
        self._pulse.feel(grey, time_s)
        if self._lighting:
            limit = UNFAMILIAR_LIGHT_RATIO * (0.9 if self._strange_light else 1.0)
            self._strange_light = self._lighting.distance(glance.brightness, glance.contrast) > limit
        earlier = self.health
        if is_blind(glance):
            self.health = "blind"
        elif self._pulse.stopped:
            self.health = "frozen"
        else:
            self.health = "unfamiliar" if self._strange_light or self._strange_objects else "ok"
        return self.health != earlier

    def wants_novelty(self, time_s: float) -> bool:
        """Tell whether the detections' distance from the bank is due to be measured again."""
        return time_s - self._novelty_s >= SETTLING_S

    def note_novelty(self, novelty: float, time_s: float) -> None:
        """Take in a scored frame's novelty; NaN, for a frame without detections, counts as familiar."""
        novelty = 0.0 if math.isnan(novelty) else min(novelty, 2 * UNFAMILIAR_NOVELTY)
        weight = 1 - math.exp(-(time_s - self._novelty_s) / SETTLING_S)
        self._novelty = novelty if math.isnan(self._novelty) else self._novelty + weight * (novelty - self._novelty)
        self._novelty_s = time_s
        self._strange_objects = self._novelty > (FAMILIAR_NOVELTY if self._strange_objects else UNFAMILIAR_NOVELTY)
