"""Mali's work-group batch size modifier (cl_arm_scheduling_controls): what a value means, and which exist."""

from typing import Literal

BatchUnit = Literal["groups", "doublings"]
"""A value adds so many groups to a batch, or doubles it so many times. 0 changes nothing in either."""

CAPABILITIES_QUERY = 0x41E4
MODIFIER_PROPERTY = 0x41E6
CL_INTS = range(-(2**31), 2**31)

_HAS_BATCH_SIZE, _HAS_MODIFIER = 2, 4
_DOUBLINGS = range(-31, 32)


def unit_of(capabilities: int) -> BatchUnit | None:
    """None for a device that has no modifier. ACL's own test is wrong, and passes on other bits too."""
    if not capabilities & _HAS_MODIFIER:
        return None
    return "groups" if capabilities & _HAS_BATCH_SIZE else "doublings"


def capabilities_for(unit: BatchUnit | None) -> int:
    """The reverse, which is how C holds a unit."""
    return 0 if unit is None else _HAS_MODIFIER | _HAS_BATCH_SIZE * (unit == "groups")


def format_modifier(value: int) -> str:
    """As listings put it after a size: under ACL's name for it, and not at all for 0."""
    return f" wbsm {value}" if value else ""


def values_in(unit: BatchUnit) -> range:
    return CL_INTS if unit == "groups" else _DOUBLINGS
