"""A stream's time: the user's timestamps, else counted frames, else the monotonic clock."""

import math
import time
from collections import deque
from dataclasses import dataclass
from numbers import Real

from gearshift.runtime.support.errors import UsageError
from gearshift.runtime.support.timestamps import checked_timestamp

USUAL_INTERVAL_S = 1 / 30
STEP_FRAMES = 12
LEAST_STEP_S = 0.004
"""Frames that seem to come faster than this are only the start of a bunch."""
MIN_GAP_S = 0.3
GAP_INTERVALS = 3.0
"""A gap is this many usual intervals long, so that a slow camera is not one long gap."""


@dataclass(frozen=True, slots=True)
class Tick:
    """When a frame came."""

    time_s: float
    interval_s: float
    """NaN for the first frame."""
    step_s: float = USUAL_INTERVAL_S
    """For how long things are taken to have moved since the frame before."""
    after_gap: bool = False

    @property
    def backwards(self) -> bool:
        """Whether time went back, as when a bag loops."""
        return self.interval_s < 0


class Clock:
    """Times frames and keeps their usual interval."""

    def __init__(self, fps: float | None) -> None:
        if fps is not None and not (isinstance(fps, Real) and 0 < fps < math.inf):
            raise UsageError(f"fps must be a positive number, not {fps!r}.")
        self._fps = fps
        self.reset()

    def reset(self) -> None:
        """Start again."""
        self._last_s = math.nan
        self._usual_s = math.nan
        self._intervals_s: deque[float] = deque(maxlen=STEP_FRAMES)

    def tick(self, timestamp: float | None) -> Tick:
        """Time the next frame."""
        time_s = self._time_of(timestamp)
        interval_s, usual_s = time_s - self._last_s, self._usual_s
        self._last_s = time_s
        if not interval_s > 0:
            return Tick(time_s, interval_s, self._step_s())
        self._usual_s = interval_s if math.isnan(usual_s) else usual_s + 0.2 * min(interval_s - usual_s, usual_s)
        after_gap = interval_s > MIN_GAP_S and not interval_s < GAP_INTERVALS * usual_s
        # When a frame was handed over says little about when it was taken: a file is read as fast as it is answered.
        if not (after_gap or (timestamp is None and self._fps is None)):
            self._intervals_s.append(interval_s)
        return Tick(time_s, interval_s, self._step_s(), after_gap)

    def _step_s(self) -> float:
        """Return the mean of the last intervals, since frames that come through a network are stamped in bunches."""
        mean_s = sum(self._intervals_s) / max(len(self._intervals_s), 1)
        return mean_s if mean_s > LEAST_STEP_S else USUAL_INTERVAL_S

    def _time_of(self, timestamp: float | None) -> float:
        if timestamp is None:
            if self._fps is None:
                return time.monotonic()
            return 0.0 if math.isnan(self._last_s) else self._last_s + 1 / self._fps
        return checked_timestamp(timestamp)
