import json
from dataclasses import replace
from types import SimpleNamespace

import pytest

from tuner.devices import probe
from tuner.model.device import DeviceId
from tuner.support.errors import TunerError


@pytest.fixture
def machine(found, monkeypatch):
    """A CPU, a GPU that builds nothing, and two equal GPUs whose driver is registered twice."""

    def device(name, kind):
        return replace(found.device, id=DeviceId(name), kind=kind, platform=kind, version="")

    def platform(*devices):
        return SimpleNamespace(get_devices=lambda: devices)

    twins = platform(*[device("Mali-G610 r0p0", "gpu")] * 2)
    platforms = [platform(device("Cortex", "cpu"), device("Broken", "gpu")), platform(), twins, twins]
    monkeypatch.setattr(probe.cl, "get_platforms", lambda: platforms)
    monkeypatch.setattr(probe, "describe", lambda handle: handle)
    monkeypatch.setattr(probe, "why_unusable", lambda handle: "no" if handle.id.name == "Broken" else None)


def test_each_device_is_listed_once(machine):
    assert [each.device.id.name[:4] for each in probe.find_devices()] == ["Cort", "Brok", "Mali", "Mali"]


def test_the_default_is_the_first_gpu_that_can_build(machine):
    warnings = []
    assert probe.select_device(None, warnings.append).index == 2
    assert warnings == ["skipping device 1, Broken: no"]


def test_a_device_is_picked_by_index_by_name_or_by_preference(machine):
    assert [probe.select_device(wanted).index for wanted in ("3", "corTEX", "610")] == [3, 0, 2]
    assert probe.select_device(preferred=[DeviceId("absent"), DeviceId("Cortex")]).index == 0
    with pytest.raises(TunerError, match=r"no device matches '9'.*0: Cortex"):
        probe.select_device("9")


def test_the_real_device_is_listed(found, lwstune):
    record = json.loads(lwstune("devices", "--json").stdout)[found.index]
    assert (record["name"], record["compute_units"]) == (
        found.handle.name.strip(),
        found.handle.max_compute_units,
    )
    assert record["driver_version"] in lwstune("devices").stdout


@pytest.mark.parametrize("command", [["devices"], ["tune", "mobilenet-v1"]])
def test_no_device_gives_advice(lwstune, command, monkeypatch):
    monkeypatch.delenv("LWSTUNE_DEVICE", raising=False)
    result = lwstune(*command, code=1, env={"OCL_ICD_VENDORS": "/nonexistent", "OCL_ICD_FILENAMES": ""})
    assert "pocl-opencl-icd" in result.stderr
