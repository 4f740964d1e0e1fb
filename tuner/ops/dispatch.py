"""Enqueues a call with the best size known for it, and remembers that choice."""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any
from weakref import WeakKeyDictionary

import pyopencl as cl
from pyopencl.array import Array

from tuner.model.sizes import format_size
from tuner.model.target import Target
from tuner.ops.choices import Option, Origin, choose
from tuner.ops.kernel_cache import BoundKernel, KernelCache
from tuner.ops.plan import Step, Tensor
from tuner.ops.tracing import Enqueued, open_traces
from tuner.support.errors import TunerError
from tuner.table.offers import Offer

Offers = Sequence[Offer] | None


@dataclass(frozen=True)
class _Binding:
    option: Option
    kernel: BoundKernel
    refusals: Mapping[Origin, str]
    offers: Offers
    """What it was made from. A table in memory gives a new object after each change."""


class Dispatcher:
    """Serves one device of one context."""

    def __init__(self, context: cl.Context, handle: cl.Device) -> None:
        self.kernels = KernelCache(context, handle)
        self.device = self.kernels.device
        self.target = self.device.target
        self._decisions: WeakKeyDictionary[Step, dict[Target, _Binding]] = WeakKeyDictionary()
        self._context = context
        self._constants: WeakKeyDictionary[Tensor, Array] = WeakKeyDictionary()

    def constant(self, tensor: Tensor) -> Array:
        """The tensor's own contents, copied to the device once."""
        if (array := self._constants.get(tensor)) is None:
            flags = cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR
            data = cl.Buffer(self._context, flags, hostbuf=tensor.contents)
            array = self._constants[tensor] = Array(self._context, tensor.shape, tensor.dtype, data=data)
        return array

    def enqueue(
        self,
        queue: cl.CommandQueue,
        step: Step,
        buffers: Sequence[Any],
        wait_for: Sequence[cl.Event],
        offers: Offers,
        target: Target,
    ) -> cl.Event:
        decisions = self._decisions.setdefault(step, {})
        decision = decisions.get(target)
        if decision is None or decision.offers is not offers:
            decision = self._decide(step, offers, target, {})
        while True:
            option = decision.option
            try:
                event = decision.kernel.enqueue(queue, buffers, wait_for)
                break
            except cl.Error as error:
                if option.source == "driver":
                    raise TunerError(f"{self.device.id} cannot run {step.config_id}: {error}") from error
                refusal = f"the driver refused the {option.source} size {format_size(option.lws)}: {error}"
                decision = self._decide(step, offers, target, {**decision.refusals, option.source: refusal})
        # Kept only now: if nothing ran, as when memory is short, the sizes were not at fault.
        decisions[target] = decision
        for launches in open_traces.get():
            launches.append(_record(step, option, event))
        return event

    def _decide(self, step: Step, offers: Offers, target: Target, refusals: Mapping[Origin, str]) -> _Binding:
        option = choose(step, self.kernels, offers, target, refusals)
        kernel = BoundKernel(
            self.kernels.get(step, option.variant), step, option.variant.global_size, option.lws
        )
        if option.batch_modifier and not kernel.takes_batch_modifier(option.batch_modifier):
            option = replace(option, batch_modifier=0)
        return _Binding(option, kernel, refusals, offers)


def _record(step: Step, option: Option, event: cl.Event) -> Enqueued:
    return Enqueued(
        config_id=step.config_id,
        kernel=step.kernel,
        global_size=option.variant.global_size,
        lws=option.lws,
        macros=dict(option.variant.macros),
        source=option.source,
        detail=option.detail,
        reason=option.reason,
        event=event,
        batch_modifier=option.batch_modifier,
    )


_LOCK = threading.Lock()
# Bounded, since a dispatcher keeps its context alive.
_dispatcher = lru_cache(maxsize=16)(Dispatcher)


def dispatcher_for(queue: cl.CommandQueue) -> Dispatcher:
    with _LOCK:
        return _dispatcher(queue.context, queue.device)
