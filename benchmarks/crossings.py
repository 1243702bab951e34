"""The crossings that examples/count_crossings.py counts on a labelled sequence, beside the labels' own.

    python benchmarks/crossings.py DETECTOR PETS09-S2L1 --policy strongest every:2

The labels are counted by the example's rule, and by the bare one in which any change of a centre's side is a crossing.
"""

import argparse
import runpy
from collections import defaultdict
from pathlib import Path

import numpy as np

import gearshift
from gearshift.cli.console import print_table, progress_bar
from gearshift.footage import find_clips
from gearshift.runtime.images.boxes import xyxy_to_xywh

Line = runpy.run_path(str(Path(__file__).parents[1] / "examples/count_crossings.py"))["Line"]
LINES = {
    **{f"x = {x}": (x, 0, x, 1) for x in (0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8)},
    **{f"y = {y}": (0, y, 1, y) for y in (0.4, 0.5)},
    "diagonal": (0, 0, 1, 1),
}
"""In shares of the frame."""


def count(ends, sightings):
    line = Line(*ends)
    for track_id, xywh in sightings:
        line.see(track_id, *xywh)
    return f"{line.to_the_right} + {line.to_the_left} = {line.to_the_right + line.to_the_left}"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("detector")
    parser.add_argument("sequence")
    parser.add_argument("--policy", nargs="+", default=["strongest"])
    parser.add_argument("--threads", type=int)
    arguments = parser.parse_args()
    (clip,), seen = find_clips(arguments.sequence), defaultdict(list)
    for labels in clip.labels():
        seen["labels"] += zip(labels.track_id.tolist(), xyxy_to_xywh(labels.xyxy), strict=True)
    seen["labels, bare"] = [(track_id, (x + w / 2, y, 0, h)) for track_id, (x, y, w, h) in seen["labels"]]
    with gearshift.Engines(arguments.detector, threads=arguments.threads) as engines, progress_bar() as progress:
        detectors = {policy: gearshift.Detector(engines, policy, classes="person") for policy in arguments.policy}
        for frame in clip.frames():
            for policy, detector in detectors.items():
                seen[policy] += [(one.track_id, one.xywh) for one in detector.update(frame.pixels, frame.timestamp_s)]
            progress("Detecting", frame.index + 1, clip.frame_count)
    size = np.tile(frame.pixels.shape[1::-1], 2)
    print_table(
        ["line", *seen], ([name, *(count(size * ends, each) for each in seen.values())] for name, ends in LINES.items())
    )


if __name__ == "__main__":
    main()
