import os
from types import SimpleNamespace

import pynvml
import pytest

import loadstone
from loadstone.analysis.energy import joules_per_sample, telemetry_warnings
from loadstone.machine.sampler import Sampler
from support.runs import cli, needs_gpu, plugin, read_json, synthetic, write_config


def unsupported(*arguments):
    raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(nanoseconds=0)
    monkeypatch.setattr("loadstone.machine.sampler.perf_counter_ns", lambda: clock.nanoseconds)
    # Readings are then taken only at the start and for a summary.
    monkeypatch.setattr("loadstone.machine.sampler.INTERVAL", 3600)
    return clock


@pytest.fixture
def nvml(monkeypatch, clock):
    """A 200 W GPU in NVML's documented units. Call it to change a function."""

    def change(**functions):
        for name, function in functions.items():
            monkeypatch.setattr(pynvml, f"nvmlDeviceGet{name}", function)

    monkeypatch.setattr(pynvml, "nvmlInit", lambda: None)
    change(
        HandleByUUID=lambda uuid: uuid,
        Name=lambda gpu: "Fake",
        UtilizationRates=lambda gpu: SimpleNamespace(gpu=75, memory=10),
        MemoryInfo=lambda gpu: SimpleNamespace(used=2**30, total=2**34),
        ClockInfo=lambda gpu, clock: {pynvml.NVML_CLOCK_SM: 1400, pynvml.NVML_CLOCK_MEM: 900}[clock],
        TemperatureV=unsupported,
        CurrentClocksEventReasons=unsupported,
        Temperature=lambda gpu, sensor: 61,
        CurrentClocksThrottleReasons=lambda gpu: (
            pynvml.nvmlClocksThrottleReasonSwPowerCap | pynvml.nvmlClocksThrottleReasonGpuIdle
        ),
        PowerUsage=lambda gpu: 200_000,
        TotalEnergyConsumption=lambda gpu: 200_000 * clock.nanoseconds // 10**9,
    )
    return change


def sampled(clock, began=0):
    sampler = Sampler(os.getpid(), ["GPU-a"])
    clock.nanoseconds += 900_000_000
    sampler.close()
    return sampler.summary(began, clock.nanoseconds)


def test_readings_come_out_in_the_right_units(nvml, clock):
    (gpu,) = (host := sampled(clock)).gpus
    assert (gpu.uuid, gpu.utilisation_percent, gpu.sm_clock_mhz, gpu.memory_clock_mhz) == ("GPU-a", 75, 1400, 900)
    assert (gpu.peak_memory_bytes, gpu.peak_temperature_c, gpu.power_w, gpu.throttling) == (
        2**30,
        61,
        200,
        ["power cap"],
    )
    assert gpu.energy_source == "counter"
    assert joules_per_sample([host, host], 10) == pytest.approx(20 * 0.9)


def test_what_is_unsupported_is_unavailable_and_never_zero(nvml, clock):
    nvml(UtilizationRates=unsupported, TotalEnergyConsumption=unsupported, CurrentClocksThrottleReasons=unsupported)
    (gpu,) = (host := sampled(clock)).gpus
    assert (gpu.utilisation_percent, gpu.throttling, gpu.peak_temperature_c) == (None, None, 61)
    assert (gpu.energy_source, gpu.energy_j) == ("power", pytest.approx(200 * host.seconds))


def test_the_deprecated_calls_are_not_needed(nvml, clock, monkeypatch):
    nvml(TemperatureV=lambda gpu, sensor: 70, CurrentClocksEventReasons=lambda gpu: 0)
    monkeypatch.delattr(pynvml, "nvmlDeviceGetTemperature")
    monkeypatch.delattr(pynvml, "nvmlDeviceGetCurrentClocksThrottleReasons")
    (gpu,) = sampled(clock).gpus
    assert (gpu.peak_temperature_c, gpu.throttling) == (70, [])


def test_a_window_that_begins_before_the_readings_gives_no_energy(nvml, clock):
    (gpu,) = (host := sampled(clock, began=-1)).gpus
    assert (host.seconds, gpu.power_w, gpu.energy_j, gpu.energy_source) == (0.9, 200, None, None)


def test_a_lost_gpu_gives_nothing(nvml, clock):
    nvml(HandleByUUID=unsupported)
    assert joules_per_sample([sampled(clock)], 10) is None


def test_power_that_contradicts_the_counter_is_flagged(nvml, clock):
    nvml(PowerUsage=lambda gpu: 100_000)
    host = sampled(clock)
    longer = host.model_copy(update={"seconds": 10, "gpus": [host.gpus[0].model_copy(update={"energy_j": 2000})]})
    assert "gives 200 W, but its power readings 100 W" in " ".join(telemetry_warnings([longer]))


@pytest.mark.parametrize("nodes", [{}, {"local": 1}], ids=["local", "node"])
def test_it_is_measured_where_the_model_runs_and_quietly_without_a_driver(nodes):
    done = cli("run", write_config(synthetic(model=plugin("Hog"), nodes=nodes)), "--duration=1.2s", "--out=out")
    result = read_json("out/Offline/performance/result.json")
    (host,) = result["telemetry"]
    assert (
        host["peak_memory_bytes"] > 400e6 and host["cpu_cores"] > 0 and host["node"] == ("local-1" if nodes else None)
    )
    assert host["seconds"] == pytest.approx(result["duration_s"], rel=0.01)
    assert (host["gpus"], result["gpu_joules_per_sample"]) == ([], None) and "nvml" not in done.stderr.lower()


@needs_gpu
@pytest.mark.parametrize("nodes", [None, 1], ids=["local", "node"])
def test_a_real_gpu(nodes):
    import torch

    overrides = {"model.device": "cuda", "nodes.local": nodes, "dataset.count": 16}
    (result,) = loadstone.run(
        "dlrm-rmc3", scenarios=["Offline"], mode="performance", duration="2s", overrides=overrides
    ).results
    gpu = result.telemetry[0].gpus[0]
    assert gpu.uuid == f"GPU-{torch.cuda.get_device_properties(0).uuid}"
    assert 10 < gpu.power_w < 2000 and gpu.peak_memory_bytes > 1e8 and result.gpu_joules_per_sample > 0
