"""Watch several cameras, each on its own thread with its own detector, on one set of engines.

python examples/many_cameras.py DETECTOR SOURCE...
"""

import argparse
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, as_completed

import gearshift
from gearshift.footage import Source, open_source

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("detector", help="a detector's bundle")
parser.add_argument("sources", nargs="+", help="videos, bags, cameras' indexes or URLs")
arguments = parser.parse_args()
printing, stopping = threading.Lock(), threading.Event()


def watch(detector: gearshift.Detector, source: Source) -> None:
    with source:
        for frame in source:
            found = detector.update(frame.pixels, frame.timestamp_s)
            counts = Counter(found.class_names[index] for index in found.class_id)
            with printing:
                print(f"{source.name} frame {frame.index}: {dict(sorted(counts.items()))} ({found.health})")
            if stopping.is_set():
                return


with gearshift.Engines(arguments.detector) as engines, ThreadPoolExecutor(len(arguments.sources)) as pool:
    try:
        watches = [pool.submit(watch, gearshift.Detector(engines), open_source(name)) for name in arguments.sources]
        for finished in as_completed(watches):
            finished.result()  # raises what its thread raised
    finally:
        stopping.set()
