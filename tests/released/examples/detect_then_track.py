"""Look for objects of one class, then follow each with its own tracker. The trackers share one set of engines.

python examples/detect_then_track.py SOURCE DETECTOR CLASS [--tracker TRACKER]
"""

import argparse

import gearshift
from gearshift.footage import open_source

MAX_TARGETS = 3

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("source", help="a video, a bag, a camera's index or a URL")
parser.add_argument("detector", help="a detector's bundle")
parser.add_argument("wanted", help="a class, such as person")
parser.add_argument("--tracker", help="a tracker's bundle; the starter model without one")
arguments = parser.parse_args()

with (
    gearshift.Detector(arguments.detector, "strongest", classes=arguments.wanted, max_det=MAX_TARGETS) as detector,
    gearshift.Engines(arguments.tracker) as engines,
    open_source(arguments.source) as source,
):
    trackers = [gearshift.Tracker(engines) for _ in range(MAX_TARGETS)]
    following: list[gearshift.Tracker] = []
    for frame in source:
        results = [tracker.update(frame.pixels, frame.timestamp_s) for tracker in following]
        if all(result.state == "lost" for result in results):
            found = detector.update(frame.pixels, frame.timestamp_s)
            following = trackers[: len(found)]
            results = [
                tracker.init(frame.pixels, xyxy=corners, timestamp=frame.timestamp_s)
                for tracker, corners in zip(following, found.xyxy, strict=True)
            ]
        print(f"frame {frame.index}:", [result.xywh.round().tolist() for result in results if result.state != "lost"])
