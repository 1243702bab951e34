"""Which boxes are the same object, which hide behind others, and which are mere parts.

Every pairing of a box with a track, seen a moment ago or lost for seconds, is judged on one scale: the log-odds that
it is that object rather than a new one. Place, size, looks and class each add theirs.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gearshift.runtime.images.boxes import areas, intersections, iou, iou_matrix, iou_of_two
from gearshift.runtime.tracks.known import KnownObject, Look, SeenBox
from gearshift.runtime.tracks.track import BOX_NOISE, Box, area_of

PRIOR_ODDS = 4.5
ODDS_LOST_PER_S = 0.3
TAIL = 4.0
"""Errors follow Student's t with these degrees of freedom, since things do swerve and boxes do jump."""
REACH = 8.0
"""Pairs further apart than this many deviations are not weighed at all."""
UPRIGHT = 0.5
"""Things move about this much up and down for what they move across."""
HEIGHT_NOISE, WIDTH_NOISE, GROWTH = 0.1, 0.25, 0.1
EVEN_LOOKS, LOOKS_WEIGHT, MOST_LOOKS_ODDS = 0.12, 3.5, 4.0
"""Looks that differ by `EVEN_LOOKS`, as 1 less their cosine, say nothing either way."""
OTHER_LOOKS = 0.45
"""What is lost, and comes back looking this different in the same light, is something else."""
OTHER_LIGHT = 15.0
"""The change of a frame's mean grey beyond which looks can still speak for a pair, but hardly against it."""
OTHER_CLASS_ODDS, OTHER_CLASS_IOU = -4.0, 0.5
WEAK_ODDS, WEAK_IOU, WEAK_WITHIN_S = -2.0, 0.4, 1.0
"""A box under `conf` continues only a track that it overlaps, and that was lately seen."""
TWIN_IOU = 0.8
REPEAT_IOU, REPEAT_LOOKS, REPEAT_CONFIDENCE_SHARE = 0.5, 0.2, 0.85
PART_SHARE, NESTED_SHARE = 0.6, 0.85

# Takes a row of corners to the box's middle, where flow's points lie and its looks are read.
_TO_MIDDLE = np.array([[0.75, 0, 0.25, 0], [0, 0.9, 0, 0.1], [0.25, 0, 0.75, 0], [0, 0.1, 0, 0.9]])


@dataclass(frozen=True, slots=True)
class Pairing:
    """A box, by its row, and a track that it may be of."""

    odds: float
    row: int
    known: KnownObject
    overlap: float
    looks_odds: float


def pairings(seen: Sequence[SeenBox], known: Sequence[KnownObject], look: Look) -> list[Pairing]:
    """Return the pairs that are likelier one object than two, the likeliest first."""
    if not (seen and known):
        return []
    boxes = np.array([(*box.xyxy, box.confidence) for box in seen])
    tracks = np.array(
        [
            (*each.xyxy, each.spread[0], look.clock_s - each.seen_clock_s, each.missed, _least_looks_odds(each, look))
            for each in known
        ]
    )
    rows, columns, odds = _odds_of_place(boxes[:, :4], tracks[:, :4], tracks[:, 4])
    xyxy, confidence = boxes[rows, :4], boxes[rows, 4]
    held, unseen_s, missed = tracks[columns, :4], tracks[columns, 5], tracks[columns, 6]
    looks, remembered = np.array([box.looks for box in seen]), np.array([each.looks for each in known])
    overlaps, unlike, least = iou(xyxy, held), _unlikeness(looks[rows], remembered[columns]), tracks[columns, 7]
    alike = np.where(unlike > OTHER_LOOKS, least, np.maximum(looks_odds(unlike), least))
    odds += PRIOR_ODDS + alike + _odds_of_size(xyxy, held, unseen_s) - ODDS_LOST_PER_S * unseen_s - missed
    weak = confidence <= look.options.conf
    odds[weak] += WEAK_ODDS
    odds[weak & ((overlaps < WEAK_IOU) | (unseen_s > WEAK_WITHIN_S + look.elapsed_s))] = 0
    pairs = []
    for odd, row, column, overlap, by_colour in zip(
        *(each[odds > 0].tolist() for each in (odds, rows, columns, overlaps, alike)), strict=True
    ):
        if seen[row].class_id not in known[column].votes:
            odd = odd + OTHER_CLASS_ODDS if overlap > OTHER_CLASS_IOU else 0.0
        if odd > 0:
            pairs.append(Pairing(odd, row, known[column], overlap, by_colour))
    return sorted(pairs, key=lambda pair: -pair.odds)


def one_to_one(pairs: Sequence[Pairing]) -> list[Pairing]:
    """Keep the pairs whose box and track are in no earlier one. An optimal assignment measured no better."""
    kept, rows, tracks = [], set(), set()
    for pair in pairs:
        if pair.row not in rows and pair.known not in tracks:
            kept.append(pair)
            rows.add(pair.row)
            tracks.add(pair.known)
    return kept


