"""Tunes a wrapped kernel's call, on copies, in a worker that all wrapped kernels of a device share."""

import atexit
import threading
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import pyopencl as cl

from tuner.clsource.signature import parse_kernels
from tuner.devices.probe import find_devices
from tuner.measure.client import Worker
from tuner.model.launch import Launch, Variant, derive_config_id
from tuner.model.options import source_hash
from tuner.model.tolerance import Tolerance
from tuner.search.problem import Effort
from tuner.support.errors import TunerError
from tuner.table import Entry
from tuner.tuning.pipeline import Job, tune_launch
from tuner.tuning.run import Settings, TuningRun, tune_here
from tuner.wrapping.lookup import Call
from tuner.wrapping.provenance import Provenance
from tuner.wrapping.snapshot import snapshot

_ONE_AT_A_TIME = threading.Lock()


def launch_of(
    provenance: Provenance,
    call: Call,
    queue: cl.CommandQueue,
    args: Sequence[Any],
    keywords: Mapping[str, Any],
    pad: bool,
    tolerance: Tolerance,
) -> Launch:
    for event in keywords.get("wait_for") or ():
        if isinstance(event, cl.UserEvent) and event.command_execution_status > 0:
            raise TunerError("the call waits for a user event, so its inputs are not ready to be copied")
        event.wait()
    queue.finish()
    name = provenance.kernel.function_name
    parameters = parse_kernels(provenance.code).get(name, []) if isinstance(provenance.code, str) else []
    distinctions = (
        source_hash(provenance.code, provenance.options),
        call.lws,
        call.local_bytes,
        bool(call.offset),
    )
    return Launch(
        config_id=derive_config_id(name, call.global_size, *distinctions),
        code=provenance.code,
        options=provenance.options,
        kernel=name,
        variants=(Variant(call.global_size),),
        inputs=snapshot(queue, args, parameters, call.offset),
        baseline=call.lws,
        # Unpadded, the entry serves every offset, and a sweep over offsets is tuned once.
        pad=pad and call.offset is None,
        tolerance=tolerance,
    )


def tune_now(provenance: Provenance, launch: Launch, table: Path | None) -> Entry:
    """Tune, and save to `table` if there is one."""
    with _ONE_AT_A_TIME:
        worker = _worker(provenance.handle)
        if table is None:
            return tune_launch(worker, Job(launch, Effort())).entry
        run = TuningRun(table, worker.device, [launch], Settings(Effort(), retune=True))
        tune_here(run, worker)
    if run.errors:
        raise TunerError(run.errors[0])
    return run.entries[0]


@cache
def _worker(handle: cl.Device) -> Worker:
    found = find_devices()
    # A device that is listed twice has a second handle, which only its description matches.
    same = [each for each in found if each.handle == handle] or [
        each for each in found if each.handle.name == handle.name
    ]
    if not same:
        raise TunerError(f"{handle.name} is not among the devices that `lwstune devices` lists")
    worker = Worker(str(same[0].index))
    if worker.device != same[0].device:
        worker.close()
        raise TunerError(f"a new process does not find {handle.name} where this one did")
    atexit.register(worker.close)
    return worker
