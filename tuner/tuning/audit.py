"""Holds a table's entries against their launches on the device, without changing the table."""

from dataclasses import dataclass
from typing import Literal

from tuner.measure.client import Worker, WorkerTimer
from tuner.measure.setup import Request
from tuner.model.launch import Launch
from tuner.model.sizes import Size, format_size, is_legal
from tuner.model.trial import Candidate, Failure
from tuner.search import compare
from tuner.support.errors import TunerError
from tuner.table import Entry
from tuner.tuning.staleness import why_stale

SLOWER_BELOW = 0.98
"""An entry is slower when the whole interval of its speed-up lies under this."""

Status = Literal["ok", "missing", "stale", "illegal", "wrong", "slower", "failed"]


@dataclass(frozen=True)
class Finding:
    config_id: str
    status: Status
    reason: str = ""
    lws: Size | None = None
    speedup: float | None = None
    """As timed now."""


def audit(worker: Worker, request: Request, entry: Entry | None) -> Finding:
    launch = request.launch
    if entry is None:
        return Finding(launch.config_id, "missing", f"the table has no entry for {worker.device.id}")
    if reason := why_stale(entry, launch, worker.device):
        return Finding(launch.config_id, "stale", reason, entry.lws)
    try:
        with worker.timer(request) as timer:
            status, reason, speedup = _measure(timer, launch, entry)
    except TunerError as error:
        status, reason, speedup = "failed", str(error), None
    return Finding(launch.config_id, status, reason, entry.lws, speedup)


def _measure(timer: WorkerTimer, launch: Launch, entry: Entry) -> tuple[Status, str, float | None]:
    stored = Candidate(entry.lws, launch.variant_with(entry.macros) or 0)
    if stored == timer.setup.baseline:
        return "ok", "the entry is the baseline", 1.0
    grid = timer.setup.grids[stored.variant]
    if grid is None:
        return "illegal", "its macro values do not build", None
    if not is_legal(entry.lws, grid.global_size, grid.limits):
        limits = grid.limits
        allowed = f"{limits.max_items} items, {format_size(limits.max_axes)} by axis"
        dividing = f", dividing {format_size(grid.global_size)}" if limits.edges == "divide" else ""
        rule = f"only {format_size(limits.required)}" if limits.required else f"at most {allowed}{dividing}"
        return "illegal", f"the kernel allows {rule}", None
    result = timer.check(stored) or compare(timer, stored, timer.setup.baseline)
    if isinstance(result, Failure):
        statuses: dict[str, Status] = {"wrong": "wrong", "refused": "illegal"}
        return statuses.get(result.kind, "failed"), result.reason, None
    speedup, (low, high) = result.baseline_time_ns / result.time_ns, result.interval
    if high < SLOWER_BELOW:
        return "slower", f"its speed-up is now between {low:.2f} and {high:.2f}", speedup
    return "ok", "", speedup
