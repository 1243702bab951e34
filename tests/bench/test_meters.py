import subprocess
import sys
import threading
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from gearshift.bench.meters import Meter, MeterError, Sensor, find_meter
from gearshift.bench.meters.nvml import NvmlGpu
from gearshift.bench.pacing import joules_per_frame, repeat
from gearshift.runtime.backends.software import gpu_count, is_jetson
from tests.bench.machines import AGX_ORIN, ORIN_NANO, THOR, Jtop, jetson, rapl_zone, write


def close_files(monkeypatch, ending):
    """Refuse to read some files, which permissions cannot do to root."""
    read_bytes = Path.read_bytes

    def refusing(path):
        if path.name.endswith(ending):
            raise PermissionError(13, "Permission denied")
        return read_bytes(path)

    monkeypatch.setattr(Path, "read_bytes", refusing)


@pytest.mark.parametrize(
    ("monitors", "input_uw", "watts", "rails"),
    [
        (ORIN_NANO, None, 5, "VDD_IN from"),
        (AGX_ORIN, None, 4 + 2 + 3, "VDD_GPU_SOC + VDD_CPU_CV + VIN_SYS_5V0 from"),
        (THOR, 27_500_000, 27.5, "(VIN from"),
        (THOR, None, 10 + 6 + 5, "without its carrier board (VDD_GPU + VDD_CPU_SOC_MSS + VIN_SYS_5V0 from"),
    ],
)
@pytest.mark.parametrize("device", ["cpu", "tensorrt"])
def test_each_jetson_has_its_own_sum(root, clock, monitors, input_uw, watts, rails, device):
    jetson(root, monitors, input_uw)
    with find_meter(device) as meter:
        energy = meter.idle(6)
    assert (energy.watts, energy.joules) == pytest.approx((watts, 6 * watts))
    assert rails in meter.description and not meter.caveat


def test_a_container_without_the_release_file_is_known_by_its_rails(root, clock):
    jetson(root, ORIN_NANO)
    (root / "etc/nv_tegra_release").unlink()
    assert find_meter("cpu").idle().watts == pytest.approx(5)


@pytest.mark.parametrize("monitors", [[dict(list(THOR[0].items())[:2])], AGX_ORIN[1:], [{"VDD_IN": (5000, 0)}], []])
def test_part_of_a_board_is_never_passed_off_as_the_whole(root, clock, monkeypatch, monitors):
    monkeypatch.setitem(sys.modules, "jtop", None)
    jetson(root, monitors)
    with pytest.raises(MeterError, match=r"(no known Jetson|no power at all)\.\njetson-stats is not installed"):
        find_meter("tensorrt")


