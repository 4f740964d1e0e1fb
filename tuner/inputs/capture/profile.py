"""Where a captured program spent its device time, and which of that was only to start up."""

from collections import Counter
from collections.abc import Mapping
from typing import Annotated

from msgspec import Meta, Struct

_Count = Annotated[int, Meta(ge=0)]
_REPEATED = 5
"""A kernel that is launched this often is part of the program's steady work."""


class LaunchProfile(Struct):
    count: _Count
    time_ns: _Count
    first_ns: _Count
    last_ns: _Count
    sets: dict[str, tuple[_Count, _Count]]
    """The count and the time of its commonest sets of scalars, by their hash."""


class RunProfile(Struct):
    launches: dict[str, LaunchProfile]


def start_up_ids(run: RunProfile, kernels: Mapping[str, str]) -> set[str]:
    """Launches of rare kernels that end before the costliest repeated one begins. `kernels` has each id's."""
    counts, times_ns = Counter[str](), Counter[str]()
    known = {launch_id: each for launch_id, each in run.launches.items() if launch_id in kernels}
    for launch_id, each in known.items():
        counts[kernels[launch_id]] += each.count
        times_ns[kernels[launch_id]] += each.time_ns
    main = next((kernel for kernel, _ in times_ns.most_common() if counts[kernel] >= _REPEATED), None)
    begins_ns = min((each.first_ns for at, each in known.items() if kernels[at] == main), default=0)
    return {at for at, each in known.items() if counts[kernels[at]] < _REPEATED and each.last_ns < begins_ns}
