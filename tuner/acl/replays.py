"""Makes a Launch of each launch group, so that layers are tuned apart, and orders them by expected saving."""

from collections import defaultdict, deque
from collections.abc import Container, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from tuner.acl.id_mapping import LaunchGroup, stored_inputs
from tuner.inputs.capture.folder import UNFINISHED, describe_skip
from tuner.inputs.capture.launches import launch_from
from tuner.model.device import DeviceId
from tuner.model.launch import Launch
from tuner.table import Entry
from tuner.tuning.pipeline import Job
from tuner.tuning.run import TuningRun

_PRIOR_SAVING = 0.2
"""Of a launch's time. It counts as one result, so a single tie does not condemn a kernel."""


class NotReplayable(Exception):
    pass


def launches_of(
    acl_id: str, groups: Sequence[LaunchGroup], folder: Path, device: DeviceId, vouched: Container[str]
) -> list[Launch]:
    """The costliest first. Raises `NotReplayable` unless there is one for every group."""
    launches = []
    for number, group in enumerate(groups, 1):
        if group.first.launch.device.id != device:
            raise NotReplayable(f"it runs on {group.first.launch.device.id}, and the tuning on {device}")
        inputs, count = stored_inputs(group), len(group.timings[0])
        time_ns = int(group.timings[0]["duration_ns"].sum())
        uses = {each.contents: (count // len(inputs), time_ns // len(inputs)) for each in inputs}
        own = replace(group.first, inputs=inputs, count=count, time_ns=time_ns, uses=uses)
        if (launch := launch_from(folder, replace(own, varying=frozenset()))) is None:
            reasons = "; ".join(map(describe_skip, group.launches[-1].skip_reasons or [UNFINISHED]))
            raise NotReplayable(f"it was not captured: {reasons}")
        name = acl_id if len(groups) == 1 else f"{acl_id};{number}"
        is_vouched = acl_id in vouched or launch.kernel in vouched
        launches.append(replace(launch, config_id=name, place=acl_id, any_size=is_vouched))
    return sorted(launches, key=lambda launch: -launch.profile.time_ns)


def for_tuning(launch: Launch) -> Launch:
    """With no keys it gets one entry, and no time goes into lending it: a row has room for one size."""
    return replace(launch, program_keys=())


def by_expected_saving(launches: Iterable[Launch], tuned: Iterable[Entry]) -> list[Launch]:
    """Kernels go by name, since ACL builds one source anew for each layer."""
    savings: dict[str, list[float]] = defaultdict(list)
    for entry in tuned:
        savings[entry.kernel].append(1 - 1 / (entry.speedup or 1))

    def saving_ns(launch: Launch) -> float:
        seen = savings[launch.kernel]
        return launch.profile.time_ns * (_PRIOR_SAVING + sum(seen)) / (1 + len(seen))

    return sorted(launches, key=saving_ns, reverse=True)


class RunByExpectedSaving(TuningRun):
    """By cost alone, a network's many matrix products would use a short budget up, even if none gains."""

    def next_job(self, workers: int = 1) -> Job | None:
        self.pending = deque(by_expected_saving(self.pending, self.entries))
        return super().next_job(workers)
