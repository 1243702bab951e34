"""Following one object by detection: a detector's memory, of which one track is reported."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from gearshift.runtime.bundle.options import DetectOptions
from gearshift.runtime.images.boxes import iou_matrix, iou_of_two
from gearshift.runtime.images.frames import Frame
from gearshift.runtime.loop.clock import Tick
from gearshift.runtime.loop.executors import Executor, Measurement, Request
from gearshift.runtime.loop.observing import Observation
from gearshift.runtime.policies.base import Reading
from gearshift.runtime.results import Tracking
from gearshift.runtime.support.errors import UsageError
from gearshift.runtime.tracks.association import looks_odds
from gearshift.runtime.tracks.objects import KnownObjects
from gearshift.runtime.tracks.quarry import Quarry
from gearshift.runtime.tracks.track import Box, rescaled

PICKED_IOU = 0.3


class Follower:
    """Follows the detection that a box picks, until the next `aim`. Without `reacquire`, a lost one stays lost."""

    wants_camera = True

    def __init__(
        self, objects: KnownObjects, executor: Executor, options: DetectOptions, reacquire: bool = True
    ) -> None:
        self._objects, self._executor, self._conf, self._reacquire = objects, executor, options.conf, reacquire
        self.follow, self.extrapolate, self.request = objects.follow, objects.extrapolate, objects.request
        self.move, self.approach = objects.move, objects.approach
        self.has_target = False

    def reset(self) -> None:
        """Give up the target."""
        self._objects.reset()
        self.has_target = False

    def aim(self, xyxy: Box, frame: Frame, tier: str) -> Callable[[Observation], None]:
        """Find the detection that a box means, or refuse it and change nothing. Return what then starts on it."""
        found = self._executor.run(Request(tier, Observation.of(frame))).answer
        overlaps = iou_matrix(np.array([xyxy]), found.xyxy[found.confidence > self._conf])[0]
        if overlaps.max(initial=0) < PICKED_IOU:
            raise UsageError(
                f"The detector finds nothing in that box at conf={self._conf:g}, among {len(overlaps)} objects in the "
                "frame. Draw it around an object of a class that it knows, or lower conf. To follow anything else, use "
                "STARK: a tracker's bundle, or the starter, which runs when no bundle is given."
            )

        def start(observation: Observation) -> None:
            self._objects.apply(Measurement(self.request(tier, observation, scores=False), found))
            known = [each for each in self._objects.objects if not each.last.is_twin]  # those go at the next look
            picked = max(known, key=lambda each: iou_of_two(each.xyxy, xyxy))
            self.quarry = Quarry(picked, known, self._objects.clock_s, self._reacquire)
            self._last_xyxy, self._was_lost, self.has_target = self.quarry.known.xyxy, False, True

        return start

    def interrupt(self, observation: Observation) -> None:
        """Hear of a break. In another scene the target is lost, until it is known again by its looks."""
        self._objects.interrupt(observation)
        self._last_xyxy = rescaled(self._last_xyxy, observation.previous_wh, observation.frame.size_wh)

    def apply(self, measurement: Measurement) -> Reading:
        """Correct every object, and decide which of them is the target."""
        objects, reading = self._objects, self._objects.apply(measurement)
        self.quarry.judge(objects.objects, objects.looked_s, objects.other_light)
        if self.quarry.state == "tracking":
            self._last_xyxy = self.quarry.known.last.xyxy
        return reading

    def result(self, tick: Tick) -> Callable[..., Tracking]:
        """Return the target."""
        quarry, known = self.quarry, self.quarry.known
        if known not in self._objects.shown():  # between looks it may leave the frame, or a cut may end its track
            quarry.state = "lost"
        lost, was_lost = quarry.state == "lost", self._was_lost
        self._was_lost = lost
        return partial(
            Tracking,
            xyxy=np.array(self._last_xyxy if lost else known.xyxy, np.float64),
            velocity=np.array((0.0, 0.0) if lost else self._objects.velocity_of(known, tick)),
            state=quarry.state,
            confidence=0.0 if lost else known.confidence,
            presence=0.0 if lost else 1 / (1 + math.exp(-float(looks_odds(np.array(quarry.unlikeness))))),
            reacquired=was_lost and not lost,
            trail=() if lost else known.extend_trail(self._objects.clock_s),
        )
