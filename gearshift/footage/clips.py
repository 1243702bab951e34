"""Stretches of footage that can be read again and again, with their labels."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from gearshift.footage.folders import entries
from gearshift.footage.labels.files import read_object_labels, read_target_labels
from gearshift.footage.labels.fit import require_labels_fit
from gearshift.footage.labels.kinds import ObjectLabels, TargetLabels
from gearshift.footage.sources.images import images_of
from gearshift.footage.sources.opening import open_whole
from gearshift.footage.sources.source import TimedFrame
from gearshift.runtime.images.frames import as_frame
from gearshift.runtime.images.region import Region
from gearshift.runtime.support.errors import FootageError, UsageError
from gearshift.runtime.support.files import sha256_of


@dataclass(frozen=True)
class LabelFile:
    """Where a clip's labels are, and which frames of the footage they describe."""

    path: Path
    many_objects: bool  # MOTChallenge rows, rather than one target's box for each frame
    first_frame: int
    frame_count: int


@dataclass(frozen=True)
class Clip:
    """Frames `start` to `start + frame_count` of a video, an image folder or a bag. `find_clips` makes them."""

    name: str
    path: Path
    fps: float
    frame_count: int
    start: int = 0
    label_file: LabelFile | None = None
    topic: str | None = None
    retimed: bool = False  # frames are timed by `fps` rather than by the file
    fps_is_assumed: bool = False  # neither the footage nor the user states a rate
    region: Region | None = None  # frames and labels are cut to it, and are in its pixels

    def frames(self) -> Iterator[TimedFrame]:
        """Yield exactly `frame_count` frames, indexed from 0 and with the times that they have in the file."""
        with open_whole(self.path, self.topic, self.fps if self.retimed else None) as source:
            frames = source.starting_at(self.start)
            for index in range(self.frame_count):
                if (frame := next(frames, None)) is None:
                    raise FootageError(
                        f"{self.path} ends after {self.start + index} of {self.start + self.frame_count} frames. "
                        "It is damaged, or has changed since it was opened. Copy or encode it again."
                    )
                pixels = self.region.cut(as_frame(frame.pixels)).pixels if self.region else frame.pixels
                yield TimedFrame(pixels, frame.timestamp_s, index)

    def labels(self) -> TargetLabels | ObjectLabels | None:
        """Read the labels, so that row 0 belongs to the first of `frames()`. Refuse those of other footage."""
        if self.label_file is None:
            return None
        read = read_object_labels if self.label_file.many_objects else read_target_labels
        start = self.start - self.label_file.first_frame
        (first,) = replace(self, start=self.label_file.first_frame, frame_count=1, region=None).frames()
        height, width = first.pixels.shape[:2]
        labels = read(self.label_file.path, self.label_file.frame_count, (width, height))
        used = range(start, start + self.frame_count)
        require_labels_fit(self.label_file.path, labels, (width, height), used)
        labels = labels.cut(used.start, used.stop)
        if self.region is None:
            return labels
        return labels.within(
            replace(self.region, right=min(self.region.right, width), bottom=min(self.region.bottom, height))
        )

    def cut(self, start: int, stop: int | None = None) -> Clip:
        """Return part of this clip, chosen as in a slice."""
        kept = range(self.frame_count)[start:stop]
        if not kept:
            raise UsageError(f"{self.name} has {self.frame_count} frames, so none lie from {start} to {stop}.")
        return replace(self, start=self.start + kept.start, frame_count=len(kept))

    def fingerprint(self) -> str:
        """Return a short key that changes with the footage, its timing, range or region, without reading any frame."""
        files = (images_of(self.path) or entries(self.path)) if self.path.is_dir() else [self.path]
        stamps = [(path.name, (status := path.stat()).st_size, status.st_mtime_ns) for path in files]
        facts = str(self.path.resolve()), stamps, self.topic, self.fps, self.retimed, self.start, self.frame_count
        return sha256_of(ascii((*facts, self.region)).encode())[:20]
