"""The wrapped kernel. All that is slow happens once for each distinct call."""

import threading
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter
from typing import TYPE_CHECKING, Any

import pyopencl as cl

from tuner.model.sizes import Size
from tuner.model.tolerance import Tolerance
from tuner.support.errors import TunerError
from tuner.table import Entry, TableLike, open_table
from tuner.table.table import Table, table_path
from tuner.wrapping.lookup import Call, Decision, as_called, decide
from tuner.wrapping.provenance import Provenance

_MAX_REMEMBERED = 4096
_KeyReader = Callable[[cl.CommandQueue, tuple[Any, ...]], object]


@dataclass(frozen=True)
class _Policy:
    tune: bool
    borrow: bool
    pad: bool
    tolerance: Tolerance


def wrap(
    kernel: cl.Kernel,
    table: TableLike = None,
    *,
    tune: bool = False,
    borrow: bool = False,
    pad: bool = False,
    rtol: float = Tolerance.relative,
    atol: float = Tolerance.absolute,
) -> "WrappedKernel":
    """A stand-in for `kernel` that takes its local size from `table` (by default `LWSTUNE_TABLE`).

    With `tune`, a call that misses is tuned first, on copies; `pad` then says that the kernel guards its
    edges, and `rtol` and `atol` how far its floats may differ. With `borrow`, a miss takes the size of the
    nearest tuned shape.
    """
    if not isinstance(kernel, cl.Kernel):
        raise TypeError(f"wrap takes a pyopencl.Kernel, such as program.blur, not {type(kernel).__name__}")
    return WrappedKernel(kernel, table, _Policy(tune, borrow, pad, Tolerance(rtol, atol)))


