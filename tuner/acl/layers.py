"""Makes a Launch of each launch group, so that layers are tuned apart even where the library sees one."""

from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from tuner.acl.id_mapping import LaunchGroup
from tuner.inputs.capture.folder import UNFINISHED, CapturedLaunch, describe_skip, read_launches
from tuner.inputs.capture.launches import launch_from
from tuner.inputs.capture.records import InputsRecord
from tuner.model.device import DeviceId
from tuner.model.launch import Launch
from tuner.optimizing.paused_run import Occurrences


class Layers:
    """The launches of the placed ids. They are the `LaunchParts` of the profile in `folder`."""

    def __init__(
        self,
        placed: Mapping[str, Sequence[LaunchGroup]],
        folder: Path,
        device: DeviceId,
        vouched: Container[str],
    ) -> None:
        self.by_id: dict[str, list[Launch]] = {}
        """The costliest first."""
        self.reasons: dict[str, str] = {}
        """Why the other ids cannot be tuned."""
        self.stored: dict[str, Launch] = {}
        """By `config_id`, those that had to be captured with their data."""
        self._groups: dict[str, LaunchGroup] = {}
        for acl_id, groups in placed.items():
            if reason := _why_untunable(groups, device):
                self.reasons[acl_id] = reason
                continue
            launches = []
            for number, group in enumerate(groups, 1):
                # The program itself gives the arguments, so those of a like layer will do until then.
                inputs = _own_inputs(group, group.first) or group.first.inputs[:1]
                launch = _launch_of(group, group.first, inputs, folder)
                name = acl_id if len(groups) == 1 else f"{acl_id};{number}"
                is_vouched = acl_id in vouched or launch.kernel in vouched
                launches.append(replace(launch, config_id=name, place=acl_id, any_size=is_vouched))
                self._groups[name] = group
            self.by_id[acl_id] = sorted(launches, key=lambda launch: -launch.profile.time_ns)

    @property
    def launches(self) -> list[Launch]:
        return [for_tuning(launch) for own in self.by_id.values() for launch in own]

    @property
    def occurrences(self) -> Occurrences:
        return {
            name: group.occurrences for name, group in self._groups.items() if group.occurrences is not None
        }

    def load(self, capture: Path) -> Iterator[Launch]:
        by_name = {each.name: each for each in read_launches(capture)}
        for launch in self.launches:
            group = self._groups[launch.config_id]
            if (captured := by_name.get(group.first.name)) and (inputs := _own_inputs(group, captured)):
                own = _launch_of(group, captured, inputs, capture)
                if own.running_id is None:
                    self.stored[launch.config_id] = replace(
                        launch,
                        inputs=own.inputs,
                        more_inputs=own.more_inputs,
                        profile=own.profile,
                        running_id=None,
                    )
                    yield self.stored[launch.config_id]


def for_tuning(launch: Launch) -> Launch:
    """With no keys it gets one entry, and no time goes into lending it: a row has room for one size."""
    return replace(launch, program_keys=())


def _why_untunable(groups: Sequence[LaunchGroup], device: DeviceId) -> str | None:
    if all(group.is_one_item for group in groups):
        return "a single work item leaves nothing to choose"
    for captured in (group.first for group in groups):
        if captured.launch.device.id != device:
            return f"it runs on {captured.launch.device.id}, and the tuning on {device}"
        if not captured.inputs:
            reasons = "; ".join(map(describe_skip, captured.skip_reasons or [UNFINISHED]))
            return f"it was not captured: {reasons}"
    return None


def _own_inputs(group: LaunchGroup, captured: CapturedLaunch) -> list[InputsRecord]:
    hashes = (f"{each:016x}" for each in np.unique(group.timings["scalars"]).tolist())
    return [captured.by_scalars[each] for each in hashes if each in captured.by_scalars]


def _launch_of(
    group: LaunchGroup, captured: CapturedLaunch, inputs: list[InputsRecord], folder: Path
) -> Launch:
    count, time_ns = len(group.timings), int(group.timings["duration_ns"].sum())
    uses = {each.contents: (count // len(inputs), time_ns // len(inputs)) for each in inputs}
    own = replace(captured, inputs=inputs, count=count, time_ns=time_ns, uses=uses, varying=frozenset())
    launch = launch_from(folder, own)
    assert launch
    return launch
