"""Living inside someone else's program: its frames on the GPU, its context, its threads and its memory."""

import gc
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest

from gearshift import Detector, Tracker
from gearshift.export.engines import build_engines
from gearshift.runtime.backends.gpu.cuda import Gpu
from gearshift.runtime.backends.host.onnx_graphs import CUDA_PROVIDER
from gearshift.runtime.support.errors import DeviceError, UsageError
from tests.doubles.device_frames import DeviceFrame, imitated_uploader, real_uploader
from tests.doubles.tiny_bundles import scene
from tests.gpu.scenes import BOXES, assert_same_detections, moving

VIEWS = {
    "sliced": lambda pixels: pixels[16:, 32:],
    "flipped": lambda pixels: pixels[::-1, ::-1, ::-1],
    "transposed": lambda pixels: pixels.transpose(1, 0, 2),
    "grey": lambda pixels: pixels[..., 2],
    "one channel": lambda pixels: pixels[..., 1:2],
}


def driver():
    return sys.modules["cupy"].cuda.driver


@contextmanager
def own_context():
    """Make a context current that is not the primary one, as `pycuda.autoinit` does."""
    context = driver().ctxCreate(0)
    try:
        yield lambda: driver().ctxGetCurrent() == context
    finally:
        gc.collect()
        driver().ctxDestroy(context)


@pytest.mark.parametrize("library", ["cupy", "torch", "pycuda"])
def test_frames_of_each_library(machine, built_detector, library, monkeypatch):
    upload = imitated_uploader(library, monkeypatch) if machine.cuda else real_uploader(library)
    options = {"policy": "every:2", "fps": 30}
    with (
        Detector(built_detector, device="tensorrt", **options) as on_gpu,
        Detector(built_detector, device="cpu", **options) as on_cpu,
    ):
        for frame in moving(3):
            found, expected = on_gpu.update(upload(frame)), on_cpu.update(frame)
            assert_same_detections(found, expected, atol=0.25)
            assert found.tier == expected.tier


def test_views_and_other_channel_counts_match_their_copies_on_the_host(built_detector):
    pixels = scene(BOXES)
    frames = [DeviceFrame(pixels, view) for view in VIEWS.values()]
    frames.append(DeviceFrame(np.dstack([pixels, np.full_like(pixels[..., 0], 255)])))
    frames.append(DeviceFrame(pixels.transpose(2, 0, 1), lambda planes: planes.transpose(1, 2, 0)))
    with Detector(built_detector, device="tensorrt", raw=True) as detector:
        for frame in frames:
            assert_same_detections(detector.update(frame), detector.update(frame.on_host), atol=0)


def test_a_tracker_takes_frames_on_the_device(built_tracker):
    tracks = []
    for place in (DeviceFrame, np.asarray):
        with Tracker(built_tracker, "every:2", "tensorrt", fps=30) as tracker:
            first, *rest = map(place, moving(4))
            tracker.init(first, xyxy=BOXES[0])
            tracks.append([tracker.update(frame).xyxy for frame in rest])
    np.testing.assert_allclose(*tracks, atol=0.25)


def test_a_frame_on_the_device_is_read_where_it_lies(doubles, detector):
    build_engines(detector)
    frame = DeviceFrame(scene(BOXES))
    with Detector(detector, device="tensorrt") as on_gpu:
        on_gpu.update(frame)
        doubles.cuda.counts.clear()
        doubles.cuda.uploads.clear()
        assert len(on_gpu.update(frame)) == 3
    assert doubles.cuda.counts["device copies"] == doubles.cuda.counts["allocations"] == 0
    assert max(doubles.cuda.uploads) <= 128  # only where to find it


def test_a_gpu_that_shares_the_hosts_memory_takes_no_upload(doubles, detector, tracker):
    def answers():
        with Detector(detector, device="tensorrt") as finding, Tracker(tracker, device="tensorrt", fps=30) as following:
            doubles.cuda.uploads.clear()
            first, *rest = moving(3)
            following.init(first, xyxy=BOXES[0])
            return [np.vstack([finding.update(frame).xyxy, following.update(frame).xyxy]) for frame in rest]

    build_engines(detector)
    build_engines(tracker)
    expected = answers()
    assert max(doubles.cuda.uploads) == scene(BOXES).nbytes
    doubles.cuda.integrated = True
    assert np.array_equal(answers(), expected)
    assert max(doubles.cuda.uploads) <= 128  # only where to find it


def test_a_frame_is_no_longer_being_read_after_ctrl_c(doubles, detector, monkeypatch):
    def interrupted_once(gpu):
        monkeypatch.setattr(Gpu, "wait", wait)
        raise KeyboardInterrupt

    wait = Gpu.wait
    build_engines(detector)
    frame = DeviceFrame(scene(BOXES))
    with Detector(detector, device="tensorrt") as on_gpu:
        on_gpu.update(frame)
        doubles.cuda.counts.clear()
        monkeypatch.setattr(Gpu, "wait", interrupted_once)
        with pytest.raises(KeyboardInterrupt):
            on_gpu.update(frame)
        assert doubles.cuda.counts["kernels"] == 1  # the emulator runs a kernel only when its stream is waited for
        assert len(on_gpu.update(frame)) == 3


def test_an_interface_that_points_at_the_host_is_refused(built_detector):
    pixels = scene(BOXES)
    with Detector(built_detector, device="tensorrt") as detector, pytest.raises(UsageError, match="no GPU memory"):
        detector.update(SimpleNamespace(__cuda_array_interface__=pixels.__array_interface__))


