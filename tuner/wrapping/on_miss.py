"""Tunes a wrapped kernel's call, on copies."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyopencl as cl

from tuner.clsource import expand
from tuner.model.arguments import Inputs
from tuner.model.launch import Launch, Variant, derive_config_id
from tuner.search.problem import Effort
from tuner.support.errors import TunerError
from tuner.table import Entry
from tuner.table.rule import Call
from tuner.tuning.pipeline import Job, clear, tune_launch
from tuner.tuning.run import Settings, TuningRun, tune_here
from tuner.tuning.shared_worker import shared_worker
from tuner.wrapping.policy import Policy
from tuner.wrapping.provenance import Provenance
from tuner.wrapping.snapshot import snapshot


def tune_call(
    provenance: Provenance,
    call: Call,
    queue: cl.CommandQueue,
    args: Sequence[Any],
    wait_for: Sequence[cl.Event] | None,
    policy: Policy,
    table: Path | None,
    *,
    varies: bool,
    varying: frozenset[int],
) -> Entry:
    """Saves to `table` if there is one. `varies` asks for an entry that holds at any offset and scalars.

    `varying` has the places of scalars that no rewrite may assume.
    """
    for event in wait_for or ():
        if isinstance(event, cl.UserEvent) and event.command_execution_status > 0:
            raise TunerError("the call waits for a user event, so its inputs are not ready to be copied")
        event.wait()
    queue.finish()
    with shared_worker(provenance.handle) as worker:
        launch = _launch_of(provenance, call, policy, varies)
        kernel = clear(worker, launch).kernel(0)
        launch = replace(
            launch,
            varying=varying,
            inputs=snapshot(queue, args, kernel.parameters if kernel else None, call.offset),
        )
        if table is None:
            return tune_launch(worker, Job(launch, Effort())).entry
        run = TuningRun(table, worker.device, [launch], Settings(Effort(), retune=True))
        tune_here(run, worker)
    if run.errors:
        raise TunerError(run.errors[0])
    return run.entries[0]


def _launch_of(provenance: Provenance, call: Call, policy: Policy, varies: bool) -> Launch:
    """All but the inputs, for which the kernel must first be read."""
    launch = Launch(
        config_id="",
        code=provenance.code,
        options=provenance.options,
        kernel=call.kernel,
        variants=(Variant(call.global_size),),
        inputs=Inputs.of(),
        baseline=call.lws,
        pad=policy.pad and not varies,
        any_size=policy.any_size,
        tolerance=policy.tolerance,
        rewrite=bool(policy.rewrite),
    )
    distinctions: tuple[object, ...] = (launch.source_hash, call.lws, call.local_bytes, varies)
    if isinstance(provenance.code, str):
        expanded = expand(provenance.code, provenance.options, provenance.folders)
        for name, known in expanded.headers.items():
            if provenance.header_hash(name) != known:
                raise TunerError(
                    f"{name} is not the same here and in an -I folder, and drivers differ in which they take"
                )
        if expanded.headers:
            launch = replace(launch, code=expanded.code, unexpanded=provenance.code, headers=expanded.headers)
            distinctions += (sorted(expanded.headers.items()),)
    return replace(launch, config_id=derive_config_id(call.kernel, call.global_size, *distinctions))
