"""A tracker's memory: its target, where to look for it, and what a network's sighting then means."""

import math
from collections.abc import Callable
from copy import copy
from dataclasses import replace
from functools import partial

import numpy as np

from gearshift.runtime.backends.base import Crop, Sighting
from gearshift.runtime.backends.crop import crop_around, stretch_for
from gearshift.runtime.bundle.manifest import Manifest, TrackerSettings
from gearshift.runtime.bundle.options import require_positive
from gearshift.runtime.images.boxes import iou_of_two
from gearshift.runtime.images.flow import NO_FLOW, STILL, CameraMotion, GreyPair, Motion, follow
from gearshift.runtime.images.frames import Frame
from gearshift.runtime.images.glance import FLAT_DEVIATION
from gearshift.runtime.loop.clock import USUAL_INTERVAL_S, Tick
from gearshift.runtime.loop.executors import Executor, Measurement, Request
from gearshift.runtime.loop.journey import Journey, Leg
from gearshift.runtime.loop.observing import Observation
from gearshift.runtime.policies.base import Reading
from gearshift.runtime.results import Tracking
from gearshift.runtime.support.stopwatch import Stopwatch
from gearshift.runtime.tracks.evidence import MAX_SCORE, Assessor, Evidence
from gearshift.runtime.tracks.recovery import Recovery, grey_patch
from gearshift.runtime.tracks.target import Target
from gearshift.runtime.tracks.track import Box, layout_of, point_of, shifted

DEFAULT_TEMPLATE_REFRESH_S = 200 / 30
"""STARK-ST's 200 frames, at 30 a second."""
LESSON_EVERY_S = 0.09
MOST_LEGS = 6


