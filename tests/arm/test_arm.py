"""The runtime and `doctor` on aarch64, with JetPack 6's Python and packages. `make test-arm` sets that up."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.doubles.street import street, strollers

pytestmark = pytest.mark.skipif("ARM_PYTHON" not in os.environ, reason="it needs QEMU: run `make test-arm`")

DETECTOR, TRACKER = (Path(__file__).parents[1] / "fixtures/format-1" / name for name in ("detector", "tracker"))
ANSWERING = """
import json, sys
import gearshift, numpy

clip = numpy.load(sys.argv[3])
frames = [(frame, index / 30) for index, frame in enumerate(clip["frames"])]
with gearshift.Detector(sys.argv[1], "every:3", "cpu", threads=1) as detector:
    results = [detector.update(*frame) for frame in frames]
with gearshift.Tracker(sys.argv[2], "every:3", "cpu", threads=1) as tracker:
    tracker.init(frames[0][0], xyxy=clip["target"], timestamp=0)
    results += [tracker.update(*frame) for frame in frames[1:]]
print(json.dumps([[result.tier, result.health, result.xyxy.tolist()] for result in results]))
"""


def output_of(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_doctor_finds_no_problem():
    report = output_of(os.environ["ARM_PYTHON"], "-m", "gearshift.cli", "doctor", DETECTOR)
    assert all(words in report for words in ("Python 3.10", "aarch64", "1.26", "run on cpu", "No problem found"))


def test_a_detector_and_a_tracker_answer_as_on_this_machine(tmp_path):
    np.savez(clip := tmp_path / "clip.npz", frames=[street(index) for index in range(7)], target=strollers(0)[0])
    on_arm, here = (
        json.loads(output_of(python, "-c", ANSWERING, DETECTOR, TRACKER, clip))
        for python in (os.environ["ARM_PYTHON"], sys.executable)
    )
    assert len({tier for tier, _, _ in here}) == 3 and all(xyxy for _, _, xyxy in here)
    for (*arms_report, arms_xyxy), (*report, xyxy) in zip(on_arm, here, strict=True):
        assert arms_report == report
        np.testing.assert_allclose(arms_xyxy, xyxy, atol=0.25)
