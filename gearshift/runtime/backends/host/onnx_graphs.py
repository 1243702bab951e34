"""ONNX Runtime sessions that never fall back to another device unasked."""

import ctypes
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from gearshift.runtime.backends import software
from gearshift.runtime.backends.software import FORKED_GPU, one_line, remedy
from gearshift.runtime.support.errors import BundleError, DeviceError

MAX_DEFAULT_THREADS = 8
CUDA_PROVIDER = "CUDAExecutionProvider"


def default_threads() -> int:
    """Return how many threads a graph uses unless told: the cores this process may run on, within reason."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, MAX_DEFAULT_THREADS)


def run_options() -> Any:
    """Return options for `OnnxGraph.run`, by whose `terminate` another thread can stop it."""
    import onnxruntime as ort

    options = ort.RunOptions()
    options.log_severity_level = 4
    return options


class OnnxGraph:
    """One graph on the CPU, or on the GPU `cuda_index`. In a forked child it is loaded again when it is first used.

    With `fused`, INT8 activations are not rounded between layers, as within a kernel that TensorRT has fused.
    """

    def __init__(
        self, name: str, data: bytes, *, threads: int | None = None, cuda_index: int | None = None, fused: bool = False
    ) -> None:
        self._fused = fused
        self.name, self._data, self._threads, self._cuda_index = name, data, threads, cuda_index
        self._driver = None if cuda_index is None else software.load_driver()
        self._sessions = {os.getpid(): self._load()}  # by the process that made each

    @property
    def session(self) -> Any:
        """This process's own session. A parent's has lost its threads, and may have been forked with a lock held."""
        if (process := os.getpid()) not in self._sessions:
            if self._cuda_index is not None:
                raise DeviceError(FORKED_GPU)
            self._sessions[process] = self._load()
        return self._sessions[process]

    def _load(self) -> Any:
        import onnxruntime as ort

        name, cuda_index = self.name, self._cuda_index
        options = ort.SessionOptions()
        options.intra_op_num_threads = self._threads or default_threads()
        options.log_severity_level = 4  # failures reach us as exceptions
        # An idle tier's threads must not spin: they would starve the active tier and burn the battery.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        # ONNX Runtime's own INT8 kernels round elsewhere than a graph says, overflow on some processors, and fail on
        # weights with several heads.
        options.add_session_config_entry("session.disable_quant_qdq", "1")
        options.add_session_config_entry("session.enable_quant_qdq_cleanup", str(int(self._fused)))
        providers: list = ["CPUExecutionProvider"]
        if cuda_index is None:  # on a CPU this fused kernel is slower than its two parts
            options.add_session_config_entry("optimization.disable_specified_optimizers", "SkipLayerNormFusion")
        else:
            if CUDA_PROVIDER not in ort.get_available_providers():
                raise DeviceError(f"This ONNX Runtime has no CUDA provider. {remedy('onnxruntime-gpu', cuda_index)}")
            providers.insert(0, (CUDA_PROVIDER, {"device_id": cuda_index}))
        try:
            with self._keeping_context():
                session = ort.InferenceSession(self._data, options, providers=providers, enable_fallback=False)
        except Exception as error:  # ONNX Runtime's exceptions share no base
            if cuda_index is not None:
                raise DeviceError(
                    f"Cannot load {name} on cuda:{cuda_index}: {one_line(error)}. If the GPU has memory to spare, the "
                    f"installation may not suit it. {remedy('onnxruntime-gpu', cuda_index)}"
                ) from error
            raise BundleError(f"ONNX Runtime cannot load {name}: {error}. Export it again.") from error
        session.disable_fallback()  # older versions ignore the argument above
        if cuda_index is not None and CUDA_PROVIDER not in session.get_providers():
            raise DeviceError(
                f"ONNX Runtime {ort.__version__} could not start CUDA on GPU {cuda_index}: it needs a CUDA and a cuDNN "
                f"that suit it and the driver. {remedy('onnxruntime-gpu', cuda_index)}"
            )
        return session

    def run(
        self, outputs: Sequence[str] | None, inputs: Mapping[str, np.ndarray], options: Any = None
    ) -> list[np.ndarray]:
        """Return the named outputs, or all."""
        session = self.session
        try:
            with self._keeping_context():
                return session.run(outputs, inputs, options)
        except Exception as error:
            raise DeviceError(f"Running {self.name} failed: {error}. Check the device and the bundle.") from error

    def __del__(self) -> None:
        sessions = getattr(self, "_sessions", {})
        for process in sessions.keys() - {os.getpid()}:
            # Never freed: a session joins its threads as it goes, and those of a parent's would never end here.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(sessions[process]))
        if os.getpid() in sessions:
            with self._keeping_context():
                sessions.clear()

    @contextmanager
    def _keeping_context(self) -> Iterator[None]:
        """Give the thread its own CUDA context back, as `Gpu` does. ONNX Runtime makes the primary one current."""
        if self._driver is None:
            yield
            return
        context = ctypes.c_void_p()
        self._driver.cuCtxGetCurrent(ctypes.pointer(context))
        try:
            yield
        finally:
            if context.value or self._cuda_index:
                self._driver.cuCtxSetCurrent(context)
