"""Reading captures. The released samples must never be regenerated.

capture-v1 was made by `every_argument source-only`. capture-v2 holds two runs of a script, on other data.
"""

import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.layer.helpers import CAPTURE_V1, CAPTURE_V2, last_line, launches_in, write_table
from tuner.clsource import read_launch
from tuner.inputs.capture import captured_devices, load_capture
from tuner.inputs.capture.folder import SKIP_REASONS, UNFINISHED, UNKNOWN_KIND
from tuner.layer import build
from tuner.model.arguments import MemoryArg
from tuner.model.config import NO_MACROS
from tuner.model.tolerance import Tolerance
from tuner.support.errors import TunerError
from tuner.table import Table


@pytest.fixture
def cap(tmp_path):
    return shutil.copytree(CAPTURE_V1, tmp_path / "cap")


def edit(file, change):
    document = json.loads(file.read_text())
    change(document)
    file.write_text(json.dumps(document))


def test_a_version_1_capture_opens():
    launch, _ = launches_in(CAPTURE_V1)
    assert (launch.kernel, launch.global_size, launch.occurrences) == ("mix_all", (64,), 5)
    assert launch.code.startswith("kernel void mix_all") and launch.tolerance == Tolerance(0, 0)
    assert launch.inputs.args[1] == MemoryArg(0, (512, 256)) and len(launch.more_inputs) == 2
    assert [each.config_id for each in launches_in(CAPTURE_V1)] == [
        "mix_all_64_47d26e35",
        "mix_all_64_32568aa5",
    ]
    assert launch.program_keys == ("0e4d02068e9435e2", "f2f76ac55eae3045")
    assert [launch.baseline for launch in launches_in(CAPTURE_V1)] == [None, (8,)]


def test_a_version_2_capture_opens():
    warnings = []
    launches = launches_in(CAPTURE_V2, warnings)
    assert [(launch.config_id, launch.setup_hash, launch.source_hash) for launch in launches] == [
        ("scale_16_eb610e96", "1e238739dd5dae4d", "a7b19cfc4fa93446"),
        ("rank_16_5f43e236", "becbcbb0a189f547", "8b39fdd7404e937b"),
    ]
    assert [read_launch(launch, NO_MACROS, None).verdict for launch in launches] == [
        "independent",
        "dependent",
    ]
    scale, rank = launches
    assert scale.headers.keys() == {"step.h"} and scale.inputs.args[1] is None
    assert (scale.occurrences, len(scale.more_inputs), len(rank.units)) == (8, 5, 2)
    assert warnings == [f"captured in part: 'scale at 16': {SKIP_REASONS['more-scalars']}"]


def test_what_a_later_release_adds_is_ignored_or_listed(tmp_path):
    cap = shutil.copytree(CAPTURE_V2, tmp_path / "cap")
    before = launches_in(cap)
    for file in cap.rglob("*.json"):
        edit(file, lambda document: document.update(later={"device_time_ns": [1, 2]}))
    for folder in (cap, cap / "data", cap / "keys", cap / "launches", *cap.glob("launches/*")):
        (folder / "inputs-counts.json").write_text("of another shape")
    assert launches_in(cap) == before

    rank = min(cap.glob("launches/*/count"), key=lambda count: count.stat().st_size).parent
    for change in (
        lambda inputs: inputs["arguments"].append({"type": "svm", "index": 0}),
        lambda inputs: inputs["memories"].append({"type": "pipe"}),
        lambda inputs: inputs["code"].update(kind="spir-v"),
    ):
        shutil.copytree(CAPTURE_V2, cap, dirs_exist_ok=True)
        for file in rank.glob(f"inputs-{'?' * 16}-*.json"):
            edit(file, change)
        warnings = []
        assert launches_in(cap, warnings) == before[:1]
        assert f"not captured: 'rank at 16': {SKIP_REASONS[UNKNOWN_KIND]}" in warnings


def test_every_reason_that_the_library_gives_has_words():
    header = (Path(build.__file__).parent / "c" / "3_tracking" / "skips.h").read_text()
    assert {*re.findall(r'"(.*)"', header), UNFINISHED, UNKNOWN_KIND} == SKIP_REASONS.keys()


def test_a_further_set_of_scalars_calls_for_a_new_tuning(tmp_path):
    fewer = shutil.copytree(CAPTURE_V1, tmp_path / "fewer")
    for launch in fewer.glob("launches/*"):
        for inputs in sorted(launch.glob("inputs-*"))[1:]:
            inputs.unlink()
    before, after = launches_in(fewer)[0], launches_in(CAPTURE_V1)[0]
    assert before.config_id == after.config_id
    assert before.setup_hash != after.setup_hash


