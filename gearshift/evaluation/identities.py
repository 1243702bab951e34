"""How well a detector keeps identities: HOTA, in samples from which an interval can be had."""

from collections.abc import Sequence

import numpy as np

from gearshift.evaluation.intervals import CONFIDENCE, Estimate, jackknife
from gearshift.evaluation.reference import ObjectTruth
from gearshift.evaluation.running import Answer
from gearshift.footage.metrics.detection import MIN_IOU
from gearshift.footage.metrics.identity import HOTA_IOUS, hota_by_object

PIECE_FRAMES = 300
"""A lost identity mars an object's whole track, so a sample is one object, for up to this long."""


def identity_points(answers: Sequence[Answer], truths: Sequence[ObjectTruth], labelled: bool) -> np.ndarray:
    """Return the samples of an unbroken clip. Those of several clips may be concatenated.

    Without labels only an IoU of 0.5 is asked: the stand-in's edges are the network's own, so stricter thresholds
    would reward a copy of its errors.
    """
    found = ((answer.xyxy, np.asarray(answer.track_id)) for answer in answers)
    return hota_by_object(found, [truth.labels for truth in truths], HOTA_IOUS if labelled else [MIN_IOU], PIECE_FRAMES)


def hota_of(sums: np.ndarray) -> np.ndarray:
    """Return HOTA out of 100 from summed samples. Nothing to find scores 100."""
    association, boxes = sums[..., 0], sums[..., 1]
    ratio = np.divide(association, boxes, out=np.ones_like(boxes), where=boxes > 1e-9)
    return 100 * np.sqrt(ratio.clip(0)).mean(axis=-1)


def hota_gain(ours: np.ndarray, theirs: np.ndarray, confidence: float = CONFIDENCE) -> Estimate:
    """Estimate by how much one run has the higher HOTA, from both runs' samples."""
    return jackknife(lambda first, second: hota_of(first) - hota_of(second), ours, theirs, confidence)
