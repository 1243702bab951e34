"""A tracker's one track: where its target is, and whether it is there at all."""

import math

from gearshift.runtime.images.boxes import iou_of_two
from gearshift.runtime.results import State
from gearshift.runtime.tracks.evidence import Evidence
from gearshift.runtime.tracks.track import (
    MOMENTUM_S,
    Box,
    Track,
    area_of,
    point_of,
    rescaled,
    resized_towards,
    shifted,
    size_of,
)

MARGIN_PX = 10.0
"""How much of a box stays in the frame, and its least side, unless it started smaller."""
LOST_DOUBT = 0.4
"""Doubt is the odds against the sightings, summed over their seconds."""
JUMP_IOU = 0.4
"""A sighting that overlaps the coasted box less than this says nothing of how flow slips."""
LOOK_S = (0.01, 0.1)
"""The least and the most time that one look vouches for, so that neither a stuck clock nor one bad frame decides."""
ANCHOR_MEMORY_S = 0.5
ABSENCE_COST, ABSENCE_S = 2.5, 0.5
"""What a sighting's log-odds lose once the target has long been unseen, and about how soon they do."""
BARE_ABSENCE_COST = 2.0
"""The same without an online model. A presence head alone seldom gives odds that could pay more."""
ANYWHERE_SIZES = 6.0
"""Beyond this distance from its course, one place is as unlikely as another."""
MOMENTUM = 0.5
VELOCITY_MEMORY_S = 0.1
SLIP_KEPT, SLIP_GAIN = 0.7, 0.4
FIRST_MISS, MISS_GAIN, MAX_MISS = 0.03, 0.4, 0.5


