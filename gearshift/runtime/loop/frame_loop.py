"""One frame, from its pixels to its result: observe it, choose a tier, move the tracks, and measure them."""

import time
from collections.abc import Callable
from dataclasses import replace
from math import nan
from typing import Any, Generic, Protocol, TypeVar

from gearshift.runtime.bundle.fits import Lighting
from gearshift.runtime.bundle.manifest import COAST
from gearshift.runtime.images.flow import Motion
from gearshift.runtime.images.frames import as_frame
from gearshift.runtime.loop.executors import Executor, Measurement, Request
from gearshift.runtime.loop.observing import Observation, Observer
from gearshift.runtime.loop.scheduling import Scheduler
from gearshift.runtime.policies.base import Reading
from gearshift.runtime.results import FrameReport, Reason
from gearshift.runtime.support.stopwatch import Stopwatch

Result = TypeVar("Result", bound=FrameReport, covariant=True)


class Tracks(Protocol[Result]):
    """A task's memory of its objects: a detector's `KnownObjects`, or a tracker's `Pursuit`."""

    def reset(self) -> None:
        """Forget everything."""

    def interrupt(self, observation: Observation) -> None:
        """Hear that a frame does not follow on from the one before."""

    def wants_flow(self, tier: str, time_s: float) -> bool:
        """Tell whether the tracks are to be moved to a frame on which this network runs."""

    def follow(self, observation: Observation, with_change: bool) -> Motion:
        """Return where flow takes the tracks on a frame that has a `pair`. This changes nothing."""

    def extrapolate(self, observation: Observation) -> Motion:
        """Return where their own velocity takes them."""

    def move(self, motion: Motion, observation: Observation) -> None:
        """Move the tracks there."""

    def request(self, tier: str, observation: Observation, scores: bool) -> Request:
        """Return a network's job on a frame."""

    def apply(self, measurement: Measurement) -> Reading:
        """Correct the tracks by a network's answer, and reduce it to what a policy may know."""

    def result(self, time_s: float) -> Callable[..., Result]:
        """Return the task's result at a time, lacking only the fields of `FrameReport`."""


class FrameLoop(Generic[Result]):
    """Answers one stream, live or in replay, for either task."""

    def __init__(
        self,
        tracks: Tracks[Result],
        executor: Executor,
        scheduler: Scheduler,
        stopwatch: Stopwatch,
        lighting: Lighting | None = None,
        fps: float | None = None,
        rgb: bool = False,
    ) -> None:
        self.tracks, self.executor, self.scheduler, self.stopwatch = tracks, executor, scheduler, stopwatch
        self.observer = Observer(executor.grey, scheduler.may_need_flow, stopwatch, lighting, fps)
        self.rgb = rgb
        self.ran_flow = False
        """Whether the last frame paid for flow, whatever its tier."""

    def reset(self) -> None:
        """Forget the stream and its tracks."""
        self.observer.reset()
        self.scheduler.reset()
        self.tracks.reset()

    def update(self, image: Any, timestamp: float | None = None) -> Result:
        """Answer the next frame."""
        started_s = time.perf_counter()
        self.stopwatch.start_frame()
        self.ran_flow = False
        observation = self.observer.observe(as_frame(image, self.rgb), timestamp)
        try:
            tier, reason = self._answer(observation)
        except BaseException:
            self.scheduler.note_failure()
            raise
        return self._result(tier, reason, observation, started_s)

    def _answer(self, observation: Observation) -> tuple[str, Reason]:
        """Bring the tracks to a frame, by flow or by a network. Return which tier did, and why."""
        if observation.interruption:
            self.tracks.interrupt(observation)
        # A policy may read the motion before it chooses. Whether the tracks move depends only on which tiers run.
        motion = self._follow(observation, with_change=True) if self.scheduler.policy.needs_flow else None
        tier, reason = self.scheduler.choose(observation, motion)
        if tier == COAST:
            motion = self._move(observation, motion)
            if motion and motion.usable:
                self.scheduler.note_coast(motion)
                return tier, reason
            tier, reason = self.scheduler.network_in_place_of_coast(), observation.alarm or "flow"
        elif self.tracks.wants_flow(tier, observation.time_s):
            self._move(observation, motion)
        self._measure(tier, observation)
        return tier, reason

    def _move(self, observation: Observation, motion: Motion | None) -> Motion | None:
        if not (motion or self.scheduler.policy.by_flow) and observation.pair:
            motion = self.tracks.extrapolate(observation)
        if motion := motion or self._follow(observation, with_change=False):
            self.tracks.move(motion, observation)
            self.stopwatch.lap("coast")
        return motion

    def _follow(self, observation: Observation, with_change: bool) -> Motion | None:
        if observation.pair is None:
            return None
        self.stopwatch.lap("policy")
        motion, self.ran_flow = self.tracks.follow(observation, with_change), True
        self.stopwatch.lap("coast")
        return motion

    def _measure(self, tier: str, observation: Observation) -> None:
        monitor = self.observer.monitor
        scores = self.scheduler.policy.needs_scores or monitor.wants_novelty(observation.time_s)
        request = self.tracks.request(tier, observation, scores)
        self.stopwatch.lap("policy")
        measurement = self.executor.run(request)
        reading = self.tracks.apply(measurement)
        if request.scores:
            monitor.note_novelty(reading.novelty, measurement.time_s)
        if observation.pair is None:  # the tracks were of another picture, so this is no audit of them
            reading = replace(reading, agreement=nan)
        self.scheduler.note_look(measurement, reading)

    def _result(self, tier: str, reason: Reason, observation: Observation, started_s: float) -> Result:
        assert self.scheduler.last_look is not None
        result = self.tracks.result(observation.time_s)
        self.stopwatch.lap("policy")
        latency_ms = (time.perf_counter() - started_s) * 1000
        return result(
            timestamp=observation.time_s,
            tier=tier,
            reason=reason,
            latency_ms=latency_ms,
            age_s=observation.time_s - self.scheduler.last_look.time_s,
            health=observation.health,
            shifted_up=self.scheduler.policy.shifted_up,
            over_budget=self.scheduler.note_latency(tier, latency_ms),
        )
