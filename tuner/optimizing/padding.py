"""Finds the bytes that a right entry may change: the padding of 3-vectors and structures."""

from collections.abc import Sequence

from tuner.clsource import DriverMacros
from tuner.layer.logs import Padding
from tuner.model.launch import Launch
from tuner.table import Entry
from tuner.tuning.clearance import Clearance


def find_padding(launches: Sequence[Launch], entries: Sequence[Entry], driver: DriverMacros) -> Padding:
    """Of the kernels that have entries, which were read when they were tuned."""
    tuned = {entry.config_id for entry in entries}
    kernels = {(each.kernel, each.source_hash): each for each in launches if each.config_id in tuned}
    return {
        (launch.kernel, place): use.padding
        for launch in kernels.values()
        for place, use in Clearance(launch, driver).argument_uses().items()
        if use.padding
    }
