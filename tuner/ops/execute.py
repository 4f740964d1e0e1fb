"""Runs a plan on the caller's arrays."""

import warnings
from collections.abc import Mapping
from functools import lru_cache

import pyopencl as cl
from pyopencl.array import Array

from tuner.model.target import parse_target
from tuner.ops.dispatch import dispatcher_for
from tuner.ops.plan import Plan
from tuner.support.errors import TunerError
from tuner.table import TableLike, open_table
from tuner.table.table import table_path

TargetLike = str | None
"""A family or a model, as `--target` takes; None is the device's own."""

_parse_target = lru_cache(maxsize=64)(parse_target)


def check_arrays(arrays: Mapping[str, Array]) -> None:
    """The first array's queue and allocator are the ones used."""
    first_name, first = next(iter(arrays.items()))
    for name, array in arrays.items():
        if not isinstance(array, Array):
            raise TunerError(
                f"{name} must be a pyopencl.array.Array (see pyopencl.array.to_device), "
                f"not {type(array).__name__}"
            )
        if array.size and not array.flags.c_contiguous:
            raise TunerError(
                f"{name} must be C-contiguous, but has shape {array.shape} and strides {array.strides}"
            )
        if array.size and array.offset + array.nbytes > array.base_data.size:
            raise TunerError(f"{name}, of shape {array.shape}, is larger than its buffer")
        if array.context != first.context:
            raise TunerError(f"{name} and {first_name} belong to different OpenCL contexts")
    if first.queue is None:
        raise TunerError(f"{first_name} has no queue; give it one with .with_queue(queue)")


def check_fits(plan: Plan, queue: cl.CommandQueue) -> None:
    device = dispatcher_for(queue).device
    for tensor in plan.written:
        if tensor.nbytes > device.max_allocation_bytes:
            raise TunerError(
                f"{tensor.name}, of shape {tensor.shape}, needs {tensor.nbytes:,} bytes, but {device.id} "
                f"allocates at most {device.max_allocation_bytes:,} at once; split the batch"
            )


def execute(plan: Plan, given: Mapping[str, Array], table: TableLike, target: TargetLike) -> Array:
    """Enqueue the plan's calls without waiting for them. `given` has passed `check_arrays`."""
    first = next(iter(given.values()))
    queue = first.queue
    check_fits(plan, queue)
    dispatcher = dispatcher_for(queue)
    family = dispatcher.target if target is None else _parse_target(str(target))
    opened = open_table(table)
    if opened is None and (path := table_path(table)):
        warnings.warn(f"the table {path} does not exist, so no tuned size is used", stacklevel=3)
    offers = None if opened is None else opened.offers(dispatcher.device.id, family)

    # Scratch goes back to a pool when this call returns. Only an in-order queue makes its next user wait.
    is_in_order = not queue.properties & cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
    scratch_allocator = first.allocator if is_in_order else None
    try:
        arrays = {name: _from_its_start(array, queue, scratch_allocator) for name, array in given.items()}
        arrays |= {tensor.name: dispatcher.constant(tensor) for tensor in plan.constants}
        for tensor in plan.written:
            if tensor.name not in arrays:
                allocator = first.allocator if tensor.name == plan.output.name else scratch_allocator
                arrays[tensor.name] = Array(queue, tensor.shape, tensor.dtype, allocator=allocator)
    except cl.Error as error:
        raise TunerError(f"cannot allocate memory on {dispatcher.device.id}: {error}") from error
    for step in plan.steps:
        used = [arrays[tensor.name] for tensor in step.tensors]
        buffers = [array.base_data for array in used]
        wait_for = [event for array in used for event in array.events]
        arrays[step.writes.name].add_event(dispatcher.enqueue(queue, step, buffers, wait_for, offers, family))

    result = arrays[plan.output.name]
    original = given.get(plan.output.name, result)
    if original is not result:
        _as_integers(original, queue)[...] = _as_integers(result, queue)
    return original


def _from_its_start(array: Array, queue: cl.CommandQueue, allocator: object) -> Array:
    """The kernels take no offsets, so a view that starts inside its buffer is copied."""
    if not (array.offset and array.size):
        return array
    copy = Array(queue, array.shape, array.dtype, allocator=allocator)
    _as_integers(copy, queue)[...] = _as_integers(array, queue)
    return copy


def _as_integers(array: Array, queue: cl.CommandQueue) -> Array:
    """A flat view. PyOpenCL cannot copy F16, nor between arrays whose axes of length 1 differ in stride."""
    dtype = f"u{array.dtype.itemsize}"
    return Array(queue, array.size, dtype, data=array.base_data, offset=array.offset, events=array.events)
