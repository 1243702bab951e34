"""Steer towards one target, and stop whenever it is in doubt or the camera cannot be trusted.

python examples/follow.py SOURCE X Y W H [--bundle TRACKER_OR_DETECTOR]
python examples/follow.py SOURCE --bundle DETECTOR --classes person
"""

import argparse
from collections.abc import Iterator

import gearshift
from gearshift.footage import TimedFrame, open_source

ACTING_DELAY_S = 0.05
"""From a frame to the moment that its command takes hold. Measure your own robot's."""
UNTRUSTED = ("blind", "frozen", "stale")

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("source", help="a video, a bag, a camera's index or a URL")
parser.add_argument("box", nargs="*", type=float, help="the target in the first frame: left, top, width, height")
parser.add_argument("--bundle", help="a tracker's or a detector's bundle; the starter model without one")
parser.add_argument("--classes", nargs="+", help="without a box, the first of these that the detector sees is followed")
arguments = parser.parse_args()
if len(arguments.box) != 4 and (arguments.box or not (arguments.bundle and arguments.classes)):
    parser.error("give a box of four numbers, or a detector's --bundle and --classes")


def first_sighting(frames: Iterator[TimedFrame]) -> tuple[TimedFrame, list[float]]:
    with gearshift.Detector(arguments.bundle, "strongest", classes=arguments.classes) as detector:
        for frame in frames:
            if found := detector.update(frame.pixels, frame.timestamp_s):
                return frame, found.xywh[0].tolist()
    raise SystemExit(f"No {' or '.join(arguments.classes)} was seen.")


with (
    open_source(arguments.source) as source,
    # With realtime=True, `update` never waits for the network. A file can wait, and then gives the same run every time.
    gearshift.Tracker(arguments.bundle, classes=arguments.classes, realtime=source.live) as tracker,
):
    frames = iter(source)
    first, box = (next(frames), arguments.box) if arguments.box else first_sighting(frames)
    tracker.init(first.pixels, box, first.timestamp_s)
    for frame in frames:
        result = tracker.update(frame.pixels, frame.timestamp_s)
        if result.state != "tracking" or result.health in UNTRUSTED:
            print(f"frame {frame.index}: stop ({result.state}, {result.health})")
            continue
        left, _, right, _ = result.at(result.timestamp + ACTING_DELAY_S).xyxy
        steer = (left + right) / frame.pixels.shape[1] - 1  # from -1 at the left edge to 1 at the right
        print(f"frame {frame.index}: steer {steer:+.2f} ({result.tier}, {result.latency_ms:.1f} ms)")
