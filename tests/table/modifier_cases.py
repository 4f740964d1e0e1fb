"""One set of cases for Python's and C's answer to which batch modifier an entry gives on a device."""

DOUBLINGS, GROUPS = 4, 6
ALL_BUT_THE_MODIFIER = 0xFF & ~4

MODIFIER_CASES = [
    # The stored value and its unit, the device's capabilities, and the value to set.
    (2, "doublings", DOUBLINGS, 2),
    (-3, "doublings", DOUBLINGS | 1 << 40, -3),
    (64, "groups", GROUPS | 1, 64),
    (2, "groups", DOUBLINGS, 0),
    (2, "doublings", GROUPS, 0),
    (2, "doublings", 0, 0),
    (2, None, ALL_BUT_THE_MODIFIER, 0),
    (-31, None, DOUBLINGS, -31),
    (32, None, DOUBLINGS, 0),
    (32, None, GROUPS, 32),
    (-(2**31), None, GROUPS, -(2**31)),
    (2**40, None, GROUPS, 0),
    (2, ["a later unit"], GROUPS, 2),
    (None, "groups", GROUPS, 0),
]


def modifier_fields(value, unit):
    return {"wbsm": value, "extensions": {"wbsm_unit": unit} if unit else {}}
