"""The wrapped kernel. All that is slow happens once for each distinct call."""

import threading
import warnings
from collections.abc import Callable, Sequence
from copy import copy
from functools import partial
from operator import attrgetter
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np
import pyopencl as cl

from tuner.model.batch_modifier import format_modifier
from tuner.model.sizes import Size, format_size
from tuner.model.tolerance import Tolerance
from tuner.support.errors import TunerError
from tuner.support.phrases import MAX_ROWS, Listing, counted
from tuner.table import Entry, TableLike, open_table
from tuner.table.decide import Call, Decision, Refusal
from tuner.table.offers import Offer
from tuner.table.table import table_path
from tuner.wrapping.call_keys import GuardedScalars, KeyReader, key_reader, overlap_test
from tuner.wrapping.launchers import BatchModifier, RewriteLauncher
from tuner.wrapping.lookup import Lookup, WrapOptions, require_fit
from tuner.wrapping.program import BuiltKernel

_MAX_REMEMBERED = 16384
_QUEUE_RECORDABLE_QCOM = 1 << 30
_Enqueue = Callable[[Any, Any], cl.Event]
_Launcher = Callable[..., cl.Event]
"""The kernel, perhaps with a batch modifier, or its rewrite."""


def wrap(
    kernel: cl.Kernel,
    table: TableLike = None,
    *,
    tune: bool = False,
    borrow: bool = False,
    pad: bool = False,
    any_size: bool = False,
    rtol: float = Tolerance.relative,
    atol: float = Tolerance.absolute,
    rewrite: bool | None = None,
) -> "WrappedKernel":
    """A stand-in for `kernel` that takes its local size from `table` (by default `LWSTUNE_TABLE`).

    With `tune`, a call that misses is tuned first, on copies; `pad` then says that the kernel guards its
    edges, and `rtol` and `atol` how far its floats may differ. `any_size` vouches that its result does not
    depend on the local size. With `borrow`, a miss takes the size of the nearest tuned shape.

    A device with no entry of its own gets one measured on the same GPU model, or else a suggested one.
    `tune` replaces those too.

    The table's rewritten kernels run unless `rewrite` is False. With `rewrite=True`, tuning looks for them.
    """
    if not isinstance(kernel, cl.Kernel):
        raise TypeError(f"wrap takes a pyopencl.Kernel, such as program.blur, not {type(kernel).__name__}")
    return WrappedKernel(
        kernel, table, WrapOptions(tune, borrow, pad, any_size, Tolerance(rtol, atol), rewrite)
    )


def enqueue_nd_range_kernel(
    queue: cl.CommandQueue,
    kernel: "WrappedKernel | cl.Kernel",
    global_work_size: Any,
    local_work_size: Any,
    global_work_offset: Any = None,
    wait_for: Any = None,
    g_times_l: bool = False,
    allow_empty_ndrange: bool = False,
) -> cl.Event:
    """PyOpenCL's function of this name, for a wrapped kernel whose arguments were set through it."""
    bare = kernel.kernel if isinstance(kernel, WrappedKernel) else kernel

    def enqueue(size: Any, lws: Any) -> cl.Event:
        rest = global_work_offset, wait_for, g_times_l, allow_empty_ndrange
        return cl.enqueue_nd_range_kernel(queue, bare, size, lws, *rest)

    if not isinstance(kernel, WrappedKernel):
        return enqueue(global_work_size, local_work_size)
    keywords = {"global_offset": global_work_offset, "wait_for": wait_for, "g_times_l": g_times_l}
    return kernel._enqueue_as_set(enqueue, queue, global_work_size, local_work_size, keywords)


