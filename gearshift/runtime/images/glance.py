"""What a glance at a frame tells without a network: its light, a quick pan, and a cut."""

from dataclasses import dataclass

import cv2
import numpy as np

FINE_WH, COARSE_WH = (96, 54), (32, 18)
FLAT_DEVIATION = 3.0  # grey levels
CUT_DIFFERENCE, LIGHT_JUMP = 12.0, 40.0
SAME_CORRELATION, PANNED_CORRELATION, BLURRED_CORRELATION = 0.65, 0.75, 0.6
PAN_REACH_WH = 7, 3  # coarse pixels
CUT_RATIO = 1.6
"""A cut stands out this far from the frames before it. A camera that is thrown about differs as much all the time."""
SAME_TONES = 8.0
"""However fast a camera turns, the top, middle and bottom of its picture keep their tones to within this."""


@dataclass(frozen=True, slots=True)
class Sequel:
    """How a frame follows on from the one before."""

    other_scene: bool = False
    other_light: bool = False
    pan: complex = 0j
    """A rough shift of the whole picture, across and down in frame widths and heights; 0 unless it is large."""


class Glance:
    """One frame's thumbnail and its statistics."""

    def __init__(self, grey: np.ndarray) -> None:
        fine = cv2.resize(grey, FINE_WH)
        self.grey = grey
        self.coarse = cv2.resize(fine, COARSE_WH, interpolation=cv2.INTER_AREA)
        self.brightness, self.contrast = (float(value[0, 0]) for value in cv2.meanStdDev(self.coarse))

    def difference_from(self, other: "Glance") -> float:
        """Return the mean difference of two thumbnails, in grey levels."""
        return cv2.norm(self.coarse, other.coarse, cv2.NORM_L1) / self.coarse.size

    def after(self, before: "Glance", usual_difference: float = 0.0) -> Sequel:
        """Tell what happened since an earlier frame, in a stream whose frames have lately differed by so much."""
        if (difference := self.difference_from(before)) < CUT_DIFFERENCE:
            return Sequel()
        (across, down), other_light = PAN_REACH_WH, abs(self.brightness - before.brightness) > LIGHT_JUMP
        places = cv2.matchTemplate(self.coarse, before.coarse[down:-down, across:-across], cv2.TM_CCOEFF_NORMED)
        _, best, _, (column, row) = cv2.minMaxLoc(places)
        if best >= PANNED_CORRELATION and min(self.contrast, before.contrast) >= FLAT_DEVIATION:
            return Sequel(False, other_light, complex((column - across) / COARSE_WH[0], (row - down) / COARSE_WH[1]))
        alike = cv2.matchTemplate(self.coarse, before.coarse, cv2.TM_CCOEFF_NORMED)[0, 0] >= SAME_CORRELATION
        turning = best >= BLURRED_CORRELATION and np.abs(self._tones() - before._tones()).mean() < SAME_TONES
        return Sequel(difference > CUT_RATIO * usual_difference and not (alike or turning), other_light)

    def _tones(self) -> np.ndarray:
        return np.sort(self.coarse.reshape(3, -1), axis=1).astype(int)