class WrappedKernel:
    """Called as the kernel is, from any thread. Made by `wrap`."""

    def __init__(self, kernel: cl.Kernel, table: TableLike, policy: _Policy) -> None:
        self.kernel = kernel
        self.hits = 0
        self.misses = 0
        self._policy = policy
        self._path = table_path(table)
        self._table = open_table(table)
        if self._table is None and self._path is not None and not policy.tune:
            warnings.warn(f"there is no table {self._path}, so every call is a miss", stacklevel=3)
        self._tuned: dict[cl.Device, list[Entry]] = {}
        self._provenances = Provenance.for_each_device(kernel)
        self._plans: dict[object, tuple[Size, Size | None, bool]] = {}
        self._decisions: dict[object, Decision] = {}
        self._rest_of_key: _KeyReader | None = None
        # PyOpenCL sets arguments and enqueues in two steps, which another thread could come between.
        self._lock = threading.Lock()

    @property
    def decisions(self) -> list[Decision]:
        """What was enqueued for each distinct call, and why."""
        return list(self._decisions.values())

    def __call__(
        self, queue: cl.CommandQueue, global_size: Any, local_size: Any, *args: Any, **keywords: Any
    ) -> cl.Event:
        # This is in users' inner loops, so a call that was seen before takes the shortest way; even `with`
        # and a starred argument after plain ones would show.
        self._lock.acquire()
        try:
            rest = self._rest_of_key and self._rest_of_key(queue, args)
            if not keywords:
                size, lws, is_hit = self._plans[global_size, local_size, rest, None]
                event = self.kernel(*((queue, size, lws) + args))  # noqa: RUF005
            elif not keywords.get("g_times_l"):
                size, lws, is_hit = self._plans[global_size, local_size, rest, keywords.get("global_offset")]
                event = self.kernel(queue, size, lws, *args, **keywords)
            else:
                raise LookupError
            if is_hit:
                self.hits += 1
            else:
                self.misses += 1
            return event
        except (LookupError, TypeError, AttributeError, cl.Error):
            pass
        finally:
            self._lock.release()
        with self._lock:
            return self._call_slowly(queue, global_size, local_size, args, keywords)

    def _call_slowly(
        self, queue: cl.CommandQueue, global_size: Any, local_size: Any, args: Any, keywords: dict[str, Any]
    ) -> cl.Event:
        size = tuple(map(int, global_size))
        lws = None if local_size is None else tuple(map(int, local_size))
        if keywords.get("g_times_l") or 0 in size or (lws is not None and len(lws) != len(size)):
            self.misses += 1
            return self.kernel(queue, global_size, local_size, *args, **keywords)
        places = [place for place, arg in enumerate(args) if isinstance(arg, cl.LocalMemory)]
        given = keywords.get("global_offset")
        offset = None if given is None else tuple(map(int, given))
        call = Call(
            size, lws, tuple(args[place].size for place in places), offset if any(offset or ()) else None
        )
        self._rest_of_key = _key_reader(places, several_devices=len(self._provenances) > 1)
        key = (size, lws, self._rest_of_key and self._rest_of_key(queue, args), offset)
        decision = self._decisions.get(key) or self._remember(key, self._decide(queue, call, args, keywords))
        try:
            event = self.kernel(queue, decision.global_size, decision.lws, *args, **keywords)
        except cl.Error as refusal:
            if decision.origin == "caller":
                raise
            # If this fails too, the fault is the call's and not the stored size's.
            event = self.kernel(queue, size, lws, *args, **keywords)
            decision = self._remember(key, as_called(call, f"the driver refused the stored size: {refusal}"))
        self.hits += decision.is_hit
        self.misses += not decision.is_hit
        return event

    def _remember(self, key: object, decision: Decision) -> Decision:
        if len(self._plans) >= _MAX_REMEMBERED:
            self._plans.clear()
            self._decisions.clear()
        self._plans[key] = (decision.global_size, decision.lws, decision.is_hit)
        self._decisions[key] = decision
        return decision

    def _decide(self, queue: cl.CommandQueue, call: Call, args: Any, keywords: dict[str, Any]) -> Decision:
        policy, handle = self._policy, queue.device
        provenance = self._provenances.get(handle)
        if provenance is None:
            return as_called(call, "the driver does not tell how the kernel was built for this device")
        tuned = self._tuned.setdefault(handle, [])
        stored = (self._table or Table()).entries(provenance.device.id).values()
        decision = decide(provenance, call, [*tuned, *stored], borrow=policy.borrow)
        if decision.is_hit or not policy.tune:
            return decision
        # Imported here, so that a program that only looks sizes up never loads the search.
        from tuner.measure.setup import NOTHING_CHANGED
        from tuner.wrapping.on_miss import launch_of, tune_now

        try:
            launch = launch_of(provenance, call, queue, args, keywords, policy.pad, policy.tolerance)
            entry = tune_now(provenance, launch, self._path)
        except TunerError as error:
            warnings.warn(f"{self.kernel.function_name} was not tuned: {error}", stacklevel=4)
            return decision
        if any(NOTHING_CHANGED in note for note in entry.notes):
            warnings.warn(f"{entry.config_id} keeps its size: {NOTHING_CHANGED}", stacklevel=4)
        tuned.append(entry)
        if self._path is None and self._table is not None:
            self._table.put(provenance.device.id, entry)
        return decide(provenance, call, [entry], borrow=False)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...


def _key_reader(local_places: list[int], *, several_devices: bool) -> _KeyReader | None:
    """The quickest way to read what tells calls apart beyond their sizes; None if nothing does."""
    if several_devices or len(local_places) > 1:
        return lambda queue, args: (
            several_devices and queue.device,
            *[args[place].size for place in local_places],
        )
    return (lambda _, args: args[local_places[0]].size) if local_places else None


def _forward_kernel_attributes() -> None:
    """As properties, because a `__getattr__` would slow every attribute that `__call__` reads."""
    for name in dir(cl.Kernel):
        if not name.startswith("_"):
            setattr(WrappedKernel, name, property(attrgetter(f"kernel.{name}")))


_forward_kernel_attributes()
