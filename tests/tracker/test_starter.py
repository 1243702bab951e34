"""The starter model as it ships, and the demo."""

import json
import logging
import re
import subprocess
import sys

import numpy as np
import pytest

from gearshift import Engines, GearshiftError, Tracker
from gearshift.footage import find_clips
from gearshift.footage.demo.clip import FRAME_COUNT
from gearshift.footage.metrics import score_track
from gearshift.runtime import engines as engines_module
from gearshift.runtime.bundle.reading import STARTER_PATH, open_bundle
from gearshift.runtime.images.boxes import iou, xywh_to_xyxy
from tests.doubles.spotter import scene
from tests.doubles.tiny_bundles import detector_bundle
from tests.tracker.commands import gearshift

BOX = (200, 150, 60, 80)
THIN_BOX = (5, 5, 500, 10)


@pytest.fixture(scope="module")
def engines():
    with Engines(device="cpu", threads=1) as loaded:
        yield loaded


def test_it_is_a_calibrated_bundle_of_at_most_12_mb():
    bundle = open_bundle(STARTER_PATH)
    assert sum(path.stat().st_size for path in STARTER_PATH.iterdir()) <= 12_000_000
    assert bundle.manifest.tier_names == ("depth-2,2", "depth-3,3", "depth-5,5")
    assert bundle.calibration.reference == "strongest" and bundle.calibration.ranked(bundle.calibration.costs)


def test_its_terms_are_logged_once(caplog):
    engines_module._log_once.cache_clear()
    with caplog.at_level(logging.WARNING):
        for _ in range(2):
            Engines(device="cpu", threads=1).close()
    assert caplog.text.count("research use only") == 1


def test_a_detectors_bundle_is_refused(tmp_path):
    with pytest.raises(GearshiftError, match="holds a detector, not a tracker"):
        Tracker(detector_bundle(tmp_path).path)


def test_trackers_that_share_engines_each_match_one_alone(engines):
    paths = [[(200 + 5 * step, 150, 60, 80) for step in range(8)], [(400, 300 - 6 * step, 90, 40) for step in range(8)]]

    def follow(path):
        tracker = Tracker(engines, "every:2", fps=30)
        tracker.init(scene(path[0]), path[0])
        return (tracker.update(scene(box)).xyxy for box in path[1:])

    in_turns = np.array(list(zip(*map(follow, paths), strict=True))).swapaxes(0, 1)
    np.testing.assert_array_equal(in_turns, [list(follow(path)) for path in paths])
    assert iou(in_turns, xywh_to_xyxy(paths)[:, 1:]).min() > 0.6


@pytest.fixture(scope="module")
def thin_box_followed(engines):
    tracker = Tracker(engines, "strongest", fps=30)
    tracker.init(scene(THIN_BOX), THIN_BOX)
    return [tracker.update(scene(THIN_BOX)) for _ in range(15)][-1]


def test_a_long_thin_box_in_the_corner_is_padded_and_not_lost(thin_box_followed):
    x, y, width, height = thin_box_followed.xywh
    assert thin_box_followed.state == "tracking" and 5 <= x < x + width <= 505 and y < 10 < y + height


@pytest.mark.xfail(strict=True, reason="a known fault: a box that overhangs its crop shrinks to a part of the target")
def test_a_long_thin_box_keeps_its_shape(thin_box_followed):
    assert iou(thin_box_followed.xyxy, xywh_to_xyxy(THIN_BOX)) > 0.5


@pytest.mark.parametrize("hidden", [np.zeros((480, 640, 3), np.uint8), scene()], ids=["black", "ground"])
def test_a_target_that_vanishes_is_lost_and_then_found_elsewhere(engines, hidden):
    tracker, elsewhere = Tracker(engines, fps=30), (500, 340, 60, 80)
    tracker.init(scene(BOX), BOX)
    results = [tracker.update(frame) for frame in [scene(BOX)] * 5 + [hidden] * 25 + [scene(elsewhere)] * 30]
    assert {result.state for result in results[5 + 15 : 30]} == {"lost"}
    assert iou(results[29].xyxy, xywh_to_xyxy(BOX)) > 0.6
    assert sum(result.reacquired for result in results) == 1
    assert iou(results[-1].xyxy, xywh_to_xyxy(elsewhere)) > 0.6


def test_track_follows_a_real_target_with_no_bundle_and_changes_depth(shared, tmp_path):
    (clip,) = find_clips(shared / "data/single/val/davis-car-roundabout")
    box = ",".join(map(str, clip.labels().xywh[0]))
    gearshift("track", clip.path, f"--box={box}", "--device=cpu", "--threads=1", "--out", tmp_path / "rows.jsonl")
    rows = [json.loads(line) for line in (tmp_path / "rows.jsonl").read_text().splitlines()]
    assert score_track(np.array([row["xywh"] for row in rows], float), clip.labels()).mean_iou > 0.7
    assert len({row["tier"] for row in rows[1:] if row["tier"].startswith("depth")}) > 1


def test_the_demo_needs_no_torch_and_shows_what_it_promises(tmp_path):
    script = """
import sys
sys.modules.update(torch=None, onnx=None)
from gearshift.cli.main import main
main()
"""
    run = subprocess.run(
        [sys.executable, "-c", script, "demo", "--device=cpu", "--threads=1"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stderr
    assert find_clips(tmp_path / "gearshift-demo.mp4")[0].frame_count == FRAME_COUNT
    assert all(part in run.stdout for part in ("coast", "depth-5,5", "and found it again"))
    assert abs(float(re.search(r"([-+][\d.]+) points of IoU", run.stdout)[1])) < 3
    assert "never took the look-alike" in run.stdout
    waiting, realtime = map(float, re.search(r"IoU of ([\d.]+), and realtime=True has (\d+)", run.stdout).groups())
    assert realtime > waiting + 10
    assert run.stdout.rstrip().endswith("gearshift track 0 --show")
    assert run.stderr.count("research use only") == 1


def test_the_demo_does_not_overwrite_a_video_given_by_mistake(tmp_path):
    (tmp_path / "mine.mp4").write_text("footage")
    with pytest.raises(GearshiftError, match="may be footage"):
        gearshift("demo", "--video", tmp_path / "mine.mp4")
    assert (tmp_path / "mine.mp4").read_text() == "footage"
