"""Real GStreamer pipelines. `make test-gstreamer` sets up an OpenCV that can run them."""

import time
from itertools import islice

import cv2
import numpy as np
import pytest

from gearshift.footage import find_clips, open_source
from gearshift.runtime.support.errors import FootageError
from tests.footage.making import index_of, write_video

pytestmark = pytest.mark.skipif(
    not cv2.videoio_registry.hasBackend(cv2.CAP_GSTREAMER), reason="this OpenCV has no GStreamer: make test-gstreamer"
)

ORANGE = "videotestsrc pattern=solid-color foreground-color=0xffc87828"
SMALL = "video/x-raw,width=80,height=48,framerate=10/1"
FORMATS = ["BGR", "RGB", "RGBA", "BGRx", "NV12", "I420", "YUY2", "UYVY"]


def read_all(pipeline, **options):
    with open_source(pipeline, **options) as source:
        return list(islice(source, 100))


@pytest.mark.parametrize("ending", [*(f"format={name}" for name in FORMATS), "format=RGB ! jpegenc"])
def test_any_ending_gives_the_same_colour(ending):
    (frame,) = read_all(f"{ORANGE} num-buffers=1 ! {SMALL},{ending} ! appsink")
    np.testing.assert_allclose(frame.pixels.astype(int), np.full((48, 80, 3), (40, 120, 200)), atol=5)


@pytest.mark.parametrize("name", ["GRAY16_LE", "GRAY16_BE"])
def test_deep_grey_keeps_its_contrast(name):
    dim = "videotestsrc num-buffers=1 pattern=gradient foreground-color=0xff101010"
    (frame,) = read_all(f"{dim} ! {SMALL},format={name} ! appsink")
    assert (frame.pixels.shape, frame.pixels.dtype, np.ptp(frame.pixels)) == ((48, 80, 3), np.uint8, 255)


def test_a_counted_pipeline_gives_each_frame_once_at_its_own_time():
    frames = read_all(f"videotestsrc num-buffers=7 ! {SMALL} ! appsink sync=false")
    assert [frame.timestamp_s for frame in frames] == pytest.approx(np.arange(7) / 10)
    assert find_clips(f"videotestsrc num-buffers=7 ! {SMALL} ! appsink sync=false")[0].frame_count == 7


def test_a_file_loses_no_frame(tmp_path):
    video = write_video(tmp_path / "a.avi", 12, fps=100)
    frames = read_all(f"filesrc location={video} ! avidemux ! appsink", start_s=0.03)
    assert [index_of(frame) for frame in frames] == list(range(3, 12))


def test_an_endless_pipeline_is_live():
    with open_source(f"{ORANGE} is-live=true ! {SMALL},format=NV12 ! appsink drop=true max-buffers=1") as source:
        assert (source.live, source.fps) == (True, 10)
        assert [frame.pixels.shape for frame in islice(source, 2)] == [(48, 80, 3)] * 2


@pytest.mark.parametrize(
    ("pipeline", "cause"),
    [
        ("videotestsrc ! nosuchfilter ! videoconvert ! appsink", 'no element "nosuchfilter"'),
        ("videotestsrc patern=ball ! appsink", 'no property "patern"'),
        ("audiotestsrc ! videoconvert ! appsink", "could not link"),
        ("videotestsrc ! fakesink", "End it with: ! appsink"),
        ("filesrc location=missing.avi ! appsink", "Cannot open"),
    ],
)
def test_a_faulty_pipeline_is_refused_at_once_with_its_cause(pipeline, cause):
    started_s = time.monotonic()
    with pytest.raises(FootageError, match=cause):
        read_all(pipeline)
    assert time.monotonic() - started_s < 10  # the timeout for opening
