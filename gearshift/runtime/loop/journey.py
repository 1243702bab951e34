"""The frames that passed while a network was at work, through which its answer is carried to the present."""

from dataclasses import dataclass
from itertools import pairwise

from gearshift.runtime.images.flow import CameraMotion, GreyPair

MOST_KEPT = 12


@dataclass(frozen=True, slots=True)
class Leg:
    """The way from one frame to a later one."""

    step_s: float
    camera: CameraMotion
    pair: GreyPair | None
    """None where flow was not used, or could not be."""

    def then(self, later: "Leg") -> "Leg":
        """Return this leg and the next as one."""
        camera, pair = self.camera.then(later.camera), None
        if self.pair and later.pair:
            width, height = size_wh = self.pair.size_wh
            middle = complex(width, height) / 2
            pan = camera.turn * middle + camera.shift - middle
            pair = GreyPair(
                self.pair.previous, later.pair.current, size_wh, complex(pan.real / width, pan.imag / height)
            )
        return Leg(self.step_s + later.step_s, camera, pair)


class Journey:
    """The legs since a request was made. However long it takes, only a few are kept."""

    def __init__(self) -> None:
        self._legs: list[Leg] = []

    def add(self, leg: Leg) -> None:
        """Hear of one more frame."""
        self._legs = _joined([*self._legs, leg], MOST_KEPT)

    def legs(self, most: int) -> list[Leg]:
        """Return the whole way in a few legs. Catching up takes flow once for each, so `most` bounds its time."""
        return _joined(self._legs, most)


def _joined(legs: list[Leg], most: int) -> list[Leg]:
    """Join the briefest neighbours until there are few enough."""
    while len(legs) > most:
        at = min(enumerate(pairwise(legs)), key=lambda item: item[1][0].step_s + item[1][1].step_s)[0]
        legs = [*legs[:at], legs[at].then(legs[at + 1]), *legs[at + 2 :]]
    return legs
