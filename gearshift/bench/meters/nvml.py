"""A discrete GPU through NVML."""

import ctypes
from contextlib import ExitStack, suppress
from typing import Any

from gearshift.bench.meters.sensor import MeterError, Sensor, proven
from gearshift.runtime.backends import software

OLDER_NAMES = {"TemperatureV": "Temperature", "CurrentClocksEventReasons": "CurrentClocksThrottleReasons"}
"""The calls that go in CUDA 14. Older drivers and bindings have no others."""


class NvmlGpu:
    """The GPU that CUDA calls `cuda_index`. NVML counts differently, so it is found by its address on the bus."""

    def __init__(self, cuda_index: int, resources: ExitStack) -> None:
        try:
            import pynvml
        except ImportError as error:
            raise MeterError("NVML's binding is not installed. Run: pip install nvidia-ml-py") from error
        self._nvml = pynvml
        self.call("nvmlInit")
        resources.callback(self.call, "nvmlShutdown")
        self.bus_id = _bus_id(cuda_index)
        self._handle = self.call("nvmlDeviceGetHandleByPciBusId", self.bus_id)
        self.name: str = self.get_or_none("Name") or "GPU"

    def call(self, function: str, *arguments: object) -> Any:
        """Call one of NVML's functions."""
        try:
            return getattr(self._nvml, function)(*arguments)
        except (self._nvml.NVMLError, UnicodeDecodeError) as error:  # under WSL, some drivers' names are not text
            raise MeterError(f"{function} failed: {error}. Check nvidia-smi.") from error

    def get(self, quantity: str, *arguments: object) -> Any:
        """Return what `nvmlDeviceGet<quantity>` says of this GPU."""
        return self.call(f"nvmlDeviceGet{quantity}", self._handle, *arguments)

    def get_or_none(self, quantity: str, *arguments: object) -> Any:
        """Like `get`, for what not every GPU, driver or binding has."""
        with suppress(MeterError, AttributeError):
            return self.get(quantity, *arguments)
        return self.get_or_none(OLDER_NAMES[quantity], *arguments) if quantity in OLDER_NAMES else None

    def sensor(self) -> Sensor:
        """Return the GPU's energy counter or, where there is none that works, its power."""
        covers = f"the {self.name} at {self.bus_id}"
        with suppress(MeterError):
            return proven(Sensor("NVML", covers, "counter", self._joules, sees_host=False))
        return proven(Sensor("NVML", covers, "integrated power", self._watts, sees_host=False))

    def _joules(self) -> float:
        return self.get("TotalEnergyConsumption") / 1000

    def _watts(self) -> float:
        return self.get("PowerUsage") / 1000


def _bus_id(cuda_index: int) -> str:
    driver, device, text = software.load_driver(), ctypes.c_int(), ctypes.create_string_buffer(32)
    if (
        driver is None
        or driver.cuInit(0)
        or driver.cuDeviceGet(ctypes.pointer(device), cuda_index)
        or driver.cuDeviceGetPCIBusId(text, len(text), device)
    ):
        raise MeterError(f"CUDA has no GPU {cuda_index}. Check nvidia-smi and CUDA_VISIBLE_DEVICES.")
    return text.value.decode()
