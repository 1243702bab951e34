"""A tracker's one track: where its target is, and whether it is there at all."""

import math

from gearshift.runtime.images.boxes import iou_of_two
from gearshift.runtime.results import State
from gearshift.runtime.tracks.evidence import Evidence
from gearshift.runtime.tracks.track import Box, Track, centre_of, point_of, rescaled, resized_towards, shifted, size_of

MARGIN_PX = 10.0
"""How much of a box stays in the frame, and its least side, unless it started smaller."""
LEAST_SCORE = -1.0
"""A sighting under this is not followed."""
JUMP_IOU = 0.4
"""A sighting that overlaps the expected box less than this may be of something else."""
MATCH_MARGIN = 2.5
"""How near to its usual score the target must come after a jump or a miss."""
LOST_AFTER_S = 0.12
WEAK_DOUBT = 0.3
"""How fast doubt grows, against a miss, while the track is unbroken but the odds are against it."""
LOOK_S = (0.01, 0.1)
"""The least and the most time that one look vouches for, so that neither a stuck clock nor one bad frame decides."""
ANCHOR_MEMORY_S = 0.5
MOMENTUM = 0.5
SLIP_KEPT, SLIP_GAIN = 0.7, 0.4
FIRST_MISS, MISS_GAIN, MAX_MISS = 0.03, 0.4, 0.5


class Target(Track):
    """A track that a network is sent to look for, and that may be doubted or lost."""

    def __init__(self, xyxy: Box, frame_wh: tuple[int, int], size_smoothing: float) -> None:
        super().__init__(xyxy, seen_s=math.nan, confidence=1.0)
        self.anchor = xyxy
        """Where it was last seen, at its recent size: a box shrinks as its target slips out of sight."""
        self.state: State = "tracking"
        self.frame_wh = frame_wh
        self._size_smoothing = size_smoothing
        self._least_wh = min(size_of(xyxy)[0], MARGIN_PX), min(size_of(xyxy)[1], MARGIN_PX)
        self._slip = 0.0, 0.0
        """Its pixels a second beyond what flow says, as when it rolls or the background shows in its box."""
        self.miss = FIRST_MISS
        """The IoU that coasting has lately lost on it per frame."""
        self._doubt_s = 0.0
        self.in_doubt = False
        """Whether the track is broken, so that flow would follow something else."""
        self._coasted_frames = 0

    def expected(self, step_s: float) -> Box:
        """Return where to look for it on the next frame."""
        return self.predict(MOMENTUM * step_s)

    def predict(self, elapsed_s: float) -> Box:
        """Return where its velocity would take it."""
        return shifted(self.xyxy, (self.velocity.real, self.velocity.imag), elapsed_s)

    def coast_to(self, xyxy: Box, step_s: float) -> None:
        """Move it as optical flow says, and by what flow has lately missed."""
        self._step_to(shifted(xyxy, self._slip, step_s), step_s)
        self._coasted_frames += 1

    def see(self, xyxy: Box, evidence: Evidence, elapsed_s: float, step_s: float) -> None:
        """Take in a network's sighting, `elapsed_s` after the one before."""
        xyxy, frames = self.bounded(xyxy), self._coasted_frames + 1
        broken = self.in_doubt or evidence.score < LEAST_SCORE or iou_of_two(xyxy, self.xyxy) < JUMP_IOU
        self.in_doubt = broken and not evidence.matches(MATCH_MARGIN)
        if self._coasted_frames:
            self._learn_from_coasting(self.predict(step_s), xyxy, frames, step_s)
        self._coasted_frames = 0
        if evidence.score >= LEAST_SCORE:  # even in doubt: a centred look will tell more
            self._step_to(resized_towards(xyxy, self.xyxy, self._size_smoothing**frames), step_s)
        if self.in_doubt:
            self.halt()
        if self.in_doubt or evidence.score < 0:
            self._doubt(elapsed_s)
        else:
            self._believe(elapsed_s)

    def take_up(self, xyxy: Box) -> None:
        """Track it again from where it was found."""
        self.xyxy = self.anchor = self.bounded(xyxy)
        self.state, self._doubt_s, self.in_doubt = "tracking", 0.0, False
        self.halt()

    def halt(self) -> None:
        """Forget its motion."""
        self.velocity, self._slip = 0j, (0.0, 0.0)

    def rescale(self, frame_wh: tuple[int, int]) -> None:
        """Carry it over to frames of another size."""
        least, xyxy, anchor = (
            rescaled(box, self.frame_wh, frame_wh) for box in ((0, 0, *self._least_wh), self.xyxy, self.anchor)
        )
        self.frame_wh = frame_wh
        self._least_wh = min(max(least[2], 1), MARGIN_PX), min(max(least[3], 1), MARGIN_PX)
        self.xyxy, self.anchor = self.bounded(xyxy), self.bounded(anchor)

    def bounded(self, xyxy: Box) -> Box:
        """Return a box held in the frame and at its least size, as STARK does."""
        (x1, y1, x2, y2), (width, height), (least_w, least_h) = xyxy, self.frame_wh, self._least_wh
        left, top = min(max(x1, 0.0), width - least_w), min(max(y1, 0.0), height - least_h)
        return left, top, max(min(x2, width), left + least_w), max(min(y2, height), top + least_h)

    def _doubt(self, elapsed_s: float) -> None:
        self._doubt_s += min(max(elapsed_s, LOOK_S[0]) * (1 if self.in_doubt else WEAK_DOUBT), LOOK_S[1])
        self.state = "uncertain"
        if self._doubt_s >= LOST_AFTER_S:
            self.state, self.xyxy, self.in_doubt = "lost", self.anchor, True

    def _believe(self, elapsed_s: float) -> None:
        self.state, self._doubt_s = "tracking", 0.0
        anchor = resized_towards(self.xyxy, self.anchor, math.exp(-elapsed_s / ANCHOR_MEMORY_S))
        (x1, y1, x2, y2), (width, height) = anchor, self.frame_wh
        self.anchor = shifted(anchor, (min(max(-x1, 0), width - x2), min(max(-y1, 0), height - y2)))  # into the frame

    def _learn_from_coasting(self, coasted: Box, seen: Box, frames: int, step_s: float) -> None:
        overlap = iou_of_two(coasted, seen)
        self.miss += MISS_GAIN * (min(1 - overlap, MAX_MISS) / frames - self.miss)
        if overlap >= JUMP_IOU:
            (x, y), (coasted_x, coasted_y), gain = centre_of(seen), centre_of(coasted), SLIP_GAIN / (frames * step_s)
            across, down = self._slip
            self._slip = SLIP_KEPT * across + gain * (x - coasted_x), SLIP_KEPT * down + gain * (y - coasted_y)

    def _step_to(self, xyxy: Box, step_s: float) -> None:
        xyxy = self.bounded(xyxy)
        self.xyxy, self.velocity = xyxy, (point_of(xyxy) - point_of(self.xyxy)) / step_s
