"""Makes a Launch of each strand, so that layers which differ only in scalars are tuned apart."""

from collections.abc import Container, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from tuner.acl.strands import Strand
from tuner.inputs.capture.folder import UNFINISHED, describe_skip
from tuner.inputs.capture.launches import launch_from
from tuner.inputs.capture.records import InputsRecord
from tuner.model.device import DeviceId
from tuner.model.launch import Launch


class NotReplayable(Exception):
    pass


def stored_inputs(strand: Strand) -> list[InputsRecord]:
    """From the earliest run that has any."""
    for captured, timings in zip(strand.launches, strand.timings, strict=True):
        hashes = (f"{each:016x}" for each in np.unique(timings["scalars"]).tolist())
        if stored := [captured.by_scalars[each] for each in hashes if each in captured.by_scalars]:
            return stored
    return []


def launches_of(
    acl_id: str, strands: Sequence[Strand], folder: Path, device: DeviceId, vouched: Container[str]
) -> list[Launch]:
    """The costliest first. Raises `NotReplayable` unless there is one for every strand."""
    launches = []
    for number, strand in enumerate(strands, 1):
        if strand.first.launch.device.id != device:
            raise NotReplayable(f"it runs on {strand.first.launch.device.id}, and the tuning on {device}")
        inputs, count = stored_inputs(strand), len(strand.timings[0])
        time_ns = int(strand.timings[0]["duration_ns"].sum())
        uses = {each.contents: (count // len(inputs), time_ns // len(inputs)) for each in inputs}
        own = replace(
            strand.first, inputs=inputs, count=count, time_ns=time_ns, uses=uses, is_version_1=False
        )
        if (launch := launch_from(folder, replace(own, varying=frozenset()))) is None:
            reasons = "; ".join(map(describe_skip, strand.launches[-1].skip_reasons or [UNFINISHED]))
            raise NotReplayable(f"it was not captured: {reasons}")
        name = acl_id if len(strands) == 1 else f"{acl_id};{number}"
        is_vouched = acl_id in vouched or launch.kernel in vouched
        launches.append(replace(launch, config_id=name, place=acl_id, any_size=is_vouched))
    return sorted(launches, key=lambda launch: -launch.occasions.time_ns)


def for_tuning(launch: Launch) -> Launch:
    """With no keys it gets one entry, and no time goes into lending it: a row has room for one size."""
    return replace(launch, program_keys=())
