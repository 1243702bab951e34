"""One frame, from its pixels to its result: observe it, choose a tier, move the tracks, and measure them."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from math import nan
from typing import Any, Generic, Protocol, TypeVar

from gearshift.runtime.bundle.fits import Lighting
from gearshift.runtime.bundle.manifest import COAST
from gearshift.runtime.images.flow import STILL, CameraMotion, Motion, camera_motion
from gearshift.runtime.images.frames import as_frame
from gearshift.runtime.loop.clock import Clock, Tick
from gearshift.runtime.loop.executors import Executor, Measurement, Request
from gearshift.runtime.loop.observing import Observation, Observer
from gearshift.runtime.loop.scheduling import Scheduler
from gearshift.runtime.policies.base import Health, Reading
from gearshift.runtime.results import FrameReport, Reason
from gearshift.runtime.support.stopwatch import Stopwatch

Result = TypeVar("Result", bound=FrameReport, covariant=True)


class Tracks(Protocol[Result]):
    """A task's memory of its objects: a detector's `KnownObjects`, or a tracker's `Pursuit` or `Follower`."""

    @property
    def wants_camera(self) -> bool:
        """Whether the camera's motion is to be measured on a frame that a network sees, too."""

    def reset(self) -> None:
        """Forget everything."""

    def interrupt(self, observation: Observation) -> None:
        """Hear that a frame does not follow on from the one before."""

    def follow(self, observation: Observation, with_change: bool) -> Motion:
        """Return where flow takes the tracks on a frame that has a `pair`. This changes nothing."""

    def extrapolate(self, observation: Observation) -> Motion:
        """Return the motion that leaves them to their own velocity."""

    def move(self, motion: Motion | None, observation: Observation) -> None:
        """Move the tracks to a frame that they must answer by themselves. Across a break there is no motion."""

    def approach(self, camera: CameraMotion | None, observation: Observation) -> None:
        """Move them to a frame that a network is about to see, for which they need be only near."""

    def request(self, tier: str, observation: Observation, scores: bool) -> Request:
        """Return a network's job on the frame that they are at."""

    def apply(self, measurement: Measurement) -> Reading:
        """Correct them by the answer to the last request, however late, and reduce it to what a policy may know."""

    def result(self, tick: Tick) -> Callable[..., Result]:
        """Return the task's result, lacking only the fields of `FrameReport`."""


@dataclass(frozen=True, slots=True)
class Answered:
    """Which tier answered a frame, and why."""

    tier: str
    reason: Reason
    background_ms: float = 0.0


class FrameLoop(Generic[Result]):
    """Answers one stream, live or in replay, for either task. A frame that gets a network waits for it."""

    live = False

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
        for_flow = self.live or scheduler.may_need_flow or tracks.wants_camera
        self.observer = Observer(executor.grey, for_flow, stopwatch, lighting, Clock(fps, live=self.live))
        self.rgb = rgb
        self.looked_s: float | None = None
        """The time of the last frame whose objects are known, from a network or from the user."""
        self.ran_flow = False
        """Whether the last frame paid for flow on its boxes, whatever its tier."""

    def reset(self) -> None:
        """Forget the stream and its tracks."""
        self.drop()
        self.observer.reset()
        self.scheduler.reset()
        self.tracks.reset()
        self.looked_s = None

    def drop(self) -> None:
        """Give up any request in flight. Here there never is one."""

    def update(self, image: Any, timestamp: float | None = None) -> Result:
        """Answer the next frame."""
        started_s = time.perf_counter()
        self.stopwatch.start_frame()
        self.ran_flow = False
        observation = self.observer.observe(as_frame(image, self.rgb), timestamp)
        try:
            answered = self._answer(observation)
        except BaseException:
            self.drop()
            self.scheduler.note_failure()
            raise
        return self.report(answered, observation, started_s)

    def report(self, answered: Answered, observation: Observation, started_s: float) -> Result:
        """Return the result of a frame that the tracks have been brought to."""
        assert self.looked_s is not None
        tick, result = observation.tick, self.tracks.result(observation.tick)
        self.stopwatch.lap("policy")
        latency_ms = (time.perf_counter() - started_s) * 1000
        return result(
            timestamp=tick.time_s - tick.behind_s,
            tier=answered.tier,
            reason=answered.reason,
            latency_ms=latency_ms,
            age_s=tick.time_s - self.looked_s,
            health=self._health(observation),
            shifted_up=self.scheduler.policy.shifted_up,
            over_budget=self.scheduler.note_latency(answered.tier, latency_ms, answered.background_ms),
        )

    def _answer(self, observation: Observation) -> Answered:
        """Bring the tracks to a frame, by coasting or by a network."""
        self.scheduler.note_frame(observation)
        if observation.interruption:
            self.tracks.interrupt(observation)
        # A policy may read the motion before it chooses. How the tracks move depends only on which tiers run.
        motion = self._follow(observation, with_change=True) if self.scheduler.policy.needs_flow else None
        tier, reason = self.scheduler.choose(observation, motion)
        if tier == COAST:
            if (motion := motion or self._coasting(observation)) and motion.usable:
                self.tracks.move(motion, observation)
                self.stopwatch.lap("coast")
                self.scheduler.note_coast(motion)
                return Answered(tier, reason)
            tier, reason = self.scheduler.network_in_place_of_coast(), observation.alarm or "flow"
        self.tracks.approach(motion.camera if motion else self._camera_motion(observation), observation)
        self._apply(self.executor.run(self._request(tier, observation)))
        return Answered(tier, reason)

    def _coasting(self, observation: Observation) -> Motion | None:
        if observation.pair and not self.scheduler.policy.by_flow:
            return self.tracks.extrapolate(observation)
        return self._follow(observation, with_change=False)

    def _follow(self, observation: Observation, with_change: bool) -> Motion | None:
        if observation.pair is None:
            return None
        self.stopwatch.lap("policy")
        motion, self.ran_flow = self.tracks.follow(observation, with_change), True
        self.stopwatch.lap("coast")
        return motion

    def _camera_motion(self, observation: Observation) -> CameraMotion | None:
        if observation.pair is None:
            return None
        return camera_motion(observation.pair) if self.scheduler.policy.by_flow and self.tracks.wants_camera else STILL

    def _request(self, tier: str, observation: Observation) -> Request:
        scores = self.scheduler.policy.needs_scores or self.observer.monitor.wants_novelty(observation.time_s)
        request = self.tracks.request(tier, observation, scores)
        self.stopwatch.lap("policy")
        return request

    def _apply(self, measurement: Measurement, frames_since: int = 0, drift_since: float = 0.0) -> None:
        reading, request = self.tracks.apply(measurement), measurement.request
        if request.scores:
            self.observer.monitor.note_novelty(reading.novelty, measurement.time_s)
        if request.observation.pair is None:  # the tracks were of another picture, so this is no audit of them
            reading = replace(reading, agreement=nan)
        self.scheduler.note_look(measurement, reading, frames_since, drift_since)
        self.looked_s = measurement.time_s

    def _health(self, observation: Observation) -> Health:
        return observation.health
