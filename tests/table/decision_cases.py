"""One set of cases for every consumer of a table: an entry, a call, and the sizes that must be enqueued."""

from dataclasses import dataclass, field

import numpy as np

from tuner import DeviceId, Entry
from tuner.table.decide import Refusal

GLOBAL, BASELINE, TUNED = (60,), (2,), (5,)
COUNT, TILE_BYTES = 60, 16
ASSUMED = {1: np.int32(COUNT).tobytes().hex()}
PADDED = {"lws": (8,), "pad": True}


@dataclass(frozen=True)
class Case:
    refusal: Refusal | None
    enqueued: tuple
    """The global and the local size."""
    changes: dict = field(default_factory=dict)
    global_size: tuple = GLOBAL
    lws: tuple | None = BASELINE
    offset: tuple | None = None
    count: int = COUNT
    tile_bytes: int = TILE_BYTES
    any_size: bool = False

    def entry(self, name, source_hash="hash", program_keys=("0" * 16,)):
        fields = {
            "lws": TUNED, "kernel": name, "global_size": GLOBAL, "baseline_lws": BASELINE,
            "local_bytes": (TILE_BYTES,), "source_hash": source_hash, "program_keys": program_keys,
            "verdict": "independent", "safety": "proved",
        }  # fmt: skip
        return Entry(name, **fields | self.changes)


OWN, VOUCHED = {"program_keys": ()}, {"safety": "vouched"}
SUGGESTED = OWN | {"origin": "suggested"}
CASES = {
    "the_baseline": Case(None, (GLOBAL, TUNED)),
    "the_stored_size": Case(None, (GLOBAL, TUNED), lws=TUNED),
    "no_size_then_or_now": Case(None, (GLOBAL, TUNED), {"baseline_lws": None}, lws=None),
    "the_default_won": Case(None, (GLOBAL, None), {"lws": None}),
    "another_driver": Case(None, (GLOBAL, TUNED), {"driver_version": "0.1"}),
    "proved_for_another_driver": Case(
        Refusal.PROGRAM, (GLOBAL, BASELINE), {"driver_version": "0.1", "driver_bound": True}
    ),
    "an_unknown_extension": Case(None, (GLOBAL, TUNED), {"extensions": {"later": {"x": 1}}}),
    "another_size": Case(Refusal.GIVEN_SIZE, (GLOBAL, (3,)), VOUCHED, lws=(3,)),
    "a_size_where_there_was_none": Case(
        Refusal.GIVEN_SIZE, (GLOBAL, BASELINE), VOUCHED | {"baseline_lws": None}
    ),
    "no_size_where_the_capture_had_one": Case(Refusal.GIVEN_SIZE, (GLOBAL, None), VOUCHED, lws=None),
    "another_size_than_in_the_launch_file": Case(Refusal.GIVEN_SIZE, (GLOBAL, (3,)), OWN, lws=(3,)),
    "a_programs_own_tuner": Case(None, (GLOBAL, TUNED), lws=(3,)),
    "a_programs_own_tuner_with_no_size": Case(None, (GLOBAL, TUNED), lws=None),
    "another_size_after_a_race": Case(Refusal.GIVEN_SIZE, (GLOBAL, (3,)), {"saw_wrong": True}, lws=(3,)),
    "another_size_than_an_unsearched_baseline": Case(
        Refusal.GIVEN_SIZE, (GLOBAL, (3,)), {"lws": BASELINE, "kept": "budget"}, lws=(3,)
    ),
    "no_size_where_the_launch_file_had_one": Case(None, (GLOBAL, TUNED), OWN, lws=None),
    "imported": Case(Refusal.UNCHECKED, (GLOBAL, BASELINE), {"origin": "imported"}),
    "imported_and_vouched_for": Case(None, (GLOBAL, TUNED), {"origin": "imported"}, any_size=True),
    "imported_padding": Case(
        Refusal.ILLEGAL, (GLOBAL, BASELINE), PADDED | {"origin": "imported"}, any_size=True
    ),
    "another_shape": Case(Refusal.SHAPE, ((30,), BASELINE), global_size=(30,)),
    "other_local_memory": Case(Refusal.LOCAL_MEMORY, (GLOBAL, BASELINE), tile_bytes=32),
    "no_local_memory_then": Case(Refusal.LOCAL_MEMORY, (GLOBAL, BASELINE), {"local_bytes": ()}),
    "a_ragged_size": Case(Refusal.ILLEGAL, (GLOBAL, BASELINE), {"lws": (8,)}),
    "padded": Case(None, ((64,), (8,)), PADDED | {"scalars": ASSUMED}),
    "padded_with_any_count": Case(None, ((64,), (8,)), PADDED, count=120),
    "padded_with_another_count": Case(
        Refusal.SCALARS, (GLOBAL, BASELINE), PADDED | {"scalars": ASSUMED}, count=120
    ),
    "padded_at_another_offset": Case(Refusal.OFFSET, (GLOBAL, BASELINE), PADDED, offset=(60,)),
    "padded_at_its_offset": Case(None, ((64,), (8,)), PADDED | {"global_offset": (60,)}, offset=(60,)),
    "padded_without_its_offset": Case(Refusal.OFFSET, (GLOBAL, BASELINE), PADDED | {"global_offset": (60,)}),
    "dividing_at_another_offset": Case(None, (GLOBAL, TUNED), {"pad": True}, offset=(60,)),
    "suggested": Case(None, (GLOBAL, TUNED), SUGGESTED),
    "suggested_at_an_offset": Case(Refusal.OFFSET, (GLOBAL, BASELINE), SUGGESTED, offset=(4,)),
    "suggested_for_a_program": Case(Refusal.UNCHECKED, (GLOBAL, BASELINE), {"origin": "suggested"}),
    "suggested_without_proof": Case(Refusal.UNCHECKED, (GLOBAL, BASELINE), SUGGESTED | {"safety": "neither"}),
    "suggested_for_another_shape": Case(Refusal.SHAPE, ((30,), BASELINE), SUGGESTED, global_size=(30,)),
    "outdated": Case(Refusal.UNCHECKED, (GLOBAL, BASELINE), {"outdated": True}),
    "neither_proved_nor_vouched_for": Case(Refusal.UNCHECKED, (GLOBAL, BASELINE), {"safety": "neither"}),
    "made_for_one_size": Case(
        Refusal.SHAPE, ((30,), TUNED), OWN | {"tied": True}, global_size=(30,), lws=None
    ),
}

