"""A table in memory."""

import os
from collections.abc import Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from tuner.model.device import DeviceId, describe
from tuner.support.errors import TunerError
from tuner.table import codec
from tuner.table.entry import Entry

if TYPE_CHECKING:
    import pandas as pd


class Table:
    """Entries by device and `config_id`. A `device` argument is a `DeviceId` or a `pyopencl.Device`."""

    def __init__(self) -> None:
        self._devices: dict[DeviceId, dict[str, Entry]] = {}

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Table":
        """Read a table whole, or raise `TunerError` with the reason."""
        table = cls()
        try:
            codec.check_file_size(Path(path).stat().st_size)
            table._devices = codec.decode(Path(path).read_bytes())
        except OSError as error:
            raise TunerError(f"cannot read table {path}: {error.strerror}") from error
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
        """The device's entries by `config_id`."""
        return self._devices.get(_id_of(device), {})

    def get(self, device: Any, config_id: str) -> Entry | None:
        return self.entries(device).get(config_id)

    def put(self, device: Any, entry: Entry) -> None:
        """Add or replace an entry, in memory."""
        self._devices.setdefault(_id_of(device), {})[entry.config_id] = entry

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


def to_record(device: DeviceId, entry: Entry) -> dict[str, Any]:
    return {
        "config_id": entry.config_id,
        "device": device.name,
        "lws": entry.lws,
        "speedup": entry.speedup,
        **msgspec.structs.asdict(entry),
        "vendor": device.vendor,
        "compute_units": device.compute_units,
        "hardware": device.hardware,
    }


def _id_of(device: Any) -> DeviceId:
    return device if isinstance(device, DeviceId) else describe(device).id


TableLike = Table | str | os.PathLike[str] | None


def table_path(source: TableLike) -> Path | None:
    """The file that `source` means: itself, else `LWSTUNE_TABLE`."""
    if isinstance(source, Table):
        return None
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