class WrappedKernel:
    """Called as the kernel is, from any thread. Made by `wrap`."""

    def __init__(self, kernel: cl.Kernel, table: TableLike, options: WrapOptions) -> None:
        self.kernel = kernel
        self.hits = 0
        self.misses = 0
        self.rewritten = 0
        """The hits that ran a rewritten kernel."""
        self._options = options
        self._path = table_path(table)
        self._table = open_table(table)
        if self._table is None and self._path is not None and not options.tune:
            warnings.warn(f"there is no table {self._path}, so every call is a miss", stacklevel=3)
        self._builds = BuiltKernel.for_each_device(kernel)
        self._targets = [(built.device.id, built.device.target) for built in self._builds.values()]
        self._tuned: dict[cl.Device, dict[str, Entry]] = {handle: {} for handle in self._builds}
        self._stored: list[tuple[Offer, ...]] = []
        self._set_args: dict[int, Any] | None = None
        self._sizes: dict[object, tuple[_Launcher, Size, Size | None, bool]] = {}
        self._rewrite_launchers: dict[tuple[object, ...], RewriteLauncher] = {}
        self._modifier = BatchModifier(kernel)
        self._decisions: dict[object, Decision] = {}
        self._has_run: set[object] = set()
        """The calls that the driver accepted although its queries left that in doubt."""
        self._varying: frozenset[int] = frozenset()
        self._rest_of_key: KeyReader | None = None
        # PyOpenCL sets arguments and enqueues in two steps, which another thread could come between.
        self._lock = threading.Lock()
        self._index_entries()

    def __repr__(self) -> str:
        return self._listing().as_text()

    def _repr_html_(self) -> str:
        return self._listing().as_html()

    def _listing(self) -> Listing:
        table = self._path.name if self._path else "no table" if self._table is None else "a table in memory"
        counts = f"{counted(self.hits, 'hit')}, {counted(self.misses, 'miss')}"
        counts += f", {self.rewritten:,} rewritten" * bool(self.rewritten)
        decisions = self.decisions
        earlier = len(decisions) - MAX_ROWS
        return Listing(
            f"Kernel {self.kernel.function_name}, wrapped with {table}: {counts}",
            ("global size", "local size", "origin", "reason"),
            [
                (
                    format_size(each.global_size),
                    format_size(each.lws) + format_modifier(each.batch_modifier),
                    each.origin,
                    each.reason,
                )
                for each in decisions[-MAX_ROWS:]
            ],
            [f"and {earlier:,} earlier; decisions has them all"] * (earlier > 0),
        )

    @property
    def decisions(self) -> list[Decision]:
        """What was enqueued for each distinct call, and why."""
        return list(self._decisions.values())

    def set_arg(self, index: int, arg: Any) -> None:
        self.kernel.set_arg(index, arg)
        self._set_args = (self._set_args or {}) | {index: _as_it_is_now(arg)}

    def set_args(self, *args: Any) -> None:
        self.kernel.set_args(*args)
        self._set_args = dict(enumerate(map(_as_it_is_now, args)))

    def set_batch_modifier(self, value: int) -> None:
        """Sets Mali's work-group batch size modifier for the calls that the table has no value for."""
        with self._lock:
            self._modifier.set(value)

    def __call__(
        self, queue: cl.CommandQueue, global_size: Any, local_size: Any, *args: Any, **keywords: Any
    ) -> cl.Event:
        # This is in users' inner loops, so a call that was seen before takes the shortest way; even `with`
        # and a starred argument after plain ones would show.
        self._lock.acquire()
        try:
            self._set_args = None
            if queue._lws_is_recordable:
                raise LookupError
            rest = self._rest_of_key and self._rest_of_key(queue, args)
            if not keywords:
                kernel, size, lws, is_hit = self._sizes[global_size, local_size, rest, None]
                event = kernel(*((queue, size, lws) + args))  # noqa: RUF005
            elif not keywords.get("g_times_l"):
                kernel, size, lws, is_hit = self._sizes[
                    global_size, local_size, rest, keywords.get("global_offset")
                ]
                event = kernel(queue, size, lws, *args, **keywords)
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

        enqueue = partial(_call_kernel, self.kernel, queue, args, keywords)
        with self._lock:
            return self._enqueue_slowly(enqueue, queue, global_size, local_size, args, keywords)

    def _enqueue_as_set(
        self, enqueue: _Enqueue, queue: cl.CommandQueue, size: Any, lws: Any, keywords: dict[str, Any]
    ) -> cl.Event:
        with self._lock:
            given = self._set_args or {}
            if len(given) == self.kernel.num_args:
                args = [given[place] for place in sorted(given)]
                # An argument set on the bare kernel since would go unseen, so this takes the owner's word.
                may_rewrite = bool(self._options.rewrite)
                return self._enqueue_slowly(
                    enqueue, queue, size, lws, args, keywords, may_rewrite=may_rewrite
                )
            name, advice = self.kernel.function_name, "set every argument through the wrapped kernel"
            lookup = self._lookups.get(queue.device)
            if lws is None and lookup and lookup.made_for:
                made_for = format_size(lookup.made_for)
                raise TunerError(f"{name} was made for the local size {made_for}; give that, or {advice}")
            warnings.warn(f"{name} keeps its size: {advice}", stacklevel=3)
            self.misses += 1
            return enqueue(size, lws)

    def _enqueue_slowly(
        self,
        enqueue: _Enqueue,
        queue: cl.CommandQueue,
        global_size: Any,
        local_size: Any,
        args: Sequence[Any],
        keywords: dict[str, Any],
        *,
        may_rewrite: bool = True,
    ) -> cl.Event:
        size, lws, offset = (
            None if given is None else tuple(map(int, given))
            for given in (global_size, local_size, keywords.get("global_offset"))
        )
        is_malformed = lws is not None and (len(lws) != len(size or ()) or 0 in lws)
        if keywords.get("g_times_l") or not size or 0 in size or is_malformed:
            self.misses += 1
            return enqueue(global_size, local_size)
        if _is_recordable(queue):
            self.misses += 1
            lookup = self._lookups.get(queue.device)
            return enqueue(size, lws or (lookup.made_for if lookup else None))
        if any(new is not old for new, old in zip(self._read_table(), self._stored, strict=True)):
            self._index_entries()
        key = (size, lws, self._read_key(queue, args), offset)
        if (decision := self._decisions.get(key)) is None or decision.is_withheld:
            decision = self._decide(queue, size, lws, offset, args, keywords, has_run=key in self._has_run)
            # Tuning may have added an entry that assumes more.
            key = (size, lws, self._read_key(queue, args), offset)
            self._remember(key, decision, queue)
        try:
            if decision.rewrite and may_rewrite:
                event = self._sizes[key][0](queue, decision.global_size, decision.lws, *args, **keywords)
            else:
                event = self._modifier.around(enqueue, decision.batch_modifier)(
                    decision.global_size, decision.lws
                )
        except cl.Error as refusal:
            if decision.origin == "caller" or (decision.entry and decision.entry.tied):
                raise
            # If this fails too, the fault is the call's and not the stored size's.
            event = enqueue(size, lws)
            decision = Decision(size, lws, "caller", f"the driver refused the stored size: {refusal}")
            self._remember(key, decision, queue)
        if decision.is_withheld:
            self._has_run.add(key)
        self.hits += decision.is_hit
        self.misses += not decision.is_hit
        return event

    def _read_table(self) -> list[tuple[Offer, ...]]:
        if (table := self._table) is None:
            return []
        return [table.offers(device, target) for device, target in self._targets]

    def _index_entries(self) -> None:
        self._stored = self._read_table()
        self._lookups = {}
        for place, (handle, built) in enumerate(self._builds.items()):
            own, *others = self._stored[place] if self._stored else [Offer("table", built.device.id, {})]
            own = own._replace(entries={**own.entries, **self._tuned[handle]})
            self._lookups[handle] = Lookup(built, [own, *others], self._options)
        assumed = [each for lookup in self._lookups.values() for each in lookup.assumed_scalars]
        self._guarded = GuardedScalars(assumed)
        self._minds_overlap = any(lookup.minds_overlap for lookup in self._lookups.values())

    def _read_key(self, queue: cl.CommandQueue, args: Sequence[Any]) -> object:
        self._rest_of_key = key_reader(
            args, self._guarded, several_devices=len(self._builds) > 1, minds_overlap=self._minds_overlap
        )
        return self._rest_of_key and self._rest_of_key(queue, args)

    def _remember(self, key: tuple[Any, ...], decision: Decision, queue: cl.CommandQueue) -> None:
        if len(self._decisions) >= _MAX_REMEMBERED:
            oldest = next(iter(self._decisions))
            del self._decisions[oldest]
            self._sizes.pop(oldest, None)
            self._has_run.discard(oldest)
        self._decisions[key] = decision
        if not decision.is_withheld:
            launcher = self._launcher(queue.device, decision, key[0])
            self._sizes[key] = launcher, decision.global_size, decision.lws, decision.is_hit

    def _launcher(self, device: cl.Device, decision: Decision, size: Size) -> _Launcher:
        launcher = self._modifier.around(self.kernel, decision.batch_modifier)
        for rewrite in reversed(decision.rewrites):
            if (key := (device, msgspec.json.encode(rewrite))) not in self._rewrite_launchers:
                self._rewrite_launchers[key] = RewriteLauncher(
                    self.kernel, device, rewrite, self._count_rewritten
                )
            launcher = self._rewrite_launchers[key].at(size, launcher)
        return launcher

    def _count_rewritten(self) -> None:
        self.rewritten += 1

    def _decide(
        self,
        queue: cl.CommandQueue,
        size: Size,
        lws: Size | None,
        offset: Size | None,
        args: Sequence[Any],
        keywords: dict[str, Any],
        *,
        has_run: bool,
    ) -> Decision:
        options, handle = self._options, queue.device
        if (built := self._builds.get(handle)) is None:
            return Decision(
                size, lws, "caller", "the driver does not tell how the kernel was built for this device"
            )

        def read_call() -> Call:
            return Call(
                global_size=size,
                limits=built.limits(len(size)),
                lws=lws,
                offset=offset if any(offset or ()) else None,
                local_bytes=tuple(arg.size for arg in args if isinstance(arg, cl.LocalMemory)),
                scalars=dict(self._guarded.met_by(args)),
                any_size=options.any_size,
                driver_version=built.device.driver_version,
                batch_unit=built.device.batch_unit,
            )

        call, overlaps = read_call(), self._minds_overlap and not overlap_test(args).holds_for(args)
        decision = self._lookups[handle].decide(call, has_run=has_run, overlaps=overlaps)
        if decision.is_withheld:
            return decision
        start = decision.entry if decision.is_hit and not decision.is_tuned_here else None
        is_made_for_one_size = start.tied if start else decision.origin == "caller" and decision.lws != lws
        wants_rewrite = bool(options.rewrite) and self._lacks_rewrite(decision, call)
        if options.tune and (wants_rewrite or not decision.is_tuned_here) and not is_made_for_one_size:
            # Unpadded, one entry serves every offset and all scalars, so a sweep over them is tuned once.
            varies = bool(call.offset) or decision.refusal in (Refusal.OFFSET, Refusal.SCALARS)
            self._tune(built, call, queue, args, keywords.get("wait_for"), start, varies=varies)
            decision = self._lookups[handle].decide(read_call(), has_run=has_run, overlaps=overlaps)
        require_fit(built.name, decision, call)
        return decision

    def _lacks_rewrite(self, decision: Decision, call: Call) -> bool:
        """Whether a search for one may find something new."""
        entry = decision.entry
        if entry is None or not decision.is_hit or not entry.rewrite or decision.rewrite:
            return entry is not None and not entry.rewrites_tried
        # A constant has turned out to vary, as a counter does, so the next rewrite goes without it.
        assumed = entry.rewrite.scalars.items()
        changed = {place for place, value in assumed if call.scalars.get(place, b"").hex() != value}
        is_new = not changed <= self._varying
        self._varying |= changed
        return is_new

    def _tune(
        self,
        built: BuiltKernel,
        call: Call,
        queue: cl.CommandQueue,
        args: Sequence[Any],
        wait_for: Any,
        start: Entry | None,
        *,
        varies: bool,
    ) -> None:
        # Imported here, so that a program that only looks sizes up never loads the search or the reader.
        from tuner.wrapping.on_miss import tune_call

        try:
            entry = tune_call(
                built,
                call,
                queue,
                args,
                wait_for,
                self._options,
                self._path,
                varies=varies,
                varying=self._varying,
                start=start,
            )
        except (TunerError, cl.Error) as error:
            warnings.warn(f"{built.name} was not tuned: {error}", stacklevel=5)
            return
        if entry.kept in ("unverifiable", "unproved") and not entry.rewrite:
            warnings.warn(f"{entry.config_id}: {'; '.join(entry.notes)}", stacklevel=5)
        self._tuned[built.handle][entry.config_id] = entry
        if self._path is None and self._table is not None:
            self._table.put(built.device.id, entry)
        self._index_entries()

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...


def _is_recordable(queue: Any) -> bool:
    """Such a queue only records a launch, and a replay may give it other arguments, offsets and sizes."""
    # Kept on the queue, since asking the driver at every call would show.
    queue._lws_is_recordable = is_recordable = bool(queue.properties & _QUEUE_RECORDABLE_QCOM)
    return is_recordable


def _as_it_is_now(arg: Any) -> Any:
    """OpenCL copies a value when it is set, and its owner may change it afterwards."""
    return copy(arg) if isinstance(arg, np.ndarray | np.void | bytearray) else arg


def _call_kernel(
    kernel: cl.Kernel,
    queue: cl.CommandQueue,
    args: Sequence[Any],
    keywords: dict[str, Any],
    size: Any,
    lws: Any,
) -> cl.Event:
    return kernel(queue, size, lws, *args, **keywords)


def _forward_kernel_attributes() -> None:
    """As properties, because a `__getattr__` would slow every attribute that `__call__` reads."""
    for name in dir(cl.Kernel):
        if not name.startswith("_") and not hasattr(WrappedKernel, name):
            setattr(WrappedKernel, name, property(attrgetter(f"kernel.{name}")))


_forward_kernel_attributes()
