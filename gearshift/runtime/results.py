"""What `update` returns."""

from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from gearshift.runtime.images.boxes import xyxy_to_xywh
from gearshift.runtime.policies.base import Health
from gearshift.runtime.support.errors import UsageError
from gearshift.runtime.support.timestamps import checked_timestamp

if TYPE_CHECKING:
    from typing_extensions import Self

Reason = Literal["policy", "start", "size", "gap", "cut", "health", "floor", "audit", "flow", "budget"]
State = Literal["tracking", "uncertain", "lost"]
Trail = tuple[tuple[float, float], ...]
"""Where a box's centre has been in the last seconds, the oldest first."""


@dataclass(frozen=True, kw_only=True)
class FrameReport:
    """How a frame was answered. Both tasks' results have these fields."""

    timestamp: float
    """The frame's time in seconds."""
    tier: str
    latency_ms: float
    age_s: float
    """The time since a network looked, counted from the frame that it saw."""
    health: Health
    reason: Reason
    """Why this tier ran: "policy", or what overruled it."""
    shifted_up: bool
    """Whether `auto` is being more careful than it was calibrated to be."""
    over_budget: bool


@dataclass(frozen=True, kw_only=True)
class Detections(FrameReport):
    """What a detector found in one frame: a row per object, the most confident first. The arrays are the caller's."""

    xyxy: np.ndarray
    """(n, 4) corners in the frame's pixels."""
    confidence: np.ndarray
    class_id: np.ndarray
    track_id: np.ndarray
    velocity: np.ndarray
    """(n, 2) of each box's centre, in the picture's pixels a second."""
    unseen_s: np.ndarray
    """The time since a network last saw each object."""
    tracked_s: np.ndarray
    """The time since a network first saw it."""
    aleatoric: np.ndarray
    """From 0 to 1, how hard the object is to see. NaN where it was not scored, like the next two."""
    epistemic: np.ndarray
    """From 0 to 1, how unlike the calibration's objects it is."""
    iou_interval: np.ndarray
    """(n, 2) bounds on the box's IoU with the truth, or with the strongest tier: see `interval_reference`."""
    ambiguous: np.ndarray
    interval_reference: str | None
    class_names: tuple[str, ...] = field(repr=False)
    """Indexed by `class_id`."""
    trails: tuple[Trail, ...] = field(repr=False)

    def __len__(self) -> int:
        return len(self.xyxy)

    @property
    def xywh(self) -> np.ndarray:
        """(n, 4) left, top, width and height."""
        return xyxy_to_xywh(self.xyxy)

    def at(self, timestamp: float) -> "Self":
        """Return this result moved to another time, such as the moment of acting on it."""
        later, elapsed_s = _moved(self, timestamp)
        return replace(later, unseen_s=self.unseen_s + elapsed_s, tracked_s=self.tracked_s + elapsed_s)

    def to_supervision(self) -> Any:
        """Return these as `supervision.Detections`."""
        names = np.array([self.class_names[index] for index in self.class_id], str)
        data = {"class_name": names, "aleatoric": self.aleatoric, "epistemic": self.epistemic}
        return _to_supervision(self.xyxy, self.confidence, self.class_id, self.track_id, data)


@dataclass(frozen=True, kw_only=True)
class Tracking(FrameReport):
    """Where the target is in one frame. The array is the caller's."""

    xyxy: np.ndarray
    """(4,) corners in the frame's pixels. While the target is lost, where it was last seen."""
    velocity: np.ndarray
    """(2,) of the box's centre, in the picture's pixels a second; 0 while the target is lost."""
    state: State
    confidence: float
    """From 0 to 1, how sharp the last network's corner heatmaps were; 0 while the target is lost."""
    presence: float
    """From 0 to 1, the last network's belief that its box holds the target; NaN without a presence head."""
    reacquired: bool
    """Whether a lost target was taken up again on this frame."""
    trail: Trail = field(default=(), repr=False)

    @property
    def xywh(self) -> np.ndarray:
        """(4,) left, top, width and height."""
        return xyxy_to_xywh(self.xyxy)

    def at(self, timestamp: float) -> "Self":
        """Return this result moved to another time, such as the moment of acting on it."""
        return _moved(self, timestamp)[0]

    def to_supervision(self) -> Any:
        """Return this as `supervision.Detections`, which are empty while the target is lost."""
        rows = slice(0 if self.state == "lost" else 1)
        xyxy, confidence = np.array([self.xyxy], np.float32), np.array([self.confidence], np.float32)
        return _to_supervision(xyxy[rows], confidence[rows], np.zeros(1, int)[rows], np.ones(1, int)[rows], {})


def _moved(result: Any, timestamp: float) -> tuple[Any, float]:
    """Return a copy of either task's result with its boxes at another time, and how much later that is."""
    elapsed_s = checked_timestamp(timestamp) - result.timestamp
    xyxy = result.xyxy + np.tile(result.velocity, 2) * elapsed_s
    return deepcopy(replace(result, timestamp=timestamp, xyxy=xyxy, age_s=result.age_s + elapsed_s)), elapsed_s


def _to_supervision(
    xyxy: np.ndarray, confidence: np.ndarray, class_id: np.ndarray, track_id: np.ndarray, data: dict[str, Any]
) -> Any:
    """Return rows as `supervision.Detections`, whose arrays are its own since some of its tools work in place."""
    try:
        import supervision
    except ModuleNotFoundError as error:
        raise UsageError("This needs the supervision package. Run: pip install supervision") from error
    rows = supervision.Detections(xyxy=xyxy, confidence=confidence, class_id=class_id, tracker_id=track_id, data=data)
    return deepcopy(rows)
