"""Runs the program with our values in its file, as it will ship. The library only watches."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from tuner.acl.hints import size_used
from tuner.acl.lent_file import TunerFile
from tuner.acl.rows import Rows, row_for
from tuner.layer.table_file import id_in_profiles
from tuner.model.arguments import ScalarArg
from tuner.model.device import DeviceId
from tuner.model.launch import Launch
from tuner.optimizing.runs import ProgramRun, UserProgram
from tuner.table import Entry, Table
from tuner.table.entry import changes_launch


def changed_rows(entries: Iterable[Entry], rows: Rows) -> dict[str, Entry]:
    changed = {}
    for entry in filter(changes_launch, entries):
        old = rows.by_id[entry.config_id]
        # The size was timed with the entry's modifier, so the row's own must not stay beside it.
        wbsm = entry.batch_modifier or (None if old.wbsm is None else 0)
        if (row := row_for(entry.config_id, entry.lws, wbsm)) != old:
            changed[entry.config_id] = row
    return changed


class FileTrials:
    """For a `ProgramComparison`: its entries, which have ACL's ids, reach the program through the file."""

    def __init__(
        self,
        program: UserProgram,
        file: TunerFile,
        rows: Rows,
        device: DeviceId,
        launches: Mapping[str, Sequence[Launch]],
    ) -> None:
        self.wall_s = program.wall_s
        self._program, self._file, self._rows, self._device = program, file, rows, device
        self._launches = launches
        self._kinds = Counter(_kind(launch) for own in launches.values() for launch in own)

    def run(self, table: Table, *, is_dry: bool, digests: bool) -> ProgramRun:
        changed = {} if is_dry else changed_rows((entry for _, entry in table), self._rows)
        self._file.replace(self._rows.for_trial(changed))
        labels, owners = Table(), {}
        for acl_id, label in self._labels(changed):
            labels.put(self._device, label)
            owners[id_in_profiles(label)] = acl_id
        run = self._program.run(labels, is_dry=True, digests=digests)
        self.wall_s = run.wall_s
        # Layers that are alike in all but their data share a label, so one may get no time of its own.
        device_ns = Counter({id_in_profiles(self._rows.by_id[acl_id]): 0 for acl_id in self._launches})
        for key, time_ns in run.device_ns.items():
            device_ns[id_in_profiles(self._rows.by_id[owners[key]]) if key in owners else 0] += time_ns
        keys = np.array([key for key, acl_id in owners.items() if acl_id in changed], np.uint64)
        ending = replace(run.ending, changed=int(np.isin(run.ending.timings["id"], keys).sum()))
        return replace(run, device_ns=dict(device_ns), ending=ending)

    def _labels(self, changed: Mapping[str, Entry]) -> Iterator[tuple[str, Entry]]:
        """Entries that change nothing, by which the library names the time of each id's launches."""
        for acl_id, launches in self._launches.items():
            for launch in launches:
                lws = launch.baseline
                if acl_id in changed:
                    lws = size_used(changed[acl_id].lws, launch.global_size)
                scalars = {
                    place: arg.data.hex()
                    for place, arg in enumerate(launch.inputs.args)
                    if self._kinds[_kind(launch)] > 1
                    and isinstance(arg, ScalarArg)
                    and launch.is_constant(place)
                }
                label = Entry(
                    launch.config_id,
                    lws,
                    launch.kernel,
                    launch.global_size,
                    baseline_lws=lws,
                    local_bytes=launch.local_bytes_for(lws),
                    program_keys=launch.program_keys,
                    scalars=scalars,
                )
                yield acl_id, label


def _kind(launch: Launch) -> tuple[object, ...]:
    """Launches of one kind differ only in their scalars and data."""
    return launch.program_keys, launch.kernel, launch.global_size
