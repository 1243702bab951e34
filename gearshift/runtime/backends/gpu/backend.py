"""A bundle's engines on one GPU."""

import weakref
from collections.abc import Mapping

from gearshift.runtime.backends.base import DetectorLane, TrackerLane, closed_error
from gearshift.runtime.backends.gpu.cuda import Gpu
from gearshift.runtime.backends.gpu.detector_lane import GpuDetectorLane
from gearshift.runtime.backends.gpu.engine_cache import EngineCache, Environment, build_command
from gearshift.runtime.backends.gpu.engine_set import EngineSet
from gearshift.runtime.backends.gpu.feed import FrameFeed
from gearshift.runtime.backends.gpu.kernels import Kernels
from gearshift.runtime.backends.gpu.lane import GpuLane, Residents
from gearshift.runtime.backends.gpu.tracker_lane import GpuTrackerLane
from gearshift.runtime.backends.software import import_tensorrt
from gearshift.runtime.bundle.options import DetectOptions
from gearshift.runtime.bundle.reading import Bundle
from gearshift.runtime.scores.bank import Bank
from gearshift.runtime.support.stopwatch import Stopwatch


class GpuBackend:
    """All of a bundle's engines, resident. Lanes take turns on them under one lock. Loading never builds."""

    def __init__(self, bundle: Bundle, index: int = 0, *, spin: bool = False) -> None:
        self._manifest = manifest = bundle.manifest
        self._gpu = gpu = Gpu(index, spin=spin)
        self._lanes: weakref.WeakSet[GpuLane] = weakref.WeakSet()
        trt = import_tensorrt(index)
        cache = EngineCache(Environment.of(trt, gpu))
        self.description = f"tensorrt {trt.__version__} on {gpu.name} ({gpu.multiprocessors} multiprocessors)"
        plans = ((name, cache.require(bundle, name, index)) for name in manifest.graphs)
        remedy = f"If the GPU has memory to spare, run: {build_command(bundle, index)} --force"
        input_pixels = [tier.input_hw[0] * tier.input_hw[1] for tier in manifest.tiers]
        input_pixels += [manifest.tracker.template_size**2] if manifest.tracker else []
        self._side = side = Gpu(index, spin=spin, beside=gpu)
        with gpu:
            side_kernels = Kernels(side)
            kernels, feed = Kernels(gpu), FrameFeed(gpu, max(input_pixels))
            self._engine_set = EngineSet(gpu, trt, plans, remedy)
        self._residents: Residents | None = Residents(gpu, kernels, feed, self._engine_set, side, side_kernels)

    def detector_lane(self, options: DetectOptions, banks: Mapping[str, Bank], stopwatch: Stopwatch) -> DetectorLane:
        """Allocate, warm and capture what one detector needs."""
        with self._gpu:
            self._lanes.add(lane := GpuDetectorLane(self._open(), self._manifest, options, banks, stopwatch))
        return lane

    def tracker_lane(self, stopwatch: Stopwatch) -> TrackerLane:
        """Allocate, warm and capture what one tracker needs."""
        with self._gpu:
            self._lanes.add(lane := GpuTrackerLane(self._open(), self._manifest, stopwatch))
        return lane

    def close(self) -> None:
        """Free the device: first the captured graphs, then the engines that they run."""
        if self._gpu.inherited:
            return
        with self._gpu, self._side:
            for lane in self._lanes:
                lane.release()
            self._engine_set.close()
            self._residents = None

    def _open(self) -> Residents:
        if self._residents is None:
            raise closed_error()
        return self._residents
