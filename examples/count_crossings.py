"""Count the objects that cross a line: the middle of the picture, or each --line that you give.

python examples/count_crossings.py SOURCE DETECTOR [--classes person] [--line X1 Y1 X2 Y2]...
"""

import argparse
import math

import gearshift
from gearshift.footage import open_source

CLEARANCE = 0.25
"""How far past a line a box's centre must be, in its own widths, so that one who stands on it is not counted often."""


class Line:
    """Counts crossings each way. Left and right are the picture's, for a line that is drawn downwards."""

    def __init__(self, x1: float, y1: float, x2: float, y2: float) -> None:
        self.start, self.length = (x1, y1), math.dist((x1, y1), (x2, y2))
        if not 0 < self.length < math.inf:
            raise SystemExit("A line needs two different ends.")
        self.direction = (x2 - x1) / self.length, (y2 - y1) / self.length
        self.to_the_right = self.to_the_left = 0
        self.was_right: dict[int, bool] = {}  # by identity, which lasts through cover
        self.was_at: dict[int, tuple[float, float]] = {}

    def see(self, track_id: int, left: float, top: float, width: float, height: float) -> None:
        x, y = left + width / 2 - self.start[0], top + height / 2 - self.start[1]
        if math.dist(self.was_at.get(track_id, (x, y)), (x, y)) > max(width, height):
            self.was_right.pop(track_id, None)  # it turned up far away, and nobody saw it cross
        self.was_at[track_id] = x, y
        across, along = x * self.direction[1] - y * self.direction[0], x * self.direction[0] + y * self.direction[1]
        if abs(across) < CLEARANCE * width:
            return
        is_right = bool(across > 0)
        if self.was_right.get(track_id, is_right) != is_right and 0 <= along <= self.length:
            self.to_the_right += is_right
            self.to_the_left += not is_right
        self.was_right[track_id] = is_right


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", help="a video or a bag")
    parser.add_argument("detector", help="a detector's bundle")
    parser.add_argument("--classes", nargs="+", help="such as person; all of them without it")
    parser.add_argument("--line", nargs=4, type=float, action="append", default=[], help="its two ends, in pixels")
    arguments = parser.parse_args()

    lines = [Line(*ends) for ends in arguments.line]
    with (
        gearshift.Detector(arguments.detector, classes=arguments.classes) as detector,
        open_source(arguments.source) as source,
    ):
        for frame in source:
            height, width = frame.pixels.shape[:2]
            lines = lines or [Line(width / 2, 0, width / 2, height)]
            for found in detector.update(frame.pixels, frame.timestamp_s):
                for line in lines:
                    line.see(found.track_id, *found.xywh)
    for line in lines:
        print(f"to the right: {line.to_the_right}, to the left: {line.to_the_left}")


if __name__ == "__main__":
    main()
