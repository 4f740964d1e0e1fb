"""The table that `optimize` tunes into. Nothing applies it: an entry moves to the user's once confirmed."""

import fcntl
import os
import shutil
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from tuner.model.device import DeviceId
from tuner.optimizing.runs import opened_folder
from tuner.support.errors import TunerError
from tuner.table import Entry, Table
from tuner.table.store import editing, load_for_writing
from tuner.table.table import remove_entry
from tuner.table.trials import move_trials, read_trials
from tuner.tuning.run import overlaid


@dataclass(frozen=True)
class PendingTable:
    path: Path
    table: Path
    """The user's."""

    def held(self, device: DeviceId) -> dict[str, Entry]:
        """What applies today."""
        return dict(load_for_writing(self.table).usable_on(device))

    def proposed(self, device: DeviceId, up_to_date: Iterable[Entry]) -> dict[str, Entry]:
        """What would apply if those were confirmed. Others may be left from a run with a tolerance."""
        return overlaid(self.held(device), {entry.config_id: entry for entry in up_to_date})

    def confirm(self, device: DeviceId, entries: Sequence[Entry]) -> None:
        """The user's table is written first, so that an interruption loses nothing."""
        with editing(self.path) as pending:
            waiting = pending.usable_on(device)
            moved = {entry.config_id: entry for entry in entries if waiting.get(entry.config_id) == entry}
            self._publish(device, moved)
            self._forget(pending, device, moved)

    def reject(self, device: DeviceId, baseline: Entry, withheld: Entry | None) -> None:
        """The baseline takes an entry's place in the user's table. One that may yet pass stays pending."""
        with editing(self.path) as pending:
            with editing(self.table) as table:
                table.put(device, baseline)
            if withheld:
                pending.put(device, withheld)
            else:
                self._forget(pending, device, [baseline.config_id])

    def _publish(self, device: DeviceId, entries: Mapping[str, Entry]) -> None:
        with editing(self.table) as table:
            held = table.usable_on(device)
            for outdated in held.keys() - overlaid(held, entries).keys():
                remove_entry(table, device, outdated)
            for entry in entries.values():
                table.put(device, entry)

    def _forget(self, pending: Table, device: DeviceId, ids: Collection[str]) -> None:
        move_trials(self.path, self.table, {(device, config_id) for config_id in ids})
        for config_id in ids:
            remove_entry(pending, device, config_id)


@contextmanager
def pending_beside(table: Path) -> Iterator[PendingTable]:
    """In a private folder, one for each user of a shared table. It stays only while something is pending."""
    real = table.resolve()
    folder = real.with_name(f".{real.name}.pending-{os.geteuid()}")
    path = folder / "table.json"
    with ExitStack() as stack:
        try:
            handle = _join(folder, stack)
            with suppress(FileExistsError):
                path.touch(0o600, exist_ok=False)
            if not path.stat().st_size:
                path.write_bytes(Table().to_json())
        except OSError as error:
            raise TunerError(f"cannot write {folder}: {error.strerror}") from error
        try:
            yield PendingTable(path, table)
        finally:
            with suppress(OSError, TunerError):
                fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if not len(Table.load(path)) and not read_trials(path):
                    shutil.rmtree(folder)


def _join(folder: Path, stack: ExitStack) -> int:
    """Runs that use the folder share a lock. The last may remove it while we wait for that."""
    while True:
        folder.mkdir(0o700, exist_ok=True)
        with suppress(FileNotFoundError):
            handle = stack.enter_context(opened_folder(folder))
            if os.fstat(handle).st_uid != os.geteuid() and os.fstat(handle).st_mode & 0o077:
                raise TunerError(f"{folder} belongs to another user; remove it")
            fcntl.flock(handle, fcntl.LOCK_SH)
            if os.path.samestat(os.fstat(handle), folder.stat()):
                return handle
