"""Tables and trials for the tests to share."""

from hypothesis import strategies as st
from msgspec.structs import replace

from tuner import DeviceId, Entry, Table
from tuner.model.config import Config, MacroValues
from tuner.model.grid_formula import GridFormula
from tuner.model.trial import Trial
from tuner.table.rewrite import Rewrite
from tuner.table.trials import TrialLog

MALI = DeviceId("Mali-G71", "ARM", 8)
NEWER_MALI = DeviceId("Mali-G710", "ARM", 10)
ADRENO_630 = DeviceId("QUALCOMM Adreno(TM)", "QUALCOMM", 2, "Adreno(TM) 630")
ADRENO_640 = DeviceId("QUALCOMM Adreno(TM)", "QUALCOMM", 2, "Adreno(TM) 640")

AWKWARD_IDS = [
    'say "hi"',
    "back\\slash\\",
    "ends */ a /* comment",
    "trigraph??/",
    "na\u00efve1_\u5377\u79ef",
    "=HYPERLINK(A1)",
    "+1",
    "-k",
    "@SUM(A1)",
    "'apostrophe",
    " spaces ",
    "tab\tinside",
    "a,b",
    "007",
    "TRUE",
    "#hash",
    "line\u2028separator",
    "$\\frac{x$ {{ 7*7 }} %s",
    "</script><img src=x onerror=alert(1)>",
]

sizes = st.lists(st.integers(1, 1024), min_size=1, max_size=3).map(tuple)


def measured(config_id="blur", lws=(16, 4), speedup=2.0, **fields):
    defaults = {
        "time_ns": 1000.0,
        "baseline_time_ns": 1000.0 * speedup,
        "interval": (speedup - 0.1, speedup + 0.1),
        "samples": 9,
        "launches": 40,
        "driver_version": "1.0",
        "source_hash": "abc",
        "safety": "proved",
    }
    return Entry(config_id, lws, **defaults | fields)


def imported(config_id="blur", lws=(8, 8, 1), **fields):
    return Entry(config_id, lws, origin="imported", **fields)


def table_of(*items):
    """Each item is an entry, for the device named last before it, or a device."""
    table, device = Table(), MALI
    for item in items:
        if isinstance(item, DeviceId):
            device = item
        else:
            table.put(device, item)
    return table


def saved(path, *items):
    path.write_bytes(table_of(*items).to_json())
    return path


def log_for(entry, *others, device=MALI, **fields):
    """The record of a search that tried the default, the entry's size and `others`."""
    winner = Config(entry.lws)
    defaults = {
        "global_sizes": {MacroValues(): entry.global_size or (64, 64)},
        "baseline": Config(None),
        "trials": (
            Trial(Config(None), entry.baseline_time_ns, 3),
            Trial(winner, entry.time_ns, 3),
            *others,
        ),
        "winner": winner,
    }
    return TrialLog(device, entry.config_id, entry.source_hash, entry.driver_version, **defaults | fields)


EVERY_FIELD = Entry(
    "blur_1080p", (32, 4), kernel="blur", global_size=(1920, 270), global_offset=(0, 2), pad=True,
    macros={"ROWS": 4, "TYPE": "half", "GAIN": 0.5}, local_bytes=(512,), baseline_lws=(16, 16), time_ns=4e5,
    baseline_time_ns=6e5, interval=(1.4, 1.6), samples=12, launches=61, check_launches=9, occurrences=3,
    driver_version="1.2.3", source_hash="0123456789abcdef", setup_hash="0011223344556677",
    program_keys=("fedcba9876543210",), origin="imported", wbsm=-2, notes=("These figures are made up.",),
    safety="vouched", verdict="dependent", kept="tie", saw_wrong=True,
    headers={"parts/blur.h": "8899aabbccddeeff"},
    scalars={2: "80070000"}, tied=True, local_macros=("ROWS",), driver_bound=True, reads_checked=False,
    extensions={"later": {"choice": [1, 2]}},
)  # fmt: skip
REWRITTEN = replace(
    EVERY_FIELD,
    rewrites_tried=True,
    shapes=((960, 135), (3840, 540)),
    rewrite=Rewrite(
        ("guarded", "constant n"), (960, 272), (32, 8), 5e5, ("memory", "local", "int32"),
        ("#define N 1920\n", "kernel void blur(global half *x, local half *tile, int n)\n{\n}\n"),
        options="-DROWS=4", scalars={2: "80070000"}, distinct=(0,), zero_offset=True,
    ),
)  # fmt: skip
NO_DEFAULTS = replace(
    REWRITTEN,
    needs_given_size=True,
    outdated=True,
    tolerance=(1e-5, 0.0),
    speedup_with_tolerance=2.5,
    addressing={2: "05000000"},
    guarded=replace(REWRITTEN.rewrite, steps=("guarded",), scalars={}, distinct=()),
    rewrite=replace(
        REWRITTEN.rewrite,
        tolerance=(1e-5, 0.0),
        wbsm=1,
        build_ns=9,
        load_ns=2,
        formula=GridFormula((1, 0), (1, 64), (1, 32)),
        shapes=((1, 2), (300, 400)),
        occurrences=3,
        group=(2, 1),
        time_ns=7.0,
        fallback=replace(
            REWRITTEN.rewrite, steps=("guarded",), source=REWRITTEN.rewrite.source[1:], scalars={}
        ),
    ),
)
"""No field is at its default. The tests fail until a new field is added here."""
