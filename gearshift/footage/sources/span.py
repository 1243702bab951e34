"""The part of a source that `--start` and `--frames` choose."""

import math
from collections.abc import Generator
from itertools import islice
from numbers import Integral, Real

from gearshift.footage.sources.source import Source, TimedFrame
from gearshift.runtime.support.errors import UsageError


def check_span(start_s: float, frames: int | None) -> None:
    """Refuse a start or a count that chooses no frame of any footage."""
    if not (isinstance(start_s, Real) and 0 <= start_s < math.inf):
        raise UsageError(f"The start must be a number of seconds, 0 or more, not {start_s!r}.")
    if frames is not None and not (isinstance(frames, Integral) and frames > 0):
        raise UsageError(f"The number of frames must be a whole number above 0, not {frames!r}.")


class Span(Source):
    """At most `frames` frames, from `start_s` after the first. Each keeps its index and its time."""

    def __init__(self, whole: Source, start_s: float, frames: int | None) -> None:
        self.name, self.fps, self.fps_is_assumed, self.live = whole.name, whole.fps, whole.fps_is_assumed, whole.live
        self._whole, self._start_s, self._limit = whole, start_s, frames
        self._first = 0 if whole.live else whole.index_at(start_s)
        left = None if whole.frame_count is None else whole.frame_count - self._first
        self.frame_count = min((count for count in (left, frames) if count and count > 0), default=None)

    def close(self) -> None:
        self._whole.close()

    def _read(self, start: int) -> Generator[TimedFrame, None, None]:
        frames = self._whole.starting_at(self._first + start)
        wanted = (frame for frame in frames if not self.live or frame.timestamp_s >= self._start_s)
        frame = None
        for frame in islice(wanted, self._limit):
            self.dropped = self._whole.dropped
            yield frame
        if frame is None and not self.live:
            raise UsageError(f"{self.name} ends before {self._start_s:g} s. Give an earlier --start.")
