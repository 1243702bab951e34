"""Moving a detector's objects from one frame to a later one."""

from collections.abc import Sequence

import numpy as np

from gearshift.runtime.images.flow import GreyPair, Motion, follow
from gearshift.runtime.tracks.association import cover_of
from gearshift.runtime.tracks.known import CLEAR, KnownObject

LONGEST_STEP_S = 1.0
"""Nobody knows how things moved through a longer stall, and it should not wear their memory out."""


def boxes_of(objects: Sequence[KnownObject]) -> tuple[np.ndarray, np.ndarray]:
    """Return the objects' corners and classes."""
    xyxy = np.array([each.xyxy for each in objects], np.float64).reshape(-1, 4)
    return xyxy, np.array([each.class_id for each in objects], np.int64)


def follow_objects(objects: Sequence[KnownObject], pair: GreyPair, step_s: float, **wanted: bool) -> Motion:
    """Return where flow takes those of the objects that are in view, and what else is `wanted` of `follow`."""
    in_view = [each for each in objects if each.in_view]
    guess = [each.velocity * step_s for each in in_view]
    return follow(pair, boxes_of(in_view)[0], guess=guess, **wanted)


def move_objects(objects: Sequence[KnownObject], motion: Motion, step_s: float, size_wh: tuple[int, int]) -> None:
    """Move every object: by flow where that could follow it, else with the camera and at its own velocity."""
    in_view, camera, flowed = [each for each in objects if each.in_view], motion.camera, set()
    if motion.followed:
        covers = cover_of(*boxes_of(in_view) * 2)
        for each, xyxy, followed, cover in zip(in_view, motion.xyxy.tolist(), motion.followed, covers, strict=True):
            # Flow would follow what is in front of one that is hidden.
            if followed and cover < CLEAR and not each.missed:
                each.flow_to(xyxy, camera, step_s)
                flowed.add(each)
    for each in objects:
        if each not in flowed:
            each.drift(camera, step_s, slowing=not each.believed)
    for each in in_view:
        each.keep_in_frame(size_wh)
