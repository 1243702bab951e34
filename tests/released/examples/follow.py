"""Steer towards one target, and stop when it is lost or the camera cannot be trusted.

python examples/follow.py SOURCE X Y W H [--bundle TRACKER]
"""

import argparse

import gearshift
from gearshift.footage import open_source

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("source", help="a video, a bag, a camera's index or a URL")
parser.add_argument("box", nargs=4, type=float, help="the target in the first frame: left, top, width, height")
parser.add_argument("--bundle", help="a tracker's bundle; the starter model without one")
arguments = parser.parse_args()

with gearshift.Tracker(arguments.bundle) as tracker, open_source(arguments.source) as source:
    frames = iter(source)
    first = next(frames)
    tracker.init(first.pixels, arguments.box, first.timestamp_s)
    for frame in frames:
        result = tracker.update(frame.pixels, frame.timestamp_s)
        if result.state == "lost" or result.health in ("blind", "frozen"):
            print(f"frame {frame.index}: stop ({result.state}, {result.health})")
        else:
            left, _, right, _ = result.xyxy
            steer = (left + right) / frame.pixels.shape[1] - 1  # from -1 at the left edge to 1 at the right
            print(f"frame {frame.index}: steer {steer:+.2f} ({result.tier}, {result.latency_ms:.1f} ms)")