class Pursuit:
    """Follows one target from each `aim` to the next. Without `reacquire`, a lost one stays lost.

    Until it is lost, the authors' networks get their own loop: square crops on the last box, and every answer taken.
    """

    wants_camera = False

    def __init__(
        self,
        manifest: Manifest,
        executor: Executor,
        stopwatch: Stopwatch,
        reacquire: bool = True,
        template_refresh_s: float = DEFAULT_TEMPLATE_REFRESH_S,
    ) -> None:
        assert manifest.tracker is not None
        self._settings, self._executor, self._stopwatch = manifest.tracker, executor, stopwatch
        self._reacquire, self._as_authors = reacquire, not manifest.tracker.undo_rounding
        self._template_refresh_s = require_positive("template_refresh_s", template_refresh_s)
        self.has_target = False

    def reset(self) -> None:
        """Give up the target."""
        self.has_target = False

    def aim(self, xyxy: Box, frame: Frame, tier: str) -> Callable[[Observation], None]:
        """Return what starts on the target in a box. Any box will do."""
        return partial(self._start, xyxy, tier)

    def _start(self, xyxy: Box, tier: str, observation: Observation) -> None:
        """Take up the target in a box. `tier` is the first that will look for it."""
        settings, frame = self._settings, observation.frame
        self._stretch = 1.0 if self._as_authors else stretch_for(xyxy)
        self._executor.set_template(frame, self._crop(xyxy, settings.template_factor))
        self.target = Target(xyxy, frame.size_wh, settings.size_smoothing, as_authors=self._as_authors)
        self._likeness = grey_patch(observation.flow_grey(), self.target)
        """A recent grey picture of the target, which guides the search when it is lost."""
        self._recovery: Recovery | None = None
        self._journey: Journey | None = None
        self._ahead_s = 0.0
        """How far the newest frame is ahead of the one that the target is at."""
        self._presence, self._reacquired = 1.0 if settings.presence else math.nan, False
        self._looked_s, self._template_age_s, self._lesson_age_s = math.nan, 0.0, 0.0
        # Only here is the target sure to be there, so this look teaches what is usual of it.
        first = self._executor.run(self.request(tier, observation, scores=False)).answer
        self._journey = None
        self._assessor = Assessor(first, tier, xyxy)
        self.has_target = True

    def interrupt(self, observation: Observation) -> None:
        """Keep the target, but not its motion."""
        self.target.halt()
        if observation.previous_wh != observation.frame.size_wh:
            self.target.rescale(observation.frame.size_wh)
            self._recovery = None

    def follow(self, observation: Observation, with_change: bool) -> Motion:
        """Return where flow takes the target. One in doubt needs a network, unless nobody is looking for it."""
        assert observation.pair is not None
        if self.target.state == "lost":
            return replace(NO_FLOW, usable=not self._reacquire)
        motion = self._flow(observation.pair, observation.tick.usual_s)
        # Points can agree and all be wrong, so what coasting has lately missed counts as drift too.
        return replace(motion, usable=motion.usable and not self.target.in_doubt, drift=motion.drift + self.target.miss)

    def extrapolate(self, observation: Observation) -> Motion:
        """Leave the target to its own velocity."""
        return replace(NO_FLOW, usable=not self.target.in_doubt)

    def move(self, motion: Motion | None, observation: Observation) -> None:
        """Move the target to a frame."""
        self._reacquired, self._ahead_s, step_s = False, 0.0, observation.tick.usual_s
        self._coast(motion or NO_FLOW, step_s)
        if self._journey:
            self._journey.add(Leg(step_s, STILL, observation.pair if motion and motion.followed else None))

    def approach(self, camera: CameraMotion | None, observation: Observation) -> None:
        """Leave the target a frame behind, since a network finds it anywhere in its crop."""
        self._ahead_s = observation.tick.usual_s

    def request(self, tier: str, observation: Observation, scores: bool) -> Request:
        """Ask for a look where the target should be. While it is lost, each frame's one look goes to the search."""
        target, self._as_asked, self._journey = self.target, copy(self.target), Journey()
        self._asked_ahead_s = self._ahead_s
        if target.state != "lost":
            around = target.xyxy if self._as_authors else target.expected(self._ahead_s)
        elif self._reacquire:
            self._recovery = self._recovery or Recovery(target, self._likeness)
            around = self._recovery.next_box(observation.flow_grey())
        else:
            around = target.anchor
        return Request(tier, observation, self._crop(around, self._settings.search_factor), around=around)

    def apply(self, measurement: Measurement) -> Reading:
        """Follow a sighting, doubt it, or take a lost target up again; then catch up with the frames since."""
        assert self._journey is not None
        legs, self._journey = self._journey.legs(MOST_LEGS), None
        self.target.rewind_to(self._as_asked)
        reading = self._correct(measurement)
        for leg in legs:
            self._coast(self._flow(leg.pair, leg.step_s) if leg.pair else NO_FLOW, leg.step_s)
        return reading

    def _flow(self, pair: GreyPair, step_s: float) -> Motion:
        guess = (self.target.velocity - self.target.slip) * step_s  # it holds the camera's share already
        return follow(replace(pair, pan=0j), np.array([self.target.xyxy]), guess=guess)

    def _coast(self, motion: Motion, step_s: float) -> None:
        """Move the target where flow followed it, and else at its own velocity."""
        if (target := self.target).state != "lost":
            unfollowed = shifted(target.xyxy, (target.velocity - target.slip) * step_s)
            target.coast_to(motion.xyxy[0].tolist() if any(motion.followed) else unfollowed, step_s)

    def _correct(self, measurement: Measurement) -> Reading:
        sighting, request, target = measurement.answer, measurement.request, self.target
        observation = request.observation
        evidence, elapsed_s = self._evidence(measurement), self._since_look_s(observation)
        held, was_lost = target.xyxy, target.state == "lost"
        target.unseen_s += elapsed_s
        if not was_lost:
            target.see(evidence, elapsed_s, observation.tick.usual_s, self._asked_ahead_s)
            self._learn(measurement, evidence, elapsed_s)
        elif self._recovery and self._recovery.confirms(evidence):
            target.take_up(evidence.xyxy)
            self._recovery = None
        self._stopwatch.lap("decode")
        lost = target.state == "lost"
        self._looked_s, target.confidence = measurement.time_s, 0.0 if lost else sighting.confidence
        self._presence, self._reacquired = sighting.presence, was_lost and not lost
        if lost:
            return Reading(0, 0.0)
        target.seen_s = measurement.time_s
        size, edge_distance = layout_of([target.xyxy], observation.frame.size_wh)
        agreement = math.nan if was_lost else iou_of_two(held, target.xyxy)
        return Reading(1, sighting.confidence, size=size, edge_distance=edge_distance, agreement=agreement)

    def result(self, tick: Tick) -> Callable[..., Tracking]:
        """Return the target."""
        return partial(
            Tracking,
            xyxy=np.array(self.target.xyxy, np.float64),
            velocity=np.array([self.target.velocity.real, self.target.velocity.imag]) * tick.pace,
            state=self.target.state,
            confidence=self.target.confidence,
            presence=self._presence,
            reacquired=self._reacquired,
            trail=() if self.target.state == "lost" else self.target.extend_trail(tick.time_s),
        )

    def _since_look_s(self, observation: Observation) -> float:
        """Return the time since a network looked, or a frame's worth if the clock does not tell."""
        elapsed_s = (observation.time_s - self._looked_s) * observation.tick.pace
        return elapsed_s if elapsed_s > 0 else USUAL_INTERVAL_S

    def _crop(self, xyxy: Box, factor: float) -> Crop:
        return crop_around(xyxy, factor, self._stretch)

    def _evidence(self, measurement: Measurement) -> Evidence:
        sighting, request = measurement.answer, measurement.request
        assert request.crop and request.around
        # In a blind frame a network's answer is arbitrary, unless the target is the one thing that shows.
        if request.observation.health == "blind" and request.observation.flow_grey().std() < FLAT_DEVIATION:
            return Evidence(request.around, -MAX_SCORE)
        evidence = self._assessor.assess(sighting, request.tier, request.around)
        if not self._as_authors:
            return evidence
        return replace(evidence, xyxy=box_meant(sighting, request.crop, request.around, self._settings))

    def _learn(self, measurement: Measurement, evidence: Evidence, elapsed_s: float) -> None:
        """Renew what is due of the knowledge of the target, from a look that found it."""
        observation, target = measurement.request.observation, self.target
        self._template_age_s += elapsed_s
        self._lesson_age_s += elapsed_s
        # As in STARK-ST, a turn that comes when presence is under a half is missed.
        if (
            self._settings.second_template
            and self._template_age_s > self._template_refresh_s - observation.tick.usual_s / 2
        ):
            self._template_age_s = 0.0
            if evidence.score > 0 and target.state != "lost":
                crop = self._crop(target.xyxy, self._settings.template_factor)
                self._executor.set_template(observation.frame, crop, refresh=True)
        if target.state == "tracking" and self._lesson_age_s >= LESSON_EVERY_S:
            self._assessor.learn(measurement.answer, measurement.request.tier, evidence)
            self._likeness, self._lesson_age_s = grey_patch(observation.flow_grey(), target), 0.0


def box_meant(sighting: Sighting, crop: Crop, around: Box, settings: TrackerSettings) -> Box:
    """Return the box that a sighting means. The authors' networks take their crop as exactly centred."""
    rounding = point_of(around) - complex(crop.left + crop.side / 2, crop.top + crop.side / 2)
    return shifted(sighting.xyxy.tolist(), 0j if settings.undo_rounding else rounding)