def test_a_version_1_capture_can_be_tuned_on_any_device(lwstune, found, tmp_path):
    lwstune("tune", CAPTURE_V1, "--table", "app.json", "--mode", "rapid", "--device", found.index)
    entry = Table.load(tmp_path / "app.json").entries(found.device.id)["mix_all_64_47d26e35"]
    assert entry.program_keys == launches_in(CAPTURE_V1)[0].program_keys
    assert (entry.local_bytes, entry.occurrences) == ((512,), 5)


def test_a_version_1_capture_still_hits_and_can_be_added_to(lwstune, cap, driver, loader, compile_program):
    write_table(device=driver.id)
    command = (compile_program("every_argument", "-lOpenCL"), "source-only")
    assert last_line(lwstune("run", "--table", "app.json", *command)) == "6 hits, 0 misses"
    before = launches_in(cap)
    assert "added to 6" in lwstune("capture", "-o", cap, *command).stderr
    assert [(launch.config_id, launch.occurrences) for launch in launches_in(cap)] == [
        (launch.config_id, 2 * launch.occurrences) for launch in before
    ]


def test_another_device_gets_the_source_but_not_the_binaries(cap):
    other, warnings = replace(captured_devices(cap)[0], name="Mali-G610"), []
    assert len(load_capture(cap, warn=warnings.append, device=other)) == 2
    assert "Mali-G610" in warnings[0]
    for file in cap.glob("launches/*/inputs-*.json"):
        edit(file, lambda inputs: inputs["code"].update(kind="binary"))
    with pytest.raises(TunerError, match="nothing to tune"):
        load_capture(cap, warn=warnings.append, device=other)


def test_vouching_names_a_kernel_or_an_id():
    def vouched(*patterns):
        return [launch.any_size for launch in load_capture(CAPTURE_V1, warn=print, any_size=patterns)]

    assert vouched() == [False, False]
    assert vouched("m*_all") == [True, True]
    assert vouched("mix_all_64_47d26e35") == [True, False]
    for pattern in ("blur", ""):
        with pytest.raises(TunerError, match=r"matches no kernel or id.*mix_all"):
            vouched("mix_all", pattern)


def test_only_a_capture_takes_vouching_on_the_command_line(lwstune):
    assert "applies to captures" in lwstune("tune", "vgg16", "--any-size", "*", code=1).stderr


def test_inputs_that_were_claimed_but_never_stored_are_listed(cap):
    explicit = min(cap.glob("launches/*"), key=lambda place: (place / "count").stat().st_size)
    next(explicit.glob("inputs-*.json")).write_bytes(b"")
    warnings = []
    assert len(launches_in(cap, warnings)) == 1
    assert "ended before the launch" in warnings[0]


def test_a_newer_version_is_refused_and_not_added_to(cap, lwstune, own_cache):
    edit(cap / "capture.json", lambda manifest: manifest.update(version=3))
    with pytest.raises(TunerError, match="upgrade lws-tuner"):
        launches_in(cap)
    assert "upgrade" in lwstune("capture", "-o", cap, "--", "true", code=1).stderr
    assert json.loads((cap / "capture.json").read_text())["version"] == 3


@pytest.mark.parametrize(
    "change",
    [
        lambda inputs: inputs["code"].update(data="../capture.json"),
        lambda inputs: inputs["memories"][0].update(data="0" * 16 + "-768"),
        lambda inputs: inputs["memories"][1].update(extent=[7, 7]),
        lambda inputs: inputs["arguments"][0].update(index=9),
        lambda inputs: inputs["arguments"][1].update(region=[512, 512]),
        lambda inputs: inputs["arguments"][7].update(hex="abc"),
    ],
)
def test_inputs_that_contradict_themselves_are_called_damaged(cap, change):
    edit(next(cap.glob("launches/*/inputs-*.json")), change)
    with pytest.raises(TunerError, match="damaged at"):
        launches_in(cap)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(data=st.data())
def test_any_file_cut_short_is_named(cap, data):
    file = data.draw(st.sampled_from(sorted([*cap.rglob("*.json"), *cap.glob("data/*")])))
    whole = file.read_bytes()
    file.write_bytes(whole[: data.draw(st.integers(1, len(whole) - 2))])
    with pytest.raises(TunerError, match=file.name):
        launches_in(cap)
    file.write_bytes(whole)


def test_a_folder_that_is_no_capture_says_so():
    with pytest.raises(TunerError, match="not a capture"):
        captured_devices(Path(__file__).parent)


def test_a_kernels_whole_name_vouches_for_no_longer_one(cap):
    first = sorted(cap.glob("launches/*/launch.json"))[0]
    edit(first, lambda launch: launch.update(kernel="mix"))
    assert {launch.kernel: launch.any_size for launch in load_capture(cap, warn=print, any_size=["mix"])} == {
        "mix": True,
        "mix_all": False,
    }
