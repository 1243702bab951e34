"""A cut-out object that walks about a backdrop which keeps still, as before a camera on a wall.

In a warped photograph, and in most clips, the surroundings move with the target, so matching them is rewarded. Here
all that the first box held beside the target stays behind: the backdrop, and props before and behind it.
"""

import math
from typing import NamedTuple

import cv2
import numpy as np

from gearshift.stark.config import StarkConfig
from gearshift.stark.training.crops.augment import warped
from gearshift.stark.training.crops.cutouts import posed
from gearshift.stark.training.crops.shots import Framing, Layer, Shot, pick, squeeze_for

_OTHER_BACKDROP_CHANCE = 0.25
_LOOSE_BOX_CHANCE = 0.2
_WALKS = (0.3, 0.7, 1.3)  # deviations, in the target's sizes


class _Prop(NamedTuple):
    """Its place and size are in the target's sizes, from where that starts."""

    bgra: np.ndarray
    place: np.ndarray
    size: float
    in_front: bool


class Stage:
    """Shoots one target, given as cut-outs of it in one or more poses. The template is taken on the first backdrop."""

    def __init__(
        self,
        config: StarkConfig,
        poses: list[np.ndarray],
        backdrops: list[np.ndarray],
        props: list[np.ndarray],
        rng: np.random.Generator,
    ) -> None:
        self._poses, self._backdrops, self._rng = poses, backdrops, rng
        self._home, self._zoom, self._mirrored = rng.uniform(0.25, 0.75, 2), rng.uniform(0.1, 0.45), rng.random() < 0.5
        shape = np.array(poses[0].shape[1::-1])
        self._squeeze = squeeze_for(config, shape * np.exp(rng.normal(0, 0.15, 2)))
        self._props = [self._prop(posed(bgra, rng), shape / math.sqrt(shape.prod())) for bgra in props]

    def camera(self, framing: Framing) -> Shot:
        """Shoot the target: at home for a template, and else after a walk."""
        rng = self._rng
        place = rng.normal(0, 0.05 if framing.is_template else rng.choice(_WALKS), 2) * (1, 0.6)
        is_elsewhere = not framing.is_template and rng.random() < _OTHER_BACKDROP_CHANCE
        shot = self._scenery(framing, place, is_elsewhere)
        bgra = pick(self._poses, rng)
        shot.cutout = posed(bgra[:, ::-1] if self._mirrored != (rng.random() < 0.1) else bgra, rng)
        if framing.is_template and rng.random() < _LOOSE_BOX_CHANCE:
            margins = rng.exponential((0.03, 0.03, 0.15, 0.15)).clip(max=0.5) * np.repeat(shot.cutout.shape[:2], 2)
            shot.cutout = np.pad(shot.cutout, [*margins.astype(int).reshape(2, 2), (0, 0)])
        shape = np.array(shot.cutout.shape[1::-1]) * self._squeeze
        half = shape * framing.size_px / math.sqrt(shape.prod()) / 2
        shot.box = np.concatenate([framing.centre - half, framing.centre + half])
        shot.image_box = shot.box + self._room(framing)
        return shot

    def empty_home(self, framing: Framing) -> Shot:
        """Shoot the place where the template was taken, after the target has left."""
        return self._scenery(framing, np.zeros(2), is_elsewhere=False)

    def _prop(self, bgra: np.ndarray, target_wh: np.ndarray) -> _Prop:
        rng = self._rng
        in_front = rng.random() < 0.4
        size = rng.uniform(0.35, 0.7) if in_front else rng.uniform(0.5, 1.4)
        return _Prop(bgra, rng.normal(0, 0.5, 2) * target_wh, size, in_front)

    def _scenery(self, framing: Framing, place: np.ndarray, is_elsewhere: bool) -> Shot:
        backdrop = self._backdrops[is_elsewhere]
        shape, unit_px = np.array(backdrop.shape[1::-1]), framing.size_px * self._squeeze
        scale, home = unit_px / (self._zoom * shape.min()), framing.centre - place * unit_px
        bgr = warped(backdrop, np.diag(scale), home - scale * shape * self._home, framing.side_px, cv2.BORDER_REFLECT)
        box = np.tile(framing.centre, 2) + framing.size_px * np.array([-0.5, -0.5, 0.5, 0.5])
        shot = Shot(bgr, box, box + self._room(framing), self._squeeze)
        for prop in [] if is_elsewhere else self._props:
            layer = Layer(prop.bgra, home + prop.place * unit_px, prop.size * framing.size_px)
            if prop.in_front:
                shot.foreground.append(layer)
            else:
                shot.paste(*layer)
        return shot

    def _room(self, framing: Framing) -> np.ndarray:
        """Return how far the frame's edges are from the target's."""
        return self._rng.exponential((5, 3, 5, 3)) * 0.17 / self._zoom * framing.size_px * (-1, -1, 1, 1)