@pytest.mark.parametrize(
    ("power", "watts"),
    [
        ({"rail": {"VDD_SOC": {"power": 1000}}, "tot": {"name": "VDD_IN", "power": 5200}}, 5.2),
        (
            {
                "rail": {name: {"power": mv * ma // 1000} for chip in AGX_ORIN for name, (mv, ma) in chip.items()},
                "tot": {"power": 10500},
            },
            9,
        ),
    ],
)
def test_jetson_stats_is_the_way_in_where_sysfs_is_closed(root, clock, monkeypatch, power, watts):
    jetson(root, ORIN_NANO)
    close_files(monkeypatch, "_input")
    client = Jtop(monkeypatch, power)
    with find_meter("cpu") as meter:
        assert meter.idle().watts == pytest.approx(watts)
        assert "jetson-stats" in meter.description
        client.failure = EOFError("Lost connection with jtop server")
        with pytest.raises(MeterError, match="Lost connection"):
            meter.idle()
    assert not client.running


def test_closed_sysfs_and_a_stopped_service_name_both_remedies(root, clock, monkeypatch):
    jetson(root, ORIN_NANO)
    close_files(monkeypatch, "_input")
    Jtop(monkeypatch, {}, failure=Exception("The jtop.service is not active. Please run:\nsudo jtop --install-service"))
    with pytest.raises(MeterError, match=r"(?s)sudo chmod a\+r .*sudo jtop --install-service"):
        find_meter("cpu")


def test_rapl_adds_only_packages_and_survives_a_wrap(root, clock):
    rapl_zone(root, clock, "intel-rapl:0", "package-0", 20)
    rapl_zone(root, clock, "intel-rapl:1", "package-1", 7)
    rapl_zone(root, clock, "intel-rapl:0:0", "core", 15)
    rapl_zone(root, clock, "intel-rapl:2", "psys", 60)
    rapl_zone(root, clock, "intel-rapl-mmio:0", "package-0", 20)
    assert find_meter("cpu").idle().watts == pytest.approx(27, rel=1e-4)


def test_rapl_that_is_absent_still_or_closed_is_no_meter(root, clock, monkeypatch):
    with pytest.raises(MeterError, match="no RAPL counter"):
        find_meter("cpu")
    rapl_zone(root, clock, "intel-rapl:0", "package-0", 0)
    with pytest.raises(MeterError, match="no power at all"):
        find_meter("cpu")
    close_files(monkeypatch, "energy_uj")
    with pytest.raises(MeterError, match=r"sudo chmod a\+r .*energy_uj"):
        find_meter("cpu")


@pytest.mark.parametrize(("unsupported", "method"), [(b"", "counter"), (b"TotalEnergyConsumption", "integrated power")])
def test_nvml_meters_the_gpu_that_cuda_means(nvml, unsupported, method):
    nvml.unsupported = unsupported
    with find_meter("tensorrt:0") as meter:
        assert meter.idle(10).joules == pytest.approx(3000)
    assert meter.description == f"the GPU of 300 W at 0000:41:00.0 (NVML, {method})"
    assert "covers only the GPU" in meter.caveat
    assert nvml.users == 0


def test_the_cpu_is_added_to_the_gpu_but_neither_stands_in_for_the_other(nvml, root, clock):
    with pytest.raises(MeterError, match="RAPL"):
        find_meter("cpu")
    rapl_zone(root, clock, "intel-rapl:0", "package-0", 20)
    with find_meter("cuda") as meter:
        assert meter.idle().watts == pytest.approx(320, rel=1e-4) and not meter.caveat
    with pytest.raises(MeterError, match="CUDA has no GPU 1"):
        find_meter("cuda:1")
    nvml.unsupported = b"TotalEnergyConsumption PowerUsage"
    with pytest.raises(MeterError, match="Not Supported"):
        find_meter("cuda")
    assert nvml.users == 0


def test_a_gpu_whose_name_is_not_text_is_still_metered(nvml):
    nvml.name = b"\xf8\x95"
    with find_meter("tensorrt") as meter:
        assert meter.idle().watts == pytest.approx(300) and meter.description.startswith("the GPU at 0000:41:00.0")


def test_a_driver_that_was_updated_under_its_kernel_module_is_no_meter(nvml):
    nvml.init_status = 18  # NVML_ERROR_LIB_RM_VERSION_MISMATCH
    with pytest.raises(MeterError, match=r"nvmlInit failed: .*version mismatch.*nvidia-smi"):
        find_meter("tensorrt")


def test_the_real_binding_without_a_driver_is_no_meter(root):
    if gpu_count():
        pytest.skip("there is a driver")
    with pytest.raises(MeterError, match="nvmlInit failed"):
        find_meter("tensorrt")


def test_a_driver_that_restarts_spoils_the_window_but_not_the_work(nvml, clock):
    with find_meter("cuda") as meter, meter.window() as window:
        clock.sleep(6)
        nvml.reset_s = clock.now_s
    with pytest.raises(MeterError, match="went backwards"):
        _ = window.energy


def test_a_window_gives_no_figure_that_it_cannot_stand_by(root, clock):
    jetson(root, ORIN_NANO)
    meter = find_meter("cpu")
    with meter.window() as window:
        with pytest.raises(MeterError, match="only after"):
            _ = window.energy
        clock.sleep(0.003)
    with pytest.raises(MeterError, match=r"0\.003 s is too short"):
        _ = window.energy
    with pytest.raises(MeterError, match="measures once"), window:
        pass
    with meter.window() as window:
        clock.sleep(6)
        write(root, "sys/bus/i2c/devices/1-0040/hwmon/hwmon3/curr1_input", "")
    with pytest.raises(MeterError, match="gave no reading"):
        _ = window.energy
    with pytest.raises(MeterError, match="has stopped"):
        Meter([Sensor("stuck", "nothing", "counter", lambda: 7.0)]).idle()


def test_power_is_integrated_from_the_samples_between_the_ends(clock):
    profile_w, sampled = iter([2.0, 10.0, 10.0]), threading.Event()

    def read_w():
        if (watts := next(profile_w, None)) is None:
            sampled.set()
        clock.now_s += 0 if sampled.is_set() else 3
        return watts or 2.0

    with Meter([Sensor("rail", "all", "integrated power", read_w)]).window() as window:
        assert sampled.wait(60)
    assert window.energy.trace[:3] == ((0, 0), (3, 18), (6, 48))
    assert window.energy.joules == 48
    assert not [thread for thread in threading.enumerate() if thread.name == "gearshift-meter"]


@pytest.mark.parametrize(
    ("cost_s", "fps", "answered", "offered", "on_time"),
    [(0.01, 20, 100, 100, 100), (0.125, 20, 40, 100, 0), (0.125, None, 40, 40, 0)],
)
def test_a_slow_step_gets_the_newest_frame_and_misses_the_rest(clock, cost_s, fps, answered, offered, on_time):
    numbers = []
    steps = repeat(lambda number: (numbers.append(number), clock.work(cost_s)), 5, fps)
    assert (len(steps.latency_ms), steps.offered, steps.on_time) == (answered, offered, on_time)
    assert numbers[:4] == ([0, 2, 5, 7] if fps and cost_s > 1 / fps else [0, 1, 2, 3])
    assert steps.latency_ms == pytest.approx([cost_s * 1000] * answered)


def test_one_overrun_misses_one_deadline(clock):
    steps = repeat(lambda number: clock.work(0.06 if number == 3 else 0.01), 5, 20)
    assert (len(steps.latency_ms), steps.offered, steps.on_time) == (100, 100, 99)


def test_calibration_is_given_joules_above_idle_at_the_cameras_pace(clock):
    measure = joules_per_frame(Meter([Sensor("plug", "all", "counter", clock.joules)]))
    assert measure(lambda: clock.work(0.01), 20) == pytest.approx(0.01 * (10 - 2))
    assert clock.worked_s == pytest.approx(0.01 * 20 * 6)


def test_the_meters_are_light_enough_for_robot_code():
    code = "import sys, gearshift.bench.meters; print({'scipy', 'matplotlib'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.strip() == "set()"


@pytest.mark.gpu
def test_a_real_gpus_meter_sees_work_and_agrees_with_its_power_reading():
    if not gpu_count():
        pytest.skip("there is no NVIDIA GPU")
    try:
        find_meter("tensorrt").close()
    except MeterError as error:
        pytest.skip(f"this GPU has no meter: {error}")
    cupy = pytest.importorskip("cupy")
    values = cupy.ones(1 << 26, cupy.float32)

    def work(seconds):
        until_s = time.perf_counter() + seconds
        while time.perf_counter() < until_s:
            cupy.sin(values, out=values)
            cupy.cuda.Stream.null.synchronize()

    with find_meter("tensorrt") as meter, ExitStack() as resources:
        idle = meter.idle()
        work(2)
        with meter.window() as window:
            work(5.5)
        assert 1 < idle.watts < window.energy.watts < 2000
        if not is_jetson():
            gpu = NvmlGpu(0, resources)
            assert gpu.bus_id.lower() == cupy.cuda.Device(0).pci_bus_id.lower()
            power = Sensor("NVML", "", "integrated power", lambda: gpu.get("PowerUsage") / 1000)
            with Meter(meter.sensors[:1]).window() as counted, Meter([power]).window() as integrated:
                work(5.5)
            assert counted.energy.joules == pytest.approx(integrated.energy.joules, rel=0.2)
