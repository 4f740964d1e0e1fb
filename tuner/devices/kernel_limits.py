"""Asks a built kernel what it allows."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import pyopencl as cl

from tuner.model.device import Device
from tuner.model.options import split_options
from tuner.model.sizes import Edges, Limits

if TYPE_CHECKING:
    from tuner.model.arguments import LocalArg


def query_limits(
    kernel: cl.Kernel,
    handle: cl.Device,
    device: Device,
    *,
    axes: int,
    options: str,
    pad: bool,
    local_args: Sequence["LocalArg"] = (),
) -> Limits:
    """Give `local_args` only before any are set on the kernel: drivers count set ones as its own memory."""
    info = cl.kernel_work_group_info
    max_items = kernel.get_work_group_info(info.WORK_GROUP_SIZE, handle)
    if bytes_per_item := sum(arg.bytes_per_item for arg in local_args):
        fixed = kernel.get_work_group_info(info.LOCAL_MEM_SIZE, handle)
        free = device.local_memory_bytes - fixed - sum(arg.fixed_bytes for arg in local_args)
        max_items = max(1, min(max_items, free // bytes_per_item))
    required = tuple(kernel.get_work_group_info(info.COMPILE_WORK_GROUP_SIZE, handle))
    return Limits(
        max_items=max_items,
        max_axes=device.max_work_item_sizes,
        preferred_multiple=kernel.get_work_group_info(info.PREFERRED_WORK_GROUP_SIZE_MULTIPLE, handle) or 1,
        compute_units=device.id.compute_units,
        edges="pad" if pad else _unpadded_edges(device, options),
        required=required[:axes] if any(required) else None,
    )


def _unpadded_edges(device: Device, options: str) -> Edges:
    given = set(split_options(options))
    allowed = given.intersection(device.non_uniform_options) and "-cl-uniform-work-group-size" not in given
    return "non-uniform" if allowed else "divide"
