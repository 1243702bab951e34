"""Which of a detector's objects is the one being followed. Following a stranger is worse than stopping."""

import math
from collections import deque
from collections.abc import Sequence

import numpy as np

from gearshift.runtime.results import State
from gearshift.runtime.tracks.known import CLEAR, COVERED, KnownObject

KEPT_LOOKS, LOOKS_EVERY_S = 24, 0.4
KEPT_STRANGERS = 64
HELD, TAKEN_UP = 0.16, 0.08
"""How unlike the target, as 1 less the cosine of their looks, its own track may be, and one that is taken for it."""
LEAD = 1.5
"""Anyone else must be this many times as unlike."""
SURE_AFTER_S = 0.15
"""For how long a track must look like the target to be taken up, or unlike it to be given up."""


class Quarry:
    """One object's identity. Its looks, and those of the strangers seen beside it, are kept however long it is lost."""

    def __init__(self, known: KnownObject, others: Sequence[KnownObject], clock_s: float, reacquire: bool) -> None:
        self.known, self._reacquire = known, reacquire
        self.state: State = "tracking"
        self.unlikeness = 0.0
        """Of the last box of its track."""
        self._classes = set(known.votes)
        self._first_looks = known.last.looks
        self._looks: deque[np.ndarray] = deque(maxlen=KEPT_LOOKS)
        self._strangers: dict[KnownObject, np.ndarray] = {}
        self._learnt_s, self._doubted_s = clock_s, math.inf
        self._suitor: tuple[KnownObject | None, float] = None, clock_s
        self._note_strangers(others)

    def judge(self, objects: Sequence[KnownObject], clock_s: float, other_light: bool) -> None:
        """Decide who the target is, after a network's look at this time on the objects' clock."""
        seen = [each for each in objects if each.seen_clock_s == clock_s and not self._classes.isdisjoint(each.votes)]
        if other_light and self.state == "tracking" and self.known in seen:  # its place vouches for its new looks
            self._looks.append(self.known.last.looks)
        unlike = dict(zip(seen, self._unlikeness([each.last.looks for each in seen]), strict=True))
        if self.state != "lost":
            self._hold(unlike, clock_s)
        if self.state != "tracking" and (self._reacquire or self.state != "lost"):
            self._search(unlike, clock_s)
        if self.state == "tracking":
            self._learn(seen, clock_s)

    def _hold(self, unlike: dict[KnownObject, float], clock_s: float) -> None:
        """Keep to the track while its boxes look like the target."""
        known = self.known
        if known not in unlike:
            overlooked = known.shown and not known.missed  # by a tier too weak to see it
            self.state = self.state if overlooked else "uncertain" if known.shown else "lost"
            return
        self.unlikeness = unlike[known]
        if self.unlikeness < HELD and LEAD * min(unlike.values()) >= self.unlikeness:
            self.state, self._doubted_s = "tracking" if known.last.cover < COVERED else "uncertain", math.inf
            return
        if known.last.cover < CLEAR:
            self._doubted_s = min(self._doubted_s, clock_s)
        self.state = "lost" if clock_s - self._doubted_s >= SURE_AFTER_S else "uncertain"

    def _search(self, unlike: dict[KnownObject, float], clock_s: float) -> None:
        """Take up a track that has looked like the target for a while, if nobody else fits nearly as well."""
        best = min(unlike, key=unlike.__getitem__, default=None)
        if best is None or not (best.shown and self._stands_out(best, unlike)):
            self._suitor = None, clock_s
        elif best is not self._suitor[0]:
            self._suitor = best, clock_s
        elif clock_s - self._suitor[1] >= SURE_AFTER_S:
            self.known, self.unlikeness, self.state, self._doubted_s = best, unlike[best], "tracking", math.inf
            self._strangers.pop(best, None)

    def _stands_out(self, known: KnownObject, unlike: dict[KnownObject, float]) -> bool:
        """Tell whether a box is far more like the target than any other box is, and than it is like any stranger."""
        rivals = [value for each, value in unlike.items() if each is not known and each.shown]
        rivals += [1 - float(known.last.looks @ looks) for looks in self._strangers.values()]
        return unlike[known] < TAKEN_UP and LEAD * unlike[known] < min(rivals, default=math.inf)

    def _learn(self, seen: Sequence[KnownObject], clock_s: float) -> None:
        known = self.known
        if known in seen and known.last.cover < CLEAR and clock_s - self._learnt_s >= LOOKS_EVERY_S:
            self._looks.append(_of_unit_length(known.looks))
            self._classes |= {known.class_id}
            self._learnt_s = clock_s
            self._note_strangers(seen)

    def _note_strangers(self, seen: Sequence[KnownObject]) -> None:
        """Remember those who are in sight at the same time, and so cannot be the target."""
        left, _, right, _ = self.known.xyxy
        for each in seen:
            if each.shown and each.looks_count and (each.xyxy[0] > right or each.xyxy[2] < left or self._above(each)):
                self._strangers.pop(each, None)
                self._strangers[each] = _of_unit_length(each.looks)
        for each in list(self._strangers)[:-KEPT_STRANGERS]:
            del self._strangers[each]

    def _above(self, other: KnownObject) -> bool:
        return other.xyxy[1] > self.known.xyxy[3] or other.xyxy[3] < self.known.xyxy[1]

    def _unlikeness(self, looks: list[np.ndarray]) -> list[float]:
        """Return how unlike each of some looks is to the nearest that the target has had."""
        if not looks:
            return []
        return (
            1 - np.einsum("ik,jk->ij", np.array(looks), np.array([self._first_looks, *self._looks])).max(axis=1)
        ).tolist()


def _of_unit_length(looks: np.ndarray) -> np.ndarray:
    return looks / np.linalg.norm(looks)
