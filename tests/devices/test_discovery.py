import json

import pytest
from msgspec.structs import replace

from tuner.devices.discovery import choose_device, list_devices
from tuner.devices.local import read_facts
from tuner.devices.pyopencl_setup import CPU_RUNTIME, HAS_CPU_RUNTIME
from tuner.model.device import DeviceId, describe
from tuner.support.errors import TunerError


@pytest.fixture
def machine(found):
    """A CPU, a GPU that builds nothing, and two equal GPUs whose driver is registered twice."""
    real = read_facts(found.handle, 0)

    def facts(name, kind, position):
        return replace(real, name=name, type=kind, position=position, platform_name="", version="")

    twins = [facts("Mali-G610 r0p0", 4, position) for position in range(2)]
    return list_devices([facts("Cortex", 2, 0), facts("Broken", 4, 1), *twins, *twins])


def choose(machine, wanted=None, preferred=(), warn=lambda _: None):
    def why_unusable(listed):
        return "no" if listed.device.id.name == "Broken" else None

    return choose_device(machine, wanted, preferred, why_unusable, warn).index


def test_each_device_is_listed_once(machine):
    assert [each.device.id.name[:4] for each in machine] == ["Cort", "Brok", "Mali", "Mali"]


def test_the_default_is_the_first_gpu_that_can_build(machine):
    warnings = []
    assert choose(machine, warn=warnings.append) == 2
    assert warnings == ["skipping device 1, Broken: no"]


def test_a_device_is_picked_by_index_by_name_or_by_preference(machine):
    assert [choose(machine, wanted) for wanted in ("3", "corTEX", "610")] == [3, 0, 2]
    assert choose(machine, preferred=[DeviceId("absent"), DeviceId("Cortex")]) == 0
    with pytest.raises(TunerError, match=r"no device matches '9'.*0: Cortex"):
        choose(machine, "9")


def test_a_preferred_device_is_known_under_an_earlier_name(machine):
    assert choose(machine, preferred=[DeviceId("Mali-LODX r0p0"), DeviceId("Cortex")]) == 2


def test_a_device_is_the_same_here_and_behind_a_runner(found, worker):
    assert worker.device == found.device == describe(found.handle)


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


@pytest.mark.skipif(not HAS_CPU_RUNTIME, reason="it needs the cpu extra")
def test_one_icd_file_picks_its_driver(lwstune, tmp_path, monkeypatch):
    monkeypatch.delenv("OCL_ICD_FILENAMES", raising=False)
    (tmp_path / "only.icd").write_text(f"{CPU_RUNTIME}\n")
    listed = lwstune("devices", "--json", env={"OCL_ICD_VENDORS": str(tmp_path / "only.icd")})
    assert len(json.loads(listed.stdout)) == 1
