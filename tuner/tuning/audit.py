"""Holds a table's entries against their launches on the device, without changing the table."""

from dataclasses import dataclass, replace
from typing import Literal

from tuner.measure.evaluator import DeviceEvaluator
from tuner.measure.worker import Worker
from tuner.model.config import Config
from tuner.model.device import Device
from tuner.model.launch import Launch
from tuner.model.sizes import Size
from tuner.model.trial import Failure
from tuner.search.comparison import Confirmation, is_precise
from tuner.search.evaluator import Check, run
from tuner.support.errors import TunerError
from tuner.table import Entry
from tuner.tuning.rewritten_launch import config_of, settled_at
from tuner.tuning.safety import SizeSafety
from tuner.tuning.staleness import decision_for, why_stale

SLOWER_BELOW = 0.98
"""An entry is slower when the whole interval of its speed-up lies under this."""
_PAIRS = (20, 100)
"""The least and most. More than in a search, as a small loss must show and nothing else needs the time."""

Status = Literal["ok", "missing", "stale", "illegal", "wrong", "slower", "failed"]
_STATUSES: dict[str, Status] = {"wrong": "wrong", "refused": "illegal"}


@dataclass(frozen=True)
class Finding:
    config_id: str
    status: Status
    reason: str = ""
    lws: Size | None = None
    speedup: float | None = None
    """As timed now."""


def audit(
    worker: Worker, launch: Launch, entry: Entry | None, seed: int = 0, timeout_s: float | None = None
) -> Finding:
    if entry is None:
        return Finding(launch.config_id, "missing", f"the table has no entry for {worker.device.id}")
    connection = worker.supervisor.connection
    finding = _audit_once(worker, launch, entry, seed, timeout_s)
    # A stored size has run before, so one lost connection is not held against it.
    if finding.status == "failed" and connection and connection.is_lost:
        return _audit_once(worker, launch, entry, seed, timeout_s)
    return finding


def _audit_once(worker: Worker, launch: Launch, entry: Entry, seed: int, timeout_s: float | None) -> Finding:
    safety, macros = SizeSafety.on(worker, launch), launch.variant_with(entry.macros) or launch.macros
    if reason := why_stale(entry, safety, worker.device):
        return Finding(launch.config_id, "stale", reason, entry.lws)
    try:
        task = safety.task(seed, timeout_s)
        stored = Config(entry.lws, macros, batch_modifier=entry.batch_modifier)
        with worker.evaluator(task) as evaluator:
            status, reason, speedup = _measure(evaluator, worker.device, launch, entry, stored)
        if status == "ok" and entry.rewrites:
            with worker.evaluator(settled_at(task, stored)) as evaluator:
                status, reason, gain = _judge_rewrites(evaluator, entry)
            reason, speedup = reason and f"its rewrite: {reason}", gain and speedup and gain * speedup
    except TunerError as error:
        status, reason, speedup = "failed", str(error), None
    return Finding(launch.config_id, status, reason, entry.lws, speedup)


def _measure(
    evaluator: DeviceEvaluator, device: Device, launch: Launch, entry: Entry, stored: Config
) -> tuple[Status, str, float | None]:
    if stored == evaluator.setup.baseline:
        return "ok", "the entry is the baseline", 1.0
    grid = evaluator.build(stored)
    if isinstance(grid, Failure):
        return "illegal", "its macro values do not build", None
    if not (decision := decision_for(launch, entry, grid.limits, device)).is_hit:
        return "illegal", decision.reason, None
    return _judge(evaluator, stored, evaluator.setup.baseline)


def _judge_rewrites(evaluator: DeviceEvaluator, entry: Entry) -> tuple[Status, str, float | None]:
    """All must be right. Only the one that runs at the entry's own shape must also beat the size."""
    plain = replace(evaluator.setup.baseline, batch_modifier=entry.batch_modifier)
    configs = [config_of(each, evaluator.setup.grid.global_size) for each in entry.rewrites]
    for config in configs[bool(entry.rewrite) :]:
        if failure := evaluator.check(config):
            return _STATUSES.get(failure.kind, "failed"), failure.reason, None
    return _judge(evaluator, configs[0], plain) if entry.rewrite else ("ok", "", 1.0)


def _judge(evaluator: DeviceEvaluator, stored: Config, rival: Config) -> tuple[Status, str, float | None]:
    result = run(Confirmation(stored, rival, [Check(stored)], _PAIRS, is_precise), evaluator)
    if isinstance(result, Failure):
        return _STATUSES.get(result.kind, "failed"), result.reason, None
    speedup, (low, high) = result.speedup, result.interval
    if high < SLOWER_BELOW:
        return "slower", f"its speed-up is now between {low:.2f} and {high:.2f}", speedup
    return "ok", "", speedup