RANGE = {"lws": (10,), "shapes": ((4,), (120,))}
RANGE_CASES = {
    "in_the_range": Case(None, ((120,), (10,)), RANGE, global_size=(120,)),
    "cut_to_divide": Case(None, ((48,), (8,)), RANGE, global_size=(48,)),
    "cut_to_the_whole_launch": Case(None, ((4,), (4,)), RANGE, global_size=(4,)),
    "cut_to_under_half": Case(Refusal.SHAPE, ((44,), BASELINE), RANGE, global_size=(44,)),
    "beyond_the_range": Case(Refusal.SHAPE, ((130,), BASELINE), RANGE, global_size=(130,)),
    "in_the_range_with_other_local_memory": Case(
        Refusal.LOCAL_MEMORY, ((120,), BASELINE), RANGE, global_size=(120,), tile_bytes=32
    ),
    "in_the_range_but_never_padded": Case(None, ((48,), (8,)), RANGE | {"pad": True}, global_size=(48,)),
}
"""A C header has no ranges, and staleness asks about the entry's own shape."""
ALL_CASES = CASES | RANGE_CASES

SOURCE = "\n".join(
    f"kernel void {name}(global int *seen, int count, local int *tile)"
    " { seen[0] = get_global_size(0); seen[1] = get_local_size(0); }"
    for name in ALL_CASES
)

_MESA = "AMD Radeon RX 6600 (radeonsi, navi23, LLVM 19.1.7, DRM 3.59, 6.12.4-arch1-1)"
DEVICE_CASES = [
    # The name in the table, the name that the driver gives now, and whether they are one device.
    (_MESA, _MESA.replace("6.12.4", "6.12.9"), True),
    ("AMD Radeon RX 6600 (NAVI23, DRM 3.42.0, 5.15.0-56-generic, LLVM 13.0.1)", _MESA, True),
    (_MESA, "AMD Radeon RX 6600 (radeonsi, navi23, ACO, DRM 3.64, 6.17.1)", True),
    (_MESA, _MESA.replace("6600", "6600 XT"), False),
    ("AMD Radeon Graphics (renoir, LLVM 15.0.6)", "AMD Radeon Graphics (rembrandt, LLVM 15.0.6)", False),
    ("llvmpipe (LLVM 15.0.6, 256 bits)", "llvmpipe (LLVM 19.1.7, 256 bits)", True),
    ("Mali-LODX r0p0", "Mali-G610 r0p0", True),
    ("Mali-G610 r0p0", "Mali-G610 MC4 r0p0", True),
    ("Mali-G52", "Mali-G52 MC2 r1p0", True),
    ("Mali-G52 MC2 r1p0", "Mali-G52 MC6 r1p0", False),
    ("Mali-G71", "Mali-G710 r0p0", False),
    ("Mali-G710", "Mali-G71", False),
    ("pthread-haswell-AMD EPYC 7763", "cpu-znver3-AMD EPYC 7763", True),
    ("pthread-cortex-a55", "cpu-cortex-a55", True),
    ("pthread-cortex-a55", "cpu-cortex-a76", False),
    ("Intel(R) Graphics [0x9a49]", "Intel(R) Iris(R) Xe Graphics [0x9a49]", True),
    ("Intel(R) Iris(R) Xe Graphics [0x9a49]", "Intel(R) Iris(R) Xe Graphics", True),
    ("GeForce RTX 3080", "NVIDIA GeForce RTX 3080", True),
    (
        "Radeon RX 580 (POLARIS10, DRM 3.35.0, LLVM 10.0.0)",
        "AMD Radeon RX 580 (polaris10, LLVM 15.0.6)",
        True,
    ),
    ("zink Vulkan 1.3(Apple M1 (MESA_HONEYKRISP))", "zink Vulkan 1.4(Apple M1 (MESA_HONEYKRISP))", True),
    ("gfx906", "gfx906:sramecc+:xnack-", True),
    ("gfx90", "gfx90a", False),
    ("amd epyc", "  AMD EPYC ", True),
    ("AMD EPYC", "AMD EPYC 7763", False),
    ("NVIDIA GeForce RTX 3080", "NVIDIA GeForce RTX 3080 Ti", False),
]


