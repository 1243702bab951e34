"""Machines to measure on: a clock that only moves when told, sysfs trees, NVML and jetson-stats."""

import ctypes
import shutil
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pynvml
import pytest

from gearshift.runtime.backends import software

ORIN_NANO = [{"VDD_IN": (5000, 1000), "VDD_CPU_GPU_CV": (5000, 400), "VDD_SOC": (5000, 200)}]
AGX_ORIN = [
    {"VDD_GPU_SOC": (20000, 200), "VDD_CPU_CV": (20000, 100), "VIN_SYS_5V0": (5000, 600)},
    {"NC": (0, 0), "VDDQ_VDD2_1V8AO": (5000, 300)},
]
THOR = [{"VDD_GPU": (20000, 500), "VDD_CPU_SOC_MSS": (20000, 300), "VIN_SYS_5V0": (5000, 1000)}]


class Clock:
    """Stands for the module `time`. Sleeping and working move it, and both use energy."""

    def __init__(self, idle_w=2.0, busy_w=10.0):
        self.now_s = self.worked_s = 0.0
        self._idle_w, self._busy_w = idle_w, busy_w
        self.on_tick = []

    def perf_counter(self):
        return self.now_s

    def process_time(self):
        return self.worked_s

    def sleep(self, seconds):
        self.now_s += seconds + 1e-9  # like a real one, never early
        for listener in self.on_tick:
            listener()

    def work(self, seconds):
        self.worked_s += seconds
        self.sleep(seconds)

    def joules(self):
        return self._idle_w * self.now_s + (self._busy_w - self._idle_w) * self.worked_s

    def install(self, monkeypatch):
        for name, module in list(sys.modules.items()):
            if name.startswith(("gearshift.bench", "gearshift.evaluation")) and vars(module).get("time") is time:
                monkeypatch.setattr(module, "time", self)
        return self


def write(root, path, text):
    """Replace a file at a stroke, as sysfs does."""
    (root / path).parent.mkdir(parents=True, exist_ok=True)
    (root / "next").write_text(f"{text}\n")
    (root / "next").replace(root / path)
    return root / path


def jetson(root, monitors, input_uw=None):
    """Lay out INA3221s whose rails have (millivolts, milliamperes), and perhaps an INA238."""
    write(root, "etc/nv_tegra_release", "# R36 (release), REVISION: 4.3")
    for number, rails in enumerate(monitors):
        folder = f"sys/bus/i2c/devices/1-004{number}/hwmon/hwmon{number + 3}"
        write(root, f"{folder}/name", "ina3221")
        write(root, f"{folder}/in7_label", "sum of shunt voltages")
        for channel, (label, (millivolts, milliamperes)) in enumerate(rails.items(), 1):
            write(root, f"{folder}/in{channel}_label", label)
            write(root, f"{folder}/in{channel}_input", millivolts)
            write(root, f"{folder}/curr{channel}_input", milliamperes)
    if input_uw:
        write(root, "sys/bus/i2c/devices/2-0044/hwmon/hwmon9/name", "ina238")
        write(root, "sys/bus/i2c/devices/2-0044/hwmon/hwmon9/power1_input", input_uw)


def rapl_zone(root, clock, folder, name, watts, range_uj=262_143_328_850):
    def count():
        write(
            root,
            f"sys/class/powercap/{folder}/energy_uj",
            (range_uj - 10**6 + int(clock.now_s * watts * 1e6)) % range_uj,
        )

    write(root, f"sys/class/powercap/{folder}/name", name)
    write(root, f"sys/class/powercap/{folder}/max_energy_range_uj", range_uj)
    clock.on_tick.append(count)
    count()


class NvmlState(ctypes.Structure):
    """`state` in nvml_stub.c."""

    _fields_ = (
        *((name, ctypes.c_double) for name in ("now_s", "reset_s")),
        *((name, ctypes.c_ulonglong) for name in ("throttle_reasons", "used_bytes")),
        *((name, ctypes.c_int) for name in ("users", "processes", "init_status")),
        ("unsupported", ctypes.c_char_p),
        ("name", ctypes.c_char_p),
    )


def stub_nvml(monkeypatch, clock, folder, cuda=13):
    """Put nvml_stub.c, as a driver for that CUDA, under the real nvidia-ml-py. Return its state, to be changed."""
    if not shutil.which("gcc"):
        pytest.skip("the stub of NVML's library needs gcc")
    path, source = folder / "libnvidia-ml.so", Path(__file__).with_name("nvml_stub.c")
    subprocess.run(["gcc", "-shared", "-fPIC", "-Wall", "-Werror", f"-DCUDA={cuda}", source, "-o", path], check=True)
    library = ctypes.CDLL(str(path))
    monkeypatch.setattr(pynvml, "nvmlLib", library)
    monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer_cache", {})
    monkeypatch.setattr(software, "load_driver", lambda: library)
    state = NvmlState.in_dll(library, "state")
    clock.on_tick.append(lambda: setattr(state, "now_s", clock.now_s))
    return state


class Jtop:
    """The client of jetson-stats 7.2. `power` is laid out as its service sends it, in milliwatts."""

    def __init__(self, monkeypatch, power, failure=None):
        self.power, self.failure, self.running = power, failure, False
        monkeypatch.setitem(sys.modules, "jtop", SimpleNamespace(jtop=lambda interval: self))

    def __enter__(self):
        self.running = True
        self.ok(spin=True)
        return self

    def __exit__(self, kind, error, traceback):
        self.running = False
        return traceback is None

    def ok(self, spin=False):
        assert spin, "without spin it blocks until the next reading"
        if self.failure:
            raise self.failure
        return self.running
