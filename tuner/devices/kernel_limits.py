"""What a built kernel allows, worked out from the numbers that its driver gives."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from tuner.model.device import Device
from tuner.model.options import split_options
from tuner.model.sizes import Edges, Limits

if TYPE_CHECKING:
    from tuner.model.arguments import LocalArg

_WORK_GROUP_SIZE, _COMPILE_WORK_GROUP_SIZE, _LOCAL_MEM_SIZE, _PREFERRED_MULTIPLE = range(0x11B0, 0x11B4)


class KernelInfo(NamedTuple):
    """In the order in which a runner sends them."""

    argument_count: int
    max_items: int
    preferred_multiple: int
    local_bytes: int
    required_x: int
    required_y: int
    required_z: int


def read_kernel_info(kernel: Any, handle: Any) -> KernelInfo:
    """Of a `pyopencl.Kernel` on a `pyopencl.Device`."""
    queries = (_WORK_GROUP_SIZE, _PREFERRED_MULTIPLE, _LOCAL_MEM_SIZE)
    numbers = [kernel.get_work_group_info(query, handle) for query in queries]
    return KernelInfo(
        kernel.num_args, *numbers, *kernel.get_work_group_info(_COMPILE_WORK_GROUP_SIZE, handle)
    )


def limits_for(
    info: KernelInfo,
    device: Device,
    *,
    axes: int,
    options: str,
    pad: bool,
    local_args: Sequence["LocalArg"] = (),
) -> Limits:
    """Give `local_args` only if `info` was read before any was set: drivers count those as the kernel's."""
    max_items = info.max_items
    if bytes_per_item := sum(arg.bytes_per_item for arg in local_args):
        free = device.local_memory_bytes - fixed_local_bytes(info, local_args)
        max_items = max(1, min(max_items, free // bytes_per_item))
    required = (info.required_x, info.required_y, info.required_z)
    return Limits(
        max_items=max_items,
        max_axes=device.max_work_item_sizes,
        preferred_multiple=info.preferred_multiple or 1,
        compute_units=device.id.compute_units,
        edges="pad" if pad else unpadded_edges(device, options),
        required=required[:axes] if any(required) else None,
    )


def fixed_local_bytes(info: KernelInfo, local_args: Sequence["LocalArg"]) -> int:
    """The local memory that a group of any size needs."""
    return info.local_bytes + sum(arg.fixed_bytes for arg in local_args)


def unpadded_edges(device: Device, options: str) -> Edges:
    given = set(split_options(options))
    allowed = given.intersection(device.non_uniform_options) and "-cl-uniform-work-group-size" not in given
    return "non-uniform" if allowed else "divide"
