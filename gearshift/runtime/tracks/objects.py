"""A detector's memory: the objects that it knows, with identities that survive coasting and switches."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, count, islice, repeat
from math import nan

import numpy as np

from gearshift.runtime.bundle.manifest import Manifest
from gearshift.runtime.images.boxes import first_come
from gearshift.runtime.images.flow import Motion, follow
from gearshift.runtime.loop.clock import Tick
from gearshift.runtime.loop.executors import Measurement, Request
from gearshift.runtime.loop.observing import Observation
from gearshift.runtime.policies.base import Reading
from gearshift.runtime.results import Detections
from gearshift.runtime.scores.rating import Rating
from gearshift.runtime.support.stopwatch import Stopwatch
from gearshift.runtime.tracks.association import covered, overlapping, parts_of
from gearshift.runtime.tracks.track import Box, Track, blended, layout_of, rescaled
from gearshift.runtime.tracks.uncertainty import UNRATED, Uncertainty

AGREEING_IOU = 0.5
REMEMBERED_S = 1.5
"""How long an unseen object keeps its identity: longer than the wait for the strongest tier."""
CARRIED_S = 1.1
"""How long a weak tier's silence about what a stronger one saw is overlooked."""
MIN_SHARE_IN_FRAME = 0.3
VELOCITY_MEMORY_S = 0.1
HELD_SHARE, HELD_SHARE_OF_STRONGER = 0.3, 0.5
"""The weight of a coasted box against the new one that agrees with it; more if a stronger tier had placed it."""


@dataclass(slots=True, eq=False)
class KnownObject(Track):
    """A detector's track."""

    class_id: int = 0
    rank: int = 0
    """The place, from the weakest, of the strongest tier that its box goes back to."""
    rating: Rating = UNRATED
    first_seen_s: float = 0.0
    track_id: int = 0
    share_in_frame: float = 1.0
    """How much of it has not left the frame since it was seen."""

    def coast_to(self, xyxy: Box, observation: Observation) -> None:
        """Move it without a network, and cut it to the frame."""
        self.move_to(xyxy, observation.tick.step_s, VELOCITY_MEMORY_S)
        (x1, y1, x2, y2), (width, height) = xyxy, observation.frame.size_wh
        self.xyxy = left, top, right, bottom = max(x1, 0.0), max(y1, 0.0), min(x2, width), min(y2, height)
        self.share_in_frame *= max(right - left, 0.0) * max(bottom - top, 0.0) / max((x2 - x1) * (y2 - y1), 1e-9)

    def take_after(self, held: "KnownObject", *, merge: bool) -> None:
        """Go on from the track that it agrees with. One that flow brought here errs in its own way, so they merge."""
        self.velocity = held.velocity
        if merge:
            self.xyxy = blended(self.xyxy, held.xyxy, HELD_SHARE_OF_STRONGER if held.rank > self.rank else HELD_SHARE)
            self.rank = max(self.rank, held.rank)


