"""How many more small objects `region=` finds on a large frame.

    python benchmarks/region.py DETECTOR FOLDER_OF_MOT_SEQUENCES

The strongest network looks at the whole frame, and at a region of it, with `raw` boxes. Only people who are wholly in
the region, and at least half visible, count; small ones are under a twentieth of the frame's height. At scale 1 the
frame is as it was filmed, and the region is its middle half each way. MOTChallenge's frames are not very large, so at
other scales each is set in a grey frame that many times as wide and high, and is itself the region: at 3, a 720p clip
is the far field of a 4K camera.
"""

import argparse
from collections import Counter, defaultdict
from itertools import islice

import cv2
import numpy as np

import gearshift
from gearshift.cli.console import print_table, progress_bar
from gearshift.footage import find_clips
from gearshift.footage.metrics import FALSE, match_frame

SMALL_SHARE = 1 / 20


def within(xyxy, region_xywh):
    return ((xyxy[:, :2] >= region_xywh[:2]) & (xyxy[:, 2:] <= region_xywh[:2] + region_xywh[2:])).all(axis=1)


def tally(found, labels, region_xywh, frame_height):
    match = match_frame(found.xyxy, labels)
    counted = within(labels.xyxy, region_xywh) & ~(labels.visibility < 0.5)
    small = counted & (labels.xyxy[:, 3] - labels.xyxy[:, 1] < SMALL_SHARE * frame_height)
    met = np.isin(np.arange(len(labels)), match.label_index)
    false = (match.label_index == FALSE) & within(found.xyxy, region_xywh + np.array([1, 1, -2, -2]))
    masks = {"people": counted, "found": counted & met, "small": small, "small found": small & met, "false": false}
    return Counter({name: int(mask.sum()) for name, mask in masks.items()})


def measure(engines, clip, scale, step):
    labels, totals = clip.labels(), defaultdict(Counter)
    height, width = next(clip.frames()).pixels.shape[:2]
    region = np.array([width / 4, height / 4, width / 2, height / 2] if scale == 1 else [0, 0, width, height])
    detectors = {
        name: gearshift.Detector(engines, "strongest", classes="person", raw=True, scores=False, region=xywh)
        for name, xywh in (("whole frame", None), ("region", region))
    }
    for frame in islice(clip.frames(), 0, None, step):
        margins = 0, (scale - 1) * height, 0, (scale - 1) * width
        pixels = cv2.copyMakeBorder(frame.pixels, *margins, cv2.BORDER_CONSTANT, value=(114, 114, 114))
        for name, detector in detectors.items():
            totals[name] += tally(detector.update(pixels), labels[frame.index], region, len(pixels))
    return totals


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("detector")
    parser.add_argument("footage", nargs="+")
    parser.add_argument("--scales", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--step", type=int, default=20, help="one frame in so many is used")
    parser.add_argument("--threads", type=int)
    arguments = parser.parse_args()
    clips, totals = find_clips(arguments.footage), defaultdict(Counter)
    with gearshift.Engines(arguments.detector, threads=arguments.threads) as engines, progress_bar() as progress:
        for scale in arguments.scales:
            for done, clip in enumerate(clips):
                progress(f"Scale {scale}", done, len(clips))
                for name, counts in measure(engines, clip, scale, arguments.step).items():
                    totals[str(scale), name] += counts
    rows = [
        [
            *key,
            *(f"{n[part]} of {n[whole]}" for part, whole in (("found", "people"), ("small found", "small"))),
            str(n["false"]),
        ]
        for key, n in totals.items()
    ]
    print_table(["scale", "looking at", "people found", "small ones found", "false boxes"], rows, text_columns=2)


if __name__ == "__main__":
    main()
