"""One training crop in the making, and how it is cut from a real picture. Boxes are x1, y1, x2, y2."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple, TypeVar

import cv2
import numpy as np

from gearshift.footage import read_image
from gearshift.runtime.backends.crop import stretch_for
from gearshift.runtime.images.boxes import xywh_to_xyxy
from gearshift.stark.config import StarkConfig
from gearshift.stark.training.crops.augment import centre_of, mapped_box, size_of, warped
from gearshift.stark.training.crops.cutouts import paste
from gearshift.stark.training.crops.data import LabelledObject

_Item = TypeVar("_Item")
recent_image = lru_cache(maxsize=16)(read_image)


@dataclass(frozen=True)
class Framing:
    """Where the target goes in a crop."""

    side_px: int
    centre: np.ndarray
    size_px: float
    is_template: bool = False


class Layer(NamedTuple):
    """A cut-out that has yet to be pasted."""

    bgra: np.ndarray
    centre: np.ndarray
    size_px: float


@dataclass
class Shot:
    """A crop in the making."""

    bgr: np.ndarray
    box: np.ndarray
    image_box: np.ndarray  # all outside it becomes black padding
    squeeze: np.ndarray  # what the crop does to widths and heights
    present: bool = True
    cutout: np.ndarray | None = None  # the target, if it has yet to be pasted
    foreground: list[Layer] = field(default_factory=list)

    def paste(self, bgra: np.ndarray, centre: np.ndarray, size_px: float) -> np.ndarray:
        """Paste a cut-out, squeezed as all else in the crop is, and return its box."""
        return paste(self.bgr, bgra, centre, size_px, self.squeeze)

    def paste_pending(self) -> None:
        """Paste the target, and what stands in front of it."""
        if self.cutout is not None:
            self.box, self.cutout = self.paste(self.cutout, centre_of(self.box), size_of(self.box)), None
        while self.foreground:
            self.paste(*self.foreground.pop())


Camera = Callable[[Framing], Shot]


def pick(items: list[_Item], rng: np.random.Generator) -> _Item:
    """Return any one item."""
    return items[rng.integers(len(items))]


def squeeze_for(config: StarkConfig, size_wh: np.ndarray) -> np.ndarray:
    """Return the factors on widths and heights in the crops of a target whose first box has this shape."""
    stretch = stretch_for((0, 0, *size_wh)) if config.correlation else 1.0
    return np.array([1 / stretch, stretch])


def template_framing(config: StarkConfig, rng: np.random.Generator) -> Framing:
    """Place the target in the centre, as a user's box does."""
    side_px = config.template_size_px
    size_px = side_px / config.template_factor * math.exp(rng.normal(0, 0.02))
    return Framing(side_px, side_px / 2 + rng.normal(0, 0.015 * size_px, 2), size_px, is_template=True)


def search_framing(config: StarkConfig, rng: np.random.Generator) -> Framing:
    """Place the target near the centre, as in most frames, or anywhere, as after a fast movement."""
    side_px = config.search_size_px
    usual_px = side_px / config.search_factor
    if rng.random() < 0.55:
        offset_px, log_scale = rng.normal(0, 0.17 * usual_px, 2), rng.normal(0, 0.17)
    else:
        offset_px, log_scale = rng.uniform(-1, 1, 2) * (side_px / 2 - 0.7 * usual_px), rng.normal(0, 0.32)
    return Framing(side_px, side_px / 2 + offset_px, usual_px * math.exp(log_scale))


def frame_of(track: LabelledObject, index: int) -> tuple[np.ndarray, np.ndarray]:
    """Return a frame and the target's box in it."""
    return recent_image(track.path(index)), xywh_to_xyxy(track.xywh[index].astype(float))


def linear_for(box: np.ndarray, pose: np.ndarray, squeeze: np.ndarray, framing: Framing) -> np.ndarray:
    """Return the 2x2 map from an image to the crop in which a box has the framing's size."""
    pose = squeeze[:, None] * pose
    return pose * framing.size_px / size_of(mapped_box(box, pose))


def shoot(image: np.ndarray, box: np.ndarray, pose: np.ndarray, squeeze: np.ndarray, framing: Framing) -> Shot:
    """Cut the crop in which a box of an image lies as the framing says."""
    linear = linear_for(box, pose, squeeze, framing)
    shift = framing.centre - linear @ centre_of(box)
    bgr = warped(image, linear, shift, framing.side_px, cv2.BORDER_REPLICATE)
    # Padding stays upright, as in tracking, at the distances from the target that the image's edges had.
    upright = np.where(np.abs(pose) == np.abs(pose).max(axis=1, keepdims=True), linear, 0)
    whole = np.array([0, 0, image.shape[1], image.shape[0]])
    image_box = mapped_box(whole, upright, framing.centre - upright @ centre_of(box))
    return Shot(bgr, mapped_box(box, linear, shift), image_box, squeeze)