def test_a_program_keeps_its_own_context(machine, detector):
    made_before = DeviceFrame(scene(BOXES[:1]), own_stream=False)
    with own_context() as still_current:
        build_engines(detector)
        assert still_current()
        with Detector(detector, device="tensorrt") as on_gpu:
            assert still_current()
            expected = on_gpu.update(scene(BOXES)[::-1])
            found = on_gpu.update(DeviceFrame(scene(BOXES), lambda pixels: pixels[::-1], own_stream=False))
            assert_same_detections(found, expected, atol=0)
            assert len(on_gpu.update(made_before)) == 1
            assert still_current()
        assert still_current()


def test_device_cuda_gives_a_program_its_own_context_back_too(doubles, detector, monkeypatch):
    class CudaSession(onnxruntime.InferenceSession):
        """Computes on the CPU, but selects its GPU wherever the CUDA provider may."""

        def __init__(self, graph, options, **_):
            super().__init__(graph, options, providers=["CPUExecutionProvider"])
            select(0)

        def get_providers(self):
            return [CUDA_PROVIDER]

        def run(self, outputs, inputs, options):
            select(0)
            return super().run(outputs, inputs)

        def __del__(self):
            select(0)

    select = sys.modules["cupy"].cuda.runtime.setDevice
    monkeypatch.setattr(onnxruntime, "InferenceSession", CudaSession)
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [CUDA_PROVIDER, "CPUExecutionProvider"])
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: None, raising=False)
    with own_context() as still_current:
        with Detector(detector, device="cuda") as on_gpu:
            assert still_current()
            assert len(on_gpu.update(scene(BOXES))) == 3
            assert still_current()
        del on_gpu
        gc.collect()
        assert still_current()


def test_a_frame_on_a_stream_of_another_context_is_waited_for(built_detector):
    made_before = DeviceFrame(scene(BOXES[:1]))
    with Detector(built_detector, device="tensorrt") as on_gpu, own_context() as still_current:
        assert len(on_gpu.update(made_before)) == 1
        assert len(on_gpu.update(DeviceFrame(scene(BOXES)))) == 3
        assert still_current()


def test_made_on_one_thread_and_called_and_closed_on_another(built_detector):
    detector, frame = Detector(built_detector, device="tensorrt", raw=True), DeviceFrame(scene(BOXES), own_stream=False)
    with ThreadPoolExecutor(1) as camera:
        assert [len(found) for found in camera.map(detector.update, (frame, scene(BOXES[:2])))] == [3, 2]
        camera.submit(detector.close).result()


def test_a_second_gpu_leaves_the_program_on_its_first(doubles, detector):
    def program():
        build_engines(detector, "tensorrt:1")
        frame, context = DeviceFrame(scene(BOXES)), driver().ctxGetCurrent()
        with Detector(detector, device="tensorrt:1") as on_second:
            assert len(on_second.update(frame)) == 3
            assert "Second" in on_second.engines.backend.description
        assert driver().ctxGetCurrent() == context

    doubles.cuda.gpu_names = ["First", "Second"]
    with ThreadPoolExecutor(1) as thread:  # CuPy counts the GPUs once for each thread
        thread.submit(program).result()
    with pytest.raises(DeviceError, match=r"built for .*Second.* but this is .*First"):
        Detector(detector, device="tensorrt:0")


def test_building_and_running_leave_the_environment_alone(doubles, detector):
    before = dict(os.environ)
    build_engines(detector)
    Detector(detector, device="tensorrt").close()
    assert dict(os.environ) == before


def test_all_tiers_are_resident_and_share_one_scratch_buffer(tensorrt, tracker):
    build_engines(tracker)
    tensorrt.scratches.clear()
    with Tracker(tracker, device="tensorrt"):
        assert (len(tensorrt.engines), len(tensorrt.scratches)) == (4, 1)
    assert not tensorrt.engines  # at once, without the garbage collector


def test_memory_levels_off_over_builds_loads_and_failed_loads(doubles, detector):
    gc.collect()
    held, before = [], doubles.cuda.held_bytes
    for _ in range(10):
        doubles.tensorrt.room_for_engines = 2
        build_engines(detector, force=True)
        Detector(detector, device="tensorrt").close()
        doubles.tensorrt.room_for_engines = 1
        with pytest.raises(DeviceError, match="cannot load tiny-160: out of memory"):
            Detector(detector, device="tensorrt")
        assert not doubles.tensorrt.engines
        held.append(doubles.cuda.held_bytes - before)
    assert max(held) < 500_000  # a third of one load: the little that waits for the garbage collector
    gc.collect()
    assert doubles.cuda.held_bytes == before


def test_a_stream_that_keeps_changing_size_does_not_grow_memory(doubles, detector):
    build_engines(detector)
    gc.collect()
    held = []
    with Detector(detector, device="tensorrt") as on_gpu:
        for height in range(20, 32):
            on_gpu.update(DeviceFrame(scene([], (64, height))))
            held.append(doubles.cuda.held_blocks)
    assert held[-1] == held[5]


def test_a_full_gpu_says_what_to_do(doubles, detector):
    build_engines(detector)
    doubles.cuda.free_bytes = 1000
    with pytest.raises(DeviceError, match=r"out of memory\. Free some"):
        Detector(detector, device="tensorrt")
