import json

import pytest

from tuner.model.device import full_driver_version, identify
from tuner.model.target import Target, classify, parse_target
from tuner.support.errors import TunerError

NAMES = {
    "midgard": {"Mali-T604": "t604", "Mali-T628 MP6": "t628", "Mali-T860 (Panfrost)": "t860"},
    "bifrost": {
        "Mali-G71": "g71", "Mali-G72": "g72", "Mali-G51": "g51", "Mali-G31": "g31", "Mali-G76 r0p0": "g76",
        "Mali-G52 r1 (Panfrost)": "g52", "Mali-TMIx": "g71", "Mali-THEX": "g72", "Mali-TSIX": "g51",
        "Mali-TNOX": "g76", "Mali-TGOX": "g52", "Mali-TDVX": "g31",
    },
    "valhall": {
        "Mali-G710 MC10 r0p0": "g710", "Mali-G510": "g510", "Mali-G310v2 (Panfrost)": "g310",
        "Mali-G78AE": "g78ae", "Immortalis-G715": "g715", "Mali-G715-Immortalis MC11": "g715",
        "Mali-G68 MC4 r1p1": "g68", "Mali-LODX r0p0": "g610", "Mali-TTRX": "g77", "Mali-TNAX": "g57",
        "Mali-TBEX": "g78", "Mali-LBEX": "g68", "Mali-TBAX": "g78ae", "Mali-TODX": "g710",
        "Mali-TGRX": "g510", "Mali-TVAX": "g310", "Mali-TTUX": "g715", "Mali-LTUX": "g615",
    },
    "fifthgen": {
        "Mali-G720-Immortalis": "g720", "Mali-G725": "g725", "ARM Mali-G925-Immortalis MC12 r0p1": "g925",
        "Mali-G1-Ultra MC12 r0p1": "g1-ultra", "Mali G1-Pro": "g1-pro", "Mali-G620": "g620",
        "Mali-TTIX": "g720", "Mali-LTIX": "g620", "Mali-TKRX": "g725", "Mali-G2-Ultra": "g2-ultra",
    },
    "generic": dict.fromkeys(["PowerVR Rogue G6230", "pthread-cortex-a55", "QUALCOMM Adreno(TM) 750", ""]),
}  # fmt: skip


@pytest.mark.parametrize(
    ("name", "target"),
    [(name, Target(family, model)) for family, names in NAMES.items() for name, model in names.items()],
)
def test_a_name_gives_its_family_and_model(name, target):
    assert classify(name) == target


def test_the_target_option_takes_a_family_a_model_or_a_code_name():
    assert parse_target("Valhall") == Target("valhall")
    assert parse_target("G76") == Target("bifrost", "g76")
    assert parse_target("lodx") == Target("valhall", "g610")
    assert parse_target("cpu") == Target("generic", is_cpu=True)
    with pytest.raises(TunerError, match="unknown target 'g67'"):
        parse_target("g67")


def test_the_command_classifies_with_no_driver(lwstune):
    hidden = {"OCL_ICD_VENDORS": "/nonexistent", "OCL_ICD_FILENAMES": ""}
    result = lwstune("target", "Mali-LODX r0p0", "--json", env=hidden)
    assert json.loads(result.stdout) == {"family": "valhall", "model": "g610"}
    assert json.loads(lwstune("target", "Apple M1", "--json").stdout) == {"family": "generic", "model": None}


def test_two_generations_with_one_name_are_two_devices():
    old, new = (
        identify("QUALCOMM Adreno(TM)", "QUALCOMM", 1, f"OpenCL 2.0 Adreno(TM) {n}") for n in (505, 640)
    )
    assert old != new
    assert "505" in str(old)


def test_a_new_mali_driver_is_the_same_device_but_another_driver_version():
    versions = ["OpenCL 3.0 v1.r32p1-01eac0.5432", "OpenCL 3.0 v1.r50p0-00eac0.23a3"]
    assert len({identify("Mali-G610 r0p0", "ARM", 4, version) for version in versions}) == 1
    assert len({full_driver_version("3.0", version) for version in versions}) == 2
