"""Count the objects that cross the middle of the picture, with supervision (pip install supervision).

python examples/count_crossings.py SOURCE DETECTOR
"""

import argparse

import supervision

import gearshift
from gearshift.footage import open_source

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("source", help="a video or a bag")
parser.add_argument("detector", help="a detector's bundle")
arguments = parser.parse_args()

with gearshift.Detector(arguments.detector) as detector, open_source(arguments.source) as source:
    for frame in source:
        if frame.index == 0:
            height, width = frame.pixels.shape[:2]
            line = supervision.LineZone(supervision.Point(width / 2, 0), supervision.Point(width / 2, height))
        line.trigger(detector.update(frame.pixels, frame.timestamp_s).to_supervision())
print(f"to the right: {line.in_count}, to the left: {line.out_count}")
