"""Memory and latency over a long run, with switches, lost targets, gaps and changes of frame size.

    python benchmarks/soak.py VIDEO --bundle DETECTOR_BUNDLE
    python benchmarks/soak.py VIDEO --box X,Y,W,H
    python benchmarks/soak.py VIDEO --bundle DETECTOR_BUNDLE --realtime

The same lap of frames comes round again and again, so that each tenth of the run does the same work. Time is the
process's own, which other programs disturb less than the wall clock. With --realtime the network also stalls and fails
now and then, and each lap ends in a reset.
"""

import argparse
import threading
import time
from collections import Counter
from itertools import count
from pathlib import Path

import cv2
import numpy as np

from gearshift import Detector, Tracker
from gearshift.cli.console import print_table, progress_bar
from gearshift.footage import find_clips

CLIP_FRAMES, LAP_FRAMES, PARTS = 50, 500, 10
FAILS_EVERY, STALLS_EVERY, STALL_S = 37, 53, 0.5


def lap_of(video):
    """Return a lap: the clip to and fro, then dark, stuck, and at another size."""
    frames = [frame.pixels for frame in find_clips(video)[0].cut(0, CLIP_FRAMES).frames()]
    swing = frames + frames[::-1]
    smaller = [cv2.resize(frame, None, fx=0.75, fy=0.75) for frame in swing]
    return (swing * 3 + [np.zeros_like(frames[0])] * 25 + frames[:1] * 25 + smaller + swing)[:LAP_FRAMES]


def own_mb():
    """Leave out mapped files: the system takes back their unused pages, which would hide a leak."""
    rollup = Path("/proc/self/smaps_rollup").read_text()
    return sum(int(rollup.split(f"\n{kind}:")[1].split()[0]) for kind in ("Anonymous", "Swap")) / 1024


class NetworkFault(Exception):
    """What the network is made to raise."""


def make_unreliable(inline):
    run, runs = inline.run, count(1)

    def unreliable(request):
        if (number := next(runs)) % FAILS_EVERY == 0:
            raise NetworkFault
        time.sleep(STALL_S if number % STALLS_EVERY == 0 else 0)
        return run(request)

    inline.run = unreliable


def step(gearbox, lap, number, box):
    """Return what there is to count about a frame."""
    time_s = number / 30 + number // len(lap)  # a gap after each lap
    try:
        if number % len(lap) == 0 and (gearbox.realtime or not number):
            gearbox.init(lap[0], box, time_s) if box else gearbox.reset()
        result = gearbox.update(lap[number % len(lap)], time_s)
    except NetworkFault:
        return ["failure"]
    return [result.tier, result.reason, result.health, getattr(result, "state", "detecting")]


def soak(gearbox, lap, frame_count, box, progress):
    seen, rows = Counter(), []
    for part in range(PARTS):
        started_s, numbers = time.process_time(), range(part * frame_count // PARTS, (part + 1) * frame_count // PARTS)
        for number in numbers:
            seen.update(step(gearbox, lap, number, box))
            progress("Soaking", number, frame_count)
        rows.append((numbers.stop, own_mb(), 1000 * (time.process_time() - started_s) / len(numbers)))
    return seen, rows


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("video")
    parser.add_argument("--bundle")
    parser.add_argument("--box", type=lambda text: [float(value) for value in text.split(",")])
    parser.add_argument("--frames", type=int, default=100_000)
    parser.add_argument("--policy", default="auto")
    parser.add_argument("--realtime", action="store_true")
    arguments = parser.parse_args()
    cv2.setNumThreads(1)
    lap = lap_of(arguments.video)
    kind, threads_before = Tracker if arguments.box else Detector, threading.active_count()
    with (
        kind(arguments.bundle, arguments.policy, threads=1, realtime=arguments.realtime) as gearbox,
        progress_bar() as progress,
    ):
        if arguments.realtime:
            make_unreliable(gearbox.loop.executor.inline)
        seen, rows = soak(gearbox, lap, arguments.frames, arguments.box, progress)
    print_table(["frames", "MB", "ms a frame"], ([str(n), f"{mb:.2f}", f"{ms:.2f}"] for n, mb, ms in rows), 0)
    print(f"Memory grew by {rows[-1][1] / rows[0][1] - 1:.2%} after the first tenth. Frames: {dict(seen)}")
    print(f"Threads left: {threading.active_count() - threads_before}.")