class Target(Track):
    """A track that a network is sent to look for, and that may be doubted or lost."""

    def __init__(
        self, xyxy: Box, frame_wh: tuple[int, int], size_smoothing: float, *, as_authors: bool = False
    ) -> None:
        super().__init__(xyxy, seen_s=math.nan, confidence=1.0)
        self.anchor = xyxy
        """Where it was last seen, at its recent size: a box shrinks as its target slips out of sight."""
        self.state: State = "tracking"
        self.frame_wh = frame_wh
        self._size_smoothing, self._as_authors = size_smoothing, as_authors
        width, height = (MARGIN_PX, MARGIN_PX) if as_authors else size_of(xyxy)
        self._least_wh = min(width, MARGIN_PX), min(height, MARGIN_PX)
        self._last_step = 0j
        """Its pixels a second over the last frame alone, which is what the next crop goes by."""
        self.slip = 0j
        """Its pixels a second beyond what flow says, as when it rolls or the background shows in its box."""
        self.miss = FIRST_MISS
        """The IoU that coasting has lately lost on it per frame."""
        self._course, self.unseen_s = 0j, 0.0
        """Its recent mean velocity, and the time since a network saw it for sure."""
        self._doubt = 0.0
        self._coasted_s = 0.0

    @property
    def in_doubt(self) -> bool:
        """Whether flow might follow something else."""
        return self.state != "tracking"

    def expected(self, ahead_s: float) -> Box:
        """Return where to look for it on a frame that it has yet to be moved to."""
        return shifted(self.xyxy, MOMENTUM * self._last_step * ahead_s)

    def rewind_to(self, earlier: "Target") -> None:
        """Undo the coasting since a copy was made."""
        self.xyxy, self.velocity = earlier.xyxy, earlier.velocity
        self._last_step, self._coasted_s = earlier._last_step, earlier._coasted_s

    def onward(self) -> Box:
        """Return where it would be by now, had it kept its course since it was last seen."""
        kept_s = MOMENTUM_S * (1 - math.exp(-self.unseen_s / MOMENTUM_S))
        return self._in_frame(shifted(self.anchor, self._course * kept_s))

    def odds(self, evidence: Evidence) -> float:
        """Return the log-odds of a sighting, by its looks, its time and its place."""
        detour = min(abs(point_of(evidence.xyxy) - point_of(box)) for box in (self.anchor, self.onward()))
        absent_s = self.unseen_s if self.in_doubt else min(self.unseen_s, LOOK_S[1])  # coasting is no absence
        absence = 1 - math.exp(-absent_s / ABSENCE_S)
        detour_sizes = min(detour / math.sqrt(area_of(self.anchor)), ANYWHERE_SIZES)
        cost = BARE_ABSENCE_COST if math.isnan(evidence.response) else ABSENCE_COST
        return evidence.score - cost * absence - math.log1p(detour_sizes)

    def coast_to(self, xyxy: Box, step_s: float) -> None:
        """Move it as optical flow says, and by what flow has lately missed."""
        self._step_to(shifted(xyxy, self.slip * step_s), step_s)
        self._coasted_s += step_s

    def see(self, evidence: Evidence, elapsed_s: float, step_s: float, ahead_s: float) -> None:
        """Follow a network's sighting, `elapsed_s` after the one before, until doubt has grown too great.

        Its frame is `ahead_s` on from the one that the target is at, and frames are `step_s` apart.
        """
        xyxy, odds, since_s = self.bounded(evidence.xyxy), self.odds(evidence), self._coasted_s + ahead_s
        frames = max(round(since_s / step_s), 1)
        if self._coasted_s:
            self._learn_from_coasting(shifted(self.xyxy, self._last_step * ahead_s), xyxy, frames, since_s)
        self._coasted_s = 0.0
        # Even a doubtful sighting is followed, since a centred look will tell more, but not in its size.
        kept = self._size_smoothing**frames if odds > 0 or self._as_authors else 1.0
        self._step_to(resized_towards(xyxy, self.xyxy, kept), ahead_s, since_s)
        if odds > 0:
            self._believe()
            return
        self._doubt -= odds * min(max(elapsed_s, LOOK_S[0]), LOOK_S[1])
        if self._doubt >= LOST_DOUBT and self.in_doubt:  # one bad look never decides
            self.state, self.xyxy = "lost", self.anchor
        else:
            self.state = "uncertain"
        self.halt()

    def take_up(self, xyxy: Box) -> None:
        """Track it again from where it was found."""
        self.xyxy = self.anchor = self.bounded(xyxy)
        self.state, self._doubt, self._course, self.unseen_s = "tracking", 0.0, 0j, 0.0
        self.end_trail()
        self.halt()

    def halt(self) -> None:
        """Forget its motion."""
        self.velocity = self._last_step = self.slip = 0j

    def rescale(self, frame_wh: tuple[int, int]) -> None:
        """Carry it over to frames of another size."""
        least, xyxy, anchor = (
            rescaled(box, self.frame_wh, frame_wh) for box in ((0, 0, *self._least_wh), self.xyxy, self.anchor)
        )
        self.frame_wh, self._course = frame_wh, 0j
        self._least_wh = min(max(least[2], 1), MARGIN_PX), min(max(least[3], 1), MARGIN_PX)
        self.xyxy, self.anchor = self.bounded(xyxy), self.bounded(anchor)
        self.end_trail()

    def bounded(self, xyxy: Box) -> Box:
        """Return a box held in the frame and at its least size, as STARK does."""
        (x1, y1, x2, y2), (width, height), (least_w, least_h) = xyxy, self.frame_wh, self._least_wh
        left, top = min(max(x1, 0.0), width - least_w), min(max(y1, 0.0), height - least_h)
        return left, top, max(min(x2, width), left + least_w), max(min(y2, height), top + least_h)

    def _believe(self) -> None:
        kept = math.exp(-self.unseen_s / ANCHOR_MEMORY_S)
        anchor = self._in_frame(resized_towards(self.xyxy, self.anchor, kept))
        self._course += (1 - kept) * ((point_of(anchor) - point_of(self.anchor)) / self.unseen_s - self._course)
        self.state, self.anchor, self.unseen_s, self._doubt = "tracking", anchor, 0.0, 0.0

    def _in_frame(self, xyxy: Box) -> Box:
        (x1, y1, x2, y2), (width, height) = xyxy, self.frame_wh
        return shifted(xyxy, complex(min(max(-x1, 0), width - x2), min(max(-y1, 0), height - y2)))

    def _learn_from_coasting(self, coasted: Box, seen: Box, frames: int, since_s: float) -> None:
        overlap = iou_of_two(coasted, seen)
        self.miss += MISS_GAIN * (min(1 - overlap, MAX_MISS) / frames - self.miss)
        if overlap >= JUMP_IOU:
            self.slip = SLIP_KEPT * self.slip + SLIP_GAIN * (point_of(seen) - point_of(coasted)) / since_s

    def _step_to(self, xyxy: Box, step_s: float, since_s: float = 0.0) -> None:
        """Put it in a box `step_s` later. Whatever its velocity does not explain has built up over `since_s`."""
        xyxy = self.bounded(xyxy)
        shift = point_of(xyxy) - point_of(self.xyxy)
        self.velocity += (shift - self.velocity * step_s) / (VELOCITY_MEMORY_S + max(step_s, since_s))
        self.xyxy, self._last_step = xyxy, shift / step_s if step_s else self._last_step