def stored_forms(name, vendor, units):
    """Ways to file a device, and whether each fits one with this vendor and these units."""
    return [
        (DeviceId(name, vendor, units), True),
        (DeviceId(name), True),
        (DeviceId(name, vendor, units + 1), False),
        (DeviceId(name, "Another vendor", units), False),
        (DeviceId(name, vendor, units, "Adreno(TM) 640"), False),
    ]


HERE = DeviceId("Mali-G610 MC4 r0p0", "ARM", 4)
LARGER, ON_MESA = DeviceId("Mali-G610 MC6 r0p0", "ARM", 6), DeviceId("Mali-G610 MC2 (Panfrost)", "Arm", 2)
OTHER_MODEL = DeviceId("Mali-G710 MC4 r0p0", "ARM", 4)
MODEL, FAMILY, OTHER_FAMILY = map(DeviceId, ("any Mali-G610", "any Valhall", "any Bifrost"))
_SIZES = {HERE: 3, LARGER: 4, ON_MESA: 5, OTHER_MODEL: 6, MODEL: 10, FAMILY: 12, OTHER_FAMILY: 15}


@dataclass(frozen=True)
class OfferCase:
    """Which of several devices' entries serves a call on `HERE`."""

    origin: str | None
    """As Python names it. None for a miss."""
    enqueued: tuple
    holders: dict
    """The devices that have an entry, and how each differs from the usual one."""

    def entries(self, name, source_hash="hash"):
        for device, changes in self.holders.items():
            usual = OWN | {"lws": (_SIZES[device],)} | (SUGGESTED if device.name.startswith("any") else {})
            yield device, Case(None, (), usual | changes).entry(name, source_hash)


def _served(origin, device, holders):
    return OfferCase(origin, (GLOBAL, (_SIZES[device],)), holders)


def _missed(holders):
    return OfferCase(None, (GLOBAL, BASELINE), holders)


OFFER_CASES = {
    "this_device_first": _served("table", HERE, {HERE: {}, LARGER: {}, MODEL: {}, FAMILY: {}}),
    "then_the_same_model": _served("same-model", LARGER, {ON_MESA: {}, LARGER: {}, MODEL: {}, FAMILY: {}}),
    "under_another_vendors_driver": _served("same-model", ON_MESA, {ON_MESA: {"driver_version": "26"}}),
    "then_the_models_suggestion": _served("suggested", MODEL, {OTHER_MODEL: {}, MODEL: {}, FAMILY: {}}),
    "then_the_familys": _served("suggested", FAMILY, {OTHER_MODEL: {}, FAMILY: {}, OTHER_FAMILY: {}}),
    "never_another_model_or_family": _missed({OTHER_MODEL: {}, OTHER_FAMILY: {}}),
    "vouched_for": _served("same-model", LARGER, {LARGER: VOUCHED}),
    "checked_padding": OfferCase("same-model", ((64,), (8,)), {LARGER: PADDED | {"scalars": ASSUMED}}),
    "padding_for_another_count": _missed({LARGER: PADDED | {"scalars": {1: "ffffffff"}}}),
    "not_an_unproved_one": _missed({LARGER: {"safety": "neither", "kept": "required"}}),
    "not_an_imported_one": _served("suggested", FAMILY, {LARGER: {"origin": "imported"}, FAMILY: {}}),
    "not_an_outdated_one": _served("suggested", FAMILY, {LARGER: {"outdated": True}, FAMILY: {}}),
    "not_a_search_cut_short": _served(
        "suggested", FAMILY, {LARGER: {"lws": BASELINE, "kept": "budget"}, FAMILY: {}}
    ),
    "not_a_proof_for_another_driver": _missed({LARGER: {"driver_bound": True, "driver_version": "0.1"}}),
    "nothing_after_a_wrong_output": _missed({LARGER: {"saw_wrong": True}, ON_MESA: {}, FAMILY: {}}),
    "nothing_after_other_rounding": _missed({ON_MESA: {"lws": BASELINE, "kept": "rounding"}, FAMILY: {}}),
    "a_refusal_here_stands": _missed({HERE: {"local_bytes": (32,)}, FAMILY: {}}),
    "not_a_suggestion_edited_in_a_spreadsheet": _missed({FAMILY: {"origin": "imported"}}),
}