class KnownObjects:
    """The objects being reported, the most confident first, and those lately unseen that may come back."""

    def __init__(self, manifest: Manifest, max_det: int, uncertainty: Uncertainty, stopwatch: Stopwatch) -> None:
        self.ranks = {tier: rank for rank, tier in enumerate(manifest.tier_names)}
        self._class_names, self._max_det = manifest.class_names, max_det
        self._uncertainty, self._stopwatch = uncertainty, stopwatch
        self.reset()

    def reset(self) -> None:
        """Forget every object, and count identities from 1 again."""
        self.shown: list[KnownObject] = []
        self._unseen: list[KnownObject] = []
        self._identities = count(1)
        self._moved_on: Tick | None = None
        """The last frame to which flow moved them, if no network has answered since."""

    def interrupt(self, observation: Observation) -> None:
        """Follow the frame to a new size. After any other break, nothing that was known still holds."""
        if observation.interruption != "size":
            self.shown, self._unseen = [], []
        for known in (*self.shown, *self._unseen):
            known.xyxy, known.velocity = rescaled(known.xyxy, observation.previous_wh, observation.frame.size_wh), None

    def wants_flow(self, tier: str, time_s: float) -> bool:
        """Tell whether the objects have something to add to a tier's answer: they coasted, or a stronger saw them."""
        return bool(self.shown and self._moved_on) or bool(self._seen_by_stronger(tier, time_s))

    def follow(self, observation: Observation, with_change: bool) -> Motion:
        """Return where flow, or else the camera's motion, takes the reported objects."""
        assert observation.pair is not None
        return follow(observation.pair, _boxes(self.shown), with_camera=True, with_change=with_change)

    def extrapolate(self, observation: Observation) -> Motion:
        """Return where their own velocity takes them."""
        return Motion(np.array([each.predict(observation.tick.step_s) for each in self.shown]).reshape(-1, 4), True)

    def move(self, motion: Motion, observation: Observation) -> None:
        """Move the reported objects, and drop those that have left the frame."""
        hidden = covered(_boxes(self.shown), _classes(self.shown))
        for known, xyxy, behind in zip(self.shown, motion.xyxy.tolist(), hidden, strict=True):
            # Flow would drag a covered object along with the one in front, so it keeps its own pace.
            known.coast_to(known.predict(observation.tick.step_s) if behind and known.velocity else xyxy, observation)
        self.shown = [known for known in self.shown if known.share_in_frame > MIN_SHARE_IN_FRAME]
        self._moved_on = observation.tick

    def request(self, tier: str, observation: Observation, scores: bool) -> Request:
        """Ask for the whole frame, with scores if they are wanted and the tier has them."""
        wanted = scores or self._uncertainty.reported
        return Request(tier, observation, scores=wanted and tier in self._uncertainty.banks)

    def apply(self, measurement: Measurement) -> Reading:
        """Report a network's boxes under the known objects' identities. Those moved to its frame are merged in."""
        request, time_s = measurement.request, measurement.time_s
        ratings = self._uncertainty.rate(measurement)
        self._stopwatch.lap("scores")
        seen, moved = self._objects_in(measurement, ratings), self._moved_on is request.observation.tick
        known = self.shown + [each for each in self._unseen if time_s - each.seen_s <= REMEMBERED_S]
        overlaps = overlapping(seen, known, len(self.shown))
        pairs = first_come(overlaps)

        agreeing = [(new, old) for overlap, new, old in pairs if old < len(self.shown) and overlap >= AGREEING_IOU]
        reading = _reading(seen, ratings, request.observation.frame.size_wh, len(agreeing), len(self.shown))
        for _, new, old in pairs:
            seen[new].track_id, seen[new].first_seen_s = known[old].track_id, known[old].first_seen_s
        for new, old in agreeing:
            seen[new].take_after(known[old], merge=moved)

        if moved and (stronger := self._seen_by_stronger(request.tier, time_s)):
            met = {known[old] for *_, old in pairs}
            met |= {known[old] for overlap, _, old in overlaps if overlap >= AGREEING_IOU}
            carried = [each for each in stronger if each not in met]
            seen = sorted(_without_parts_of(stronger, seen) + carried, key=lambda each: -each.confidence)
        self._show(seen[: self._max_det], known)
        return reading

    def result(self, time_s: float) -> Callable[..., Detections]:
        """Return the reported objects as arrays."""
        aged, shown = self._uncertainty.aged, self.shown
        rows = [(*each.xyxy, each.confidence, *aged(each.rating, time_s - each.seen_s)) for each in shown]
        table = np.array(rows, np.float32).reshape(-1, 11)
        return partial(
            Detections,
            xyxy=table[:, :4].copy(),
            confidence=table[:, 4].copy(),
            class_id=_classes(shown),
            track_id=np.array([each.track_id for each in shown], np.int64),
            velocity=np.array([each.velocity or (0, 0) for each in shown], np.float32).reshape(-1, 2),
            unseen_s=np.array([time_s - each.seen_s for each in shown], np.float32),
            tracked_s=np.array([time_s - each.first_seen_s for each in shown], np.float32),
            trails=((),) * len(shown),
            aleatoric=table[:, 5].copy(),
            epistemic=table[:, 6].copy(),
            ambiguous=table[:, 8].astype(bool),
            iou_interval=table[:, 9:].copy(),
            interval_reference=self._uncertainty.interval_reference,
            class_names=self._class_names,
        )

    def _show(self, shown: list[KnownObject], known: list[KnownObject]) -> None:
        """Report these, with an identity for each newcomer, and remember the rest of the known ones as unseen."""
        for each in shown:
            each.track_id = each.track_id or next(self._identities)
        identities = {each.track_id for each in shown}
        self._unseen = [each for each in known if each.track_id not in identities][: self._max_det]
        self.shown, self._moved_on = shown, None

    def _objects_in(self, measurement: Measurement, ratings: list[Rating]) -> list[KnownObject]:
        """Return a network's answer as objects that have no identity yet."""
        found, time_s, rank = measurement.answer, measurement.time_s, self.ranks[measurement.request.tier]
        reported = chain(ratings if self._uncertainty.reported else (), repeat(UNRATED))
        rows = zip(found.xyxy.tolist(), found.confidence.tolist(), found.class_id.tolist(), reported, strict=False)
        return [KnownObject(xyxy, time_s, sure, None, kind, rank, rating, time_s) for xyxy, sure, kind, rating in rows]

    def _seen_by_stronger(self, tier: str, time_s: float) -> list[KnownObject]:
        rank = self.ranks[tier]
        return [each for each in self.shown if each.rank > rank and time_s - each.seen_s <= CARRIED_S]


def _without_parts_of(wholes: list[KnownObject], seen: list[KnownObject]) -> list[KnownObject]:
    """Drop a weak tier's new objects where a stronger one saw only one of that class."""
    identities = {each.track_id for each in wholes}
    is_part = parts_of(_boxes(seen), _classes(seen), _boxes(wholes), _classes(wholes))
    return [each for each, part in zip(seen, is_part, strict=True) if not part or each.track_id in identities]


def _boxes(objects: Sequence[KnownObject]) -> np.ndarray:
    return np.array([each.xyxy for each in objects], np.float64).reshape(-1, 4)


def _classes(objects: Sequence[KnownObject]) -> np.ndarray:
    return np.array([each.class_id for each in objects], np.int64)


def _reading(
    seen: list[KnownObject], ratings: list[Rating], size_wh: tuple[int, int], agreeing: int, shown_before: int
) -> Reading:
    aleatoric, epistemic, novelty = map(_mean, islice(zip(*ratings or [UNRATED], strict=True), 3))
    confidence, layout = _mean([each.confidence for each in seen]), layout_of([each.xyxy for each in seen], size_wh)
    agreement = 2 * agreeing / (len(seen) + shown_before) if seen or shown_before else 1.0
    return Reading(len(seen), confidence, aleatoric, epistemic, novelty, *layout, agreement)


def _mean(values: Sequence[float]) -> float:
    return sum(values) / len(values) if values else nan
