"""What every frame gives cheaply, before any network is chosen."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from gearshift.runtime.bundle.fits import Lighting
from gearshift.runtime.images.flow import GREY_LONG_SIDE, GreyPair
from gearshift.runtime.images.frames import Frame, fit_within
from gearshift.runtime.images.glance import Glance, Sequel
from gearshift.runtime.loop.clock import Clock, Tick
from gearshift.runtime.loop.health import HEALTH_LONG_SIDE, HealthMonitor
from gearshift.runtime.policies.base import Health
from gearshift.runtime.results import Reason
from gearshift.runtime.support.stopwatch import Stopwatch

DIFFERENCE_SHARE = 0.6
SEAMLESS = Sequel()
Shrink = Callable[[Frame, tuple[int, int]], np.ndarray]
"""Makes a frame grey at a width and height, on the host."""


@dataclass(frozen=True, slots=True)
class Observation:
    """One frame, and how it follows on from the frame before."""

    frame: Frame
    tick: Tick
    flow_grey: Callable[[], np.ndarray]
    """Returns the frame grey at the size for flow, which a stream on one network has yet to make."""
    grey: np.ndarray | None = None
    """The frame small and grey, as the health checks saw it."""
    brightness: float = 0.0
    health: Health = "ok"
    pair: GreyPair | None = None
    """This frame and the one before, unless there is none or the stream broke between them."""
    interruption: Reason | None = None
    """How it broke: "start" (time went far back), "size", "gap", or "cut" (another scene or light)."""
    sequel: Sequel = SEAMLESS
    health_changed: bool = False
    previous_wh: tuple[int, int] = (0, 0)

    @classmethod
    def of(cls, frame: Frame) -> "Observation":
        """Return a frame that belongs to no stream, for a network to see."""
        return cls(frame, Tick(0.0, 0.0), lambda: np.empty((0, 0), np.uint8))

    @property
    def time_s(self) -> float:
        """When the frame was taken."""
        return self.tick.time_s

    @property
    def alarm(self) -> Reason | None:
        """What calls for the strongest tier on this frame, if anything does."""
        return self.interruption or ("health" if self.health_changed else None)


class Observer:
    """Times one stream's frames, and watches its health."""

    def __init__(
        self, shrink: Shrink, for_flow: bool, stopwatch: Stopwatch, lighting: Lighting | None, clock: Clock
    ) -> None:
        self._shrink, self._for_flow, self._stopwatch = shrink, for_flow, stopwatch
        self._clock = clock
        self.monitor = HealthMonitor(lighting)
        self.reset()

    def reset(self, size_wh: tuple[int, int] | None = None) -> None:
        """Forget the stream. `size_wh` is that of a frame which came before it."""
        self._clock.reset()
        self.monitor.reset()
        self._glance: Glance | None = None
        self._scene: Glance | None = None
        """The last frame that showed anything. A blind one is of no scene, so it is no cut from this one."""
        self._size_wh, self._usual_difference = size_wh, 0.0

    def observe(self, frame: Frame, timestamp: Any) -> Observation:
        """Take in the next frame. One that is refused changes nothing."""
        grey = self._grey(frame, GREY_LONG_SIDE if self._for_flow else HEALTH_LONG_SIDE)
        self._stopwatch.lap("prepare")
        tick, glance = self._clock.tick(timestamp), Glance(grey)
        before, previous_wh = self._glance, self._size_wh or frame.size_wh
        self._glance, self._size_wh = glance, frame.size_wh
        interruption: Reason | None = None
        health_changed, sequel = self.monitor.see(glance, tick.time_s), self._sequel(glance, before)
        if tick.restarted:
            before, interruption = None, "start"
        elif previous_wh != frame.size_wh:
            before, interruption = None, "size"
        elif tick.after_gap:
            interruption = "gap"
        elif sequel.other_scene or sequel.other_light:
            interruption = "cut"
        return Observation(
            frame,
            tick,
            flow_grey=lambda: grey if self._for_flow else self._grey(frame, GREY_LONG_SIDE),
            grey=grey,
            brightness=glance.brightness,
            health=self.monitor.health,
            pair=GreyPair(before.grey, grey, frame.size_wh, sequel.pan) if before and not interruption else None,
            interruption=interruption,
            sequel=sequel,
            health_changed=health_changed,
            previous_wh=previous_wh,
        )

    def _sequel(self, glance: Glance, before: Glance | None) -> Sequel:
        scene, blind = self._scene, self.monitor.health == "blind"
        self._scene = scene if blind else glance
        if before is None:
            return SEAMLESS
        sequel = glance.after(before, self._usual_difference)
        if before is scene and not blind:
            if not sequel.other_light or sequel.other_scene:
                self._usual_difference += DIFFERENCE_SHARE * (glance.difference_from(before) - self._usual_difference)
            return sequel
        other_scene = not blind and scene is not None and glance.after(scene).other_scene
        return Sequel(other_scene, other_light=sequel.other_light or sequel.other_scene)

    def _grey(self, frame: Frame, long_side: int) -> np.ndarray:
        return self._shrink(frame, fit_within(frame.size_wh, long_side))