def _least_looks_odds(known: KnownObject, look: Look) -> float:
    if abs(look.brightness - known.brightness) > OTHER_LIGHT:
        return -1.0
    return -math.inf if known.missed and not known.believed else -MOST_LOOKS_ODDS


def _unlikeness(looks: np.ndarray, means: np.ndarray) -> np.ndarray:
    """Return 1 less the cosine of each row of `looks`, which are of unit length, with the same row of `means`."""
    return 1 - np.einsum("ij,ij->i", looks, means) / np.sqrt(np.einsum("ij,ij->i", means, means))


def looks_odds(difference: np.ndarray) -> np.ndarray:
    """Return the log-odds that looks so unlike are one object's. They are bounded, as light and cover change looks."""
    odds = LOOKS_WEIGHT * np.log(EVEN_LOOKS / np.maximum(difference, 1e-3))
    return np.maximum(np.minimum(odds, MOST_LOOKS_ODDS), -MOST_LOOKS_ODDS)


def _odds_of_place(xyxy: np.ndarray, held: np.ndarray, variance: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the rows and columns of the pairs within reach, and their odds."""
    width, height = np.maximum(held[:, 2:] - held[:, :2], 1).T
    area = width * height
    across = variance * area + (1.5 * BOX_NOISE * width) ** 2
    down = variance * area * UPRIGHT**2 + (BOX_NOISE * height) ** 2
    centres, held_centres = (xyxy[:, :2] + xyxy[:, 2:]) / 2, (held[:, :2] + held[:, 2:]) / 2
    squares = (centres[:, :1] - held_centres[:, 0]) ** 2 / across + (centres[:, 1:] - held_centres[:, 1]) ** 2 / down
    rows, columns = np.nonzero(squares < REACH**2)
    breadth = np.log(across * down / area**2) / 2
    return rows, columns, -(TAIL + 2) / 2 * np.log1p(squares[rows, columns] / TAIL) - breadth[columns]


def _odds_of_size(xyxy: np.ndarray, held: np.ndarray, unseen_s: np.ndarray) -> np.ndarray:
    ratios = np.maximum(xyxy[:, 2:] - xyxy[:, :2], 1) / np.maximum(held[:, 2:] - held[:, :2], 1)
    variances = GROWTH**2 * unseen_s[:, None] + (WIDTH_NOISE**2, HEIGHT_NOISE**2)
    return -(TAIL + 1) / 2 * np.log1p(np.log(ratios) ** 2 / variances / TAIL).sum(axis=1)


def cover_of(xyxy: np.ndarray, class_id: np.ndarray, by_xyxy: np.ndarray, by_class_id: np.ndarray) -> list[float]:
    """Return the share of each box's middle that is behind others of its class. On the ground, lower is nearer."""
    middles = xyxy @ _TO_MIDDLE
    clearly_lower = xyxy[:, 3] + 0.02 * (xyxy[:, 3] - xyxy[:, 1])
    nearer = (by_xyxy[:, 3] > clearly_lower[:, None]) & (class_id[:, None] == by_class_id)
    hidden = (intersections(middles[:, None], by_xyxy) * nearer).sum(axis=1)
    return np.minimum(hidden / np.maximum(areas(middles), 1e-9), 1).tolist()


def twins_of(xyxy: np.ndarray, class_id: np.ndarray) -> dict[int, int]:
    """Return, for each box that repeats a more confident one under another class, the row of that one."""
    if not len(xyxy) or (class_id == class_id[0]).all():
        return {}
    twins: dict[int, int] = {}
    for later, earlier in np.argwhere((iou_matrix(xyxy, xyxy) > TWIN_IOU) & (class_id[:, None] != class_id)).tolist():
        if earlier < later and earlier not in twins:
            twins.setdefault(later, earlier)
    return twins


def is_its_own(box: SeenBox, surer: Sequence[SeenBox], wholes: Sequence[KnownObject]) -> bool:
    """Tell whether a box that no track claims is another object.

    It is not if it nests with a clearly `surer` box of like size and looks, which suppression lets through, or if it
    is a part of one of `wholes`, which a stronger tier saw as one.
    """
    for other in surer:
        weaker = box.confidence < REPEAT_CONFIDENCE_SHARE * other.confidence
        if weaker and other.class_id == box.class_id and iou_of_two(other.xyxy, box.xyxy) > REPEAT_IOU:
            nested = max(_share_inside(box.xyxy, other.xyxy), _share_inside(other.xyxy, box.xyxy)) > NESTED_SHARE
            if nested and 1 - other.looks @ box.looks < REPEAT_LOOKS:
                return False
    return not any(each.class_id == box.class_id and _share_inside(box.xyxy, each.xyxy) > PART_SHARE for each in wholes)


def _share_inside(xyxy: Box, other: Box) -> float:
    width, height = min(xyxy[2], other[2]) - max(xyxy[0], other[0]), min(xyxy[3], other[3]) - max(xyxy[1], other[1])
    return max(width, 0) * max(height, 0) / area_of(xyxy)
