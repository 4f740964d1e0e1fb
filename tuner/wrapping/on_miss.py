"""Tunes a wrapped kernel's call, on copies."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyopencl as cl

from tuner.clsource import expand
from tuner.model.arguments import Inputs
from tuner.model.launch import Launch, derive_config_id
from tuner.model.options import exact_hash
from tuner.search import Effort
from tuner.support.errors import TunerError
from tuner.table import Entry
from tuner.table.decide import Call
from tuner.tuning.pipeline import Job, tune_launch
from tuner.tuning.run import Settings, TuningRun, tune_here
from tuner.tuning.safety import SizeSafety
from tuner.tuning.shared_worker import shared_worker
from tuner.wrapping.lookup import WrapOptions
from tuner.wrapping.program import BuiltKernel
from tuner.wrapping.snapshot import snapshot


def tune_call(
    built: BuiltKernel,
    call: Call,
    queue: cl.CommandQueue,
    args: Sequence[Any],
    wait_for: Sequence[cl.Event] | None,
    options: WrapOptions,
    table: Path | None,
    *,
    varies: bool,
    varying: frozenset[int],
    start: Entry | None,
) -> Entry:
    """Saves to `table` if there is one. `varies` asks for an entry that holds at any offset and scalars.

    `varying` has the places of scalars that no rewrite may assume. Without a file to find it in, the search
    starts from `start`.
    """
    for event in wait_for or ():
        if isinstance(event, cl.UserEvent) and event.command_execution_status > 0:
            raise TunerError("the call waits for a user event, so its inputs are not ready to be copied")
        event.wait()
    queue.finish()
    with shared_worker(built.handle) as worker:
        launch = _launch_of(built, call, options, varies)
        kernel = SizeSafety.on(worker, launch).kernel(launch.macros)
        launch = replace(
            launch,
            varying=varying,
            inputs=snapshot(queue, args, kernel.parameters if kernel else None, call.offset),
        )
        if table is None:
            return tune_launch(worker, Job(launch, Effort(), similar=(start,) if start else ())).entry
        run = TuningRun(table, worker.device, [launch], Settings(Effort(), retune=True))
        tune_here(run, worker)
    if run.errors:
        raise TunerError(run.errors[0])
    return run.entries[0]


def _launch_of(built: BuiltKernel, call: Call, options: WrapOptions, varies: bool) -> Launch:
    """All but the inputs, for which the kernel must first be read."""
    launch = Launch(
        config_id="",
        code=built.code,
        options=built.options,
        kernel=built.name,
        global_size=call.global_size,
        inputs=Inputs.of(),
        baseline=call.lws,
        pad=options.pad and not varies,
        any_size=options.any_size,
        tolerance=options.tolerance,
        rewrite=bool(options.rewrite),
    )
    distinctions: tuple[object, ...] = (exact_hash(launch.source_hash), call.lws, call.local_bytes, varies)
    if isinstance(built.code, str):
        expanded = expand(built.code, built.options, built.folders)
        for name, known in expanded.headers.items():
            if built.header_hash(name) != known:
                raise TunerError(
                    f"{name} is not the same here and in an -I folder, and drivers differ in which they take"
                )
        if expanded.headers:
            launch = replace(launch, code=expanded.code, unexpanded=built.code, headers=expanded.headers)
            distinctions += (sorted((name, exact_hash(each)) for name, each in expanded.headers.items()),)
    return replace(launch, config_id=derive_config_id(built.name, call.global_size, *distinctions))
