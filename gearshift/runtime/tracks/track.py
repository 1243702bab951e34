"""One object, and the one way in which it moves: a Kalman filter on its centre and velocity.

A box here is four plain numbers and a vector is x + yj, which for a few objects are several times as quick as NumPy.
Variances are in the object's own sizes, the root of its area, so one set of constants serves near and far.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from gearshift.runtime.images.flow import CameraMotion
from gearshift.runtime.results import Trail

Box = tuple[float, float, float, float]
"""Corners in the frame's pixels."""

BOX_NOISE = 0.07
"""How far a network's box typically lies from the truth."""
FIRST_SPEED = 1.0
"""How fast something new may be moving, in sizes a second."""
SWERVE = 0.6
"""The variance that a second adds to a velocity."""
FLOW_SLIP = 0.06
"""The variance that a second of following by flow adds to a place."""
PARALLAX = 0.5
"""The share of the camera's motion by which an object may part from it: it is nearer, or the camera follows it."""
MOMENTUM_S = 2.0
"""How long something that is no longer seen is taken to keep going."""
TRAIL_S, TRAIL_STEP_S = 2.0, 0.09


@dataclass(slots=True, eq=False)
class Track:
    """Where an object is, how it moves, and when a network last saw it."""

    xyxy: Box
    seen_s: float
    confidence: float
    velocity: complex = 0j
    """Of its centre, in pixels a second, beside what the camera's motion adds."""
    spread: tuple[float, float, float] = (BOX_NOISE**2, 0.0, FIRST_SPEED**2)
    """The variance of its place, their covariance, and the variance of its velocity."""
    trail: Trail = ()
    trail_s: tuple[float, ...] = ()
    """The time of each of its points."""

    def drift(self, camera: CameraMotion, step_s: float, *, slowing: bool = False) -> None:
        """Move it with the camera, and at its own velocity."""
        x1, y1, x2, y2 = self.xyxy
        was = complex(x1 + x2, y1 + y2) / 2
        swept = camera.turn * was + camera.shift - was
        centre = was + swept + self.velocity * step_s
        zoom = abs(camera.turn) / 2
        x, y, across, down = centre.real, centre.imag, (x2 - x1) * zoom, (y2 - y1) * zoom
        self.xyxy = x - across, y - down, x + across, y + down
        (place, shared, speed), kept, swerve = self.spread, math.exp(-step_s / MOMENTUM_S), SWERVE * step_s
        self.spread = (
            place
            + abs(PARALLAX * swept) ** 2 / area_of(self.xyxy)
            + step_s * (2 * shared + step_s * (speed + swerve / 3)),
            (shared + step_s * (speed + swerve / 2)) * kept,
            speed * kept * kept + swerve,
        )
        if slowing:
            self.velocity *= kept

    def flow_to(self, xyxy: Box, camera: CameraMotion, step_s: float) -> None:
        """Put it where flow followed it, which also measures its velocity."""
        surprise = point_of(xyxy) - camera.turn * point_of(self.xyxy) - camera.shift - self.velocity * step_s
        place, shared, speed = self.spread
        speed += SWERVE * step_s
        gain_per_s = speed / (speed * step_s + FLOW_SLIP)
        kept = 1 - gain_per_s * step_s
        self.velocity += gain_per_s * surprise
        # Flow that parts from the velocity may have followed something else.
        self.spread = place + FLOW_SLIP * step_s + abs(surprise) ** 2 / area_of(xyxy), shared * kept, speed * kept
        self.xyxy = xyxy

    def correct(self, xyxy: Box, noise: float) -> None:
        """Move it towards a network's box, the further the less sure its own place is."""
        error, (place, shared, speed) = point_of(xyxy) - point_of(self.xyxy), self.spread
        # A box several deviations away shows that the object did what the filter did not allow for.
        place = max(place, abs(error) ** 2 / area_of(self.xyxy) / 4)
        gain, velocity_gain = place / (place + noise**2), shared / (place + noise**2)
        self.xyxy = blended(self.xyxy, xyxy, gain)
        self.velocity += velocity_gain * error
        self.spread = place * (1 - gain), shared * (1 - gain), speed - velocity_gain * shared

    def extend_trail(self, now_s: float) -> Trail:
        """Return its last seconds' trail, up to where it is now."""
        if self.trail_s and 0 <= now_s - self.trail_s[-1] < TRAIL_STEP_S:
            return (*self.trail, centre_of(self.xyxy))
        first = len(self.trail) - sum(0 <= now_s - time_s <= TRAIL_S for time_s in self.trail_s)
        self.trail, self.trail_s = (*self.trail[first:], centre_of(self.xyxy)), (*self.trail_s[first:], now_s)
        return self.trail

    def end_trail(self) -> None:
        """Forget its trail, which does not lead to where it is now."""
        self.trail = self.trail_s = ()


def point_of(xyxy: Box) -> complex:
    """Return a box's centre as x + yj."""
    return complex(xyxy[0] + xyxy[2], xyxy[1] + xyxy[3]) / 2


def area_of(xyxy: Box) -> float:
    """Return a box's area, which is taken to be at least a pixel."""
    return max((xyxy[2] - xyxy[0]) * (xyxy[3] - xyxy[1]), 1.0)


def centre_of(xyxy: Box) -> tuple[float, float]:
    """Return a box's centre."""
    return (xyxy[0] + xyxy[2]) / 2, (xyxy[1] + xyxy[3]) / 2


def size_of(xyxy: Box) -> tuple[float, float]:
    """Return a box's width and height."""
    return xyxy[2] - xyxy[0], xyxy[3] - xyxy[1]


def centred(centre: tuple[float, float], size_wh: tuple[float, float]) -> Box:
    """Return the box with this centre and size."""
    (x, y), (width, height) = centre, size_wh
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def shifted(xyxy: Box, by: complex) -> Box:
    """Return a box moved across and down."""
    return xyxy[0] + by.real, xyxy[1] + by.imag, xyxy[2] + by.real, xyxy[3] + by.imag


def blended(xyxy: Box, other: Box, share: float) -> Box:
    """Return a box that has gone a share of the way to another."""
    (x1, y1, x2, y2), (left, top, right, bottom) = xyxy, other
    return x1 + share * (left - x1), y1 + share * (top - y1), x2 + share * (right - x2), y2 + share * (bottom - y2)


def resized_towards(xyxy: Box, other: Box, share: float) -> Box:
    """Return a box on the same centre, whose size has gone a share of the way to another's."""
    return centred(centre_of(xyxy), size_of(blended(xyxy, other, share)))


def rescaled(xyxy: Box, old_wh: tuple[int, int], new_wh: tuple[int, int]) -> Box:
    """Return a box in the pixels of a frame of another size."""
    wider, higher = new_wh[0] / old_wh[0], new_wh[1] / old_wh[1]
    return xyxy[0] * wider, xyxy[1] * higher, xyxy[2] * wider, xyxy[3] * higher


def layout_of(boxes: Sequence[Sequence[float]], size_wh: tuple[int, int]) -> tuple[float, float]:
    """Return the boxes' mean size and mean distance from the edge, as `Reading` defines them."""
    (width, height), sizes, distances = size_wh, 0.0, 0.0
    for x1, y1, x2, y2 in boxes:
        sizes += math.sqrt(max(x2 - x1, 0) * max(y2 - y1, 0) / (width * height))
        distances += min(x1 / width, y1 / height, 1 - x2 / width, 1 - y2 / height)
    return (sizes / len(boxes), distances / len(boxes)) if boxes else (math.nan, math.nan)
