"""A table in memory."""

import os
from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from tuner.model.device import DeviceId, describe
from tuner.model.identity import closeness, is_renamed, target_of
from tuner.model.target import Target
from tuner.support.errors import TunerError
from tuner.support.files import read_bytes
from tuner.support.phrases import MAX_ROWS, Listing, counted
from tuner.table import codec
from tuner.table.entry import Entry
from tuner.table.offers import Offer, first_offers, other_offers
from tuner.table.rewrite import Rewrite
from tuner.table.wording import ENTRY_HEADINGS, entry_row

if TYPE_CHECKING:
    import pandas as pd


class Table:
    """Entries by device and `config_id`. A `device` argument is a `DeviceId` or a `pyopencl.Device`."""

    def __init__(self) -> None:
        self._devices: dict[DeviceId, dict[str, Entry]] = {}
        # Boxed, so that a shallow copy, which shares the entries, also sees this replaced.
        self._offers: list[dict[tuple[DeviceId, Target | None], tuple[Offer, ...]]] = [{}]

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Table":
        """Read a table whole, or raise `TunerError` with the reason."""
        table = cls()
        data = read_bytes(Path(path), codec.MAX_FILE_BYTES, "table ")
        try:
            table._devices = codec.decode(data)
        except TunerError as error:
            raise TunerError(f"cannot use table {path}: {error}") from error
        return table

    def to_json(self) -> bytes:
        """The contents of the table's file."""
        return codec.encode(self._devices)

    @property
    def devices(self) -> list[DeviceId]:
        return sorted(self._devices)

    def entries(self, device: Any) -> Mapping[str, Entry]:
        """By `config_id`: those filed under a `DeviceId`, or all that a `pyopencl.Device` can use."""
        if isinstance(device, DeviceId):
            return self._devices.get(device, {})
        present = describe(device)
        offers = self.offers(present.id, present.target)
        if len(offers) == 1:
            return offers[0].entries
        return {config_id: offer.entries[config_id] for config_id, offer in first_offers(offers).items()}

    def usable_on(self, device: Any) -> Mapping[str, Entry]:
        """Its own entries, over any filed under an earlier name or by name alone."""
        return self.offers(_id_of(device), None)[0].entries

    def offers(self, present: DeviceId, target: Target | None) -> tuple[Offer, ...]:
        """The device's own entries, then those that it may fall back on. A new object after a `put`."""
        known = self._offers[0]
        if (offers := known.get((present, target))) is None:
            usable: dict[str, Entry] = {}
            for stored in self._fitting(present):
                entries = self._devices[stored].copy()
                usable |= _from_earlier_name(entries, stored) if is_renamed(stored, present) else entries
            own = Offer("table", present, usable)
            offers = known[present, target] = own, *other_offers(self._devices.copy(), own, target)
        return offers

    def _fitting(self, present: DeviceId) -> list[DeviceId]:
        """The closest comes last."""
        fits = sorted((closeness(stored, present), stored) for stored in list(self._devices))
        return [stored for fit, stored in fits if fit and not target_of(stored)]

    def get(self, device: Any, config_id: str) -> Entry | None:
        return self.entries(device).get(config_id)

    def put(self, device: Any, entry: Entry) -> None:
        """Add or replace an entry, in memory."""
        self._devices.setdefault(_id_of(device), {})[entry.config_id] = entry
        self._offers[0] = {}

    def __len__(self) -> int:
        return sum(map(len, self._devices.values()))

    def __iter__(self) -> Iterator[tuple[DeviceId, Entry]]:
        for device, entries in sorted(self._devices.items()):
            for config_id in sorted(entries):
                yield device, entries[config_id]

    def to_records(self) -> list[dict[str, Any]]:
        """A flat dictionary per entry, as `lwstune show --json` prints them."""
        return [to_record(device, entry) for device, entry in self]

    def to_dataframe(self) -> "pd.DataFrame":
        """A row per entry, with the columns of `to_records`."""
        import pandas as pd

        return pd.DataFrame(self.to_records(), columns=list(to_record(DeviceId(""), Entry("", None))))

    def __repr__(self) -> str:
        return self._listing().as_text()

    def _repr_html_(self) -> str:
        return self._listing().as_html()

    def _listing(self) -> Listing:
        count, devices = len(self), self.devices
        title = f"Table of {counted(count, 'entry')}"
        shown = list(islice(self, MAX_ROWS))
        notes = [f"and {count - MAX_ROWS:,} more; to_dataframe() has them all"] * (count > MAX_ROWS)
        if len(devices) == 1:
            rows = [entry_row(entry) for _, entry in shown]
            return Listing(f"{title} for {devices[0]}", ENTRY_HEADINGS, rows, notes)
        rows = [(str(device), *entry_row(entry)) for device, entry in shown]
        return Listing(
            f"{title} for {counted(len(devices), 'device')}", ("device", *ENTRY_HEADINGS), rows, notes
        )


def remove_entry(table: Table, device: DeviceId, config_id: str) -> None:
    table._devices.get(device, {}).pop(config_id, None)
    table._offers[0] = {}


def to_record(device: DeviceId, entry: Entry) -> dict[str, Any]:
    return {
        "config_id": entry.config_id,
        "device": device.name,
        "lws": entry.lws,
        "speedup": entry.speedup,
        **fields_of(entry),
        "plain_speedup": entry.plain_speedup,
        "vendor": device.vendor,
        "compute_units": device.compute_units,
        "hardware": device.hardware,
    }


def fields_of(entry: Entry) -> dict[str, Any]:
    """All but a rewrite's source, which only the table and its export as source hold."""
    rewrites = {"rewrite": _without_source(entry.rewrite), "guarded": _without_source(entry.guarded)}
    return msgspec.structs.asdict(entry) | rewrites


def _without_source(rewrite: Rewrite | None) -> dict[str, Any] | None:
    if rewrite is None:
        return None
    fields = msgspec.structs.asdict(rewrite) | {"fallback": _without_source(rewrite.fallback)}
    fields["formula"] = rewrite.formula and msgspec.structs.asdict(rewrite.formula)
    del fields["source"]
    return fields


def _from_earlier_name(entries: Mapping[str, Entry], stored: DeviceId) -> dict[str, Entry]:
    """The name held a part of the driver's version, so with it these entries are stale."""
    return {
        config_id: msgspec.structs.replace(
            entry, driver_version=f"{entry.driver_version} on {stored.name}".strip()
        )
        for config_id, entry in entries.items()
    }


def _id_of(device: Any) -> DeviceId:
    return device if isinstance(device, DeviceId) else describe(device).id


TableLike = Table | str | os.PathLike[str] | None


def table_path(source: TableLike) -> Path | None:
    """The file that `source` means: itself, else `LWSTUNE_TABLE`."""
    if isinstance(source, Table):
        return None
    if source and not isinstance(source, str | os.PathLike):
        raise TypeError(f"table takes a path or a tuner.Table, not {type(source).__name__}")
    name = source or os.environ.get("LWSTUNE_TABLE")
    return Path(name).absolute() if name else None


def open_table(source: TableLike) -> Table | None:
    """The table for a `table=` argument, or None if there is none. A file is reread only if it changed."""
    if isinstance(source, Table):
        return source
    path = table_path(source)
    if path is None or not path.exists():
        return None
    status = path.stat()
    return _load_once(path, (status.st_ino, status.st_mtime_ns, status.st_size))


@lru_cache(maxsize=4)
def _load_once(path: Path, _signature: tuple[int, int, int]) -> Table:
    return Table.load(path)
