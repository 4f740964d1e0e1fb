"""Works out what to build for a captured launch: its source where that is whole, else its binary."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from tuner.inputs.capture import records
from tuner.inputs.capture.folder import data_path, read_origin
from tuner.model.launch import Unit
from tuner.model.options import source_hash, without_includes


@dataclass(frozen=True)
class CapturedProgram:
    """The fields of a Launch that describe its program."""

    code: str | bytes
    options: str
    unexpanded: str | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    units: tuple[Unit, ...] = ()
    earlier_hashes: tuple[str, ...] = ()
    only_key: str | None = None
    """Set if a header is in doubt. The source key might then outlive an edit, so only this key counts."""

    @property
    def has_source(self) -> bool:
        return isinstance(self.code, str) or bool(self.units)

    def for_another_device(self) -> "CapturedProgram | None":
        if len(self.units) == 1:
            return replace(self, code=self.units[0].code, options=self.units[0].options, units=())
        return self if isinstance(self.code, str) else None


def read_program(folder: Path, code: records.Code, options: str) -> CapturedProgram:
    data = data_path(folder, code.data).read_bytes()
    if code.kind == "source":
        return CapturedProgram(data.decode(errors="surrogateescape"), options)
    binary = CapturedProgram(data, options)
    if code.origin is None:
        return binary
    origin = read_origin(folder, code.origin)
    parts = [_with_headers_inlined(source) for source in origin.sources]
    whole = [part for part in parts if part]
    if len(whole) < len(parts):
        return replace(binary, only_key=code.key)
    if isinstance(origin, records.LinkedOrigin):
        return replace(binary, units=tuple(Unit(str(part.code), part.options) for part in whole))
    return replace(whole[0], earlier_hashes=(source_hash(data, options),))


def _with_headers_inlined(source: records.SourceOrigin) -> CapturedProgram | None:
    if not source.headers and not source.embedded:
        return CapturedProgram(source.text, source.options)
    # Listing a capture that has no headers needs no compiler front end.
    from tuner.inputs.capture.headers import expand_stored

    expanded = expand_stored(source)
    if expanded is None:
        return None
    # Without -I, no header that has changed since can find its way in.
    return CapturedProgram(expanded.code, without_includes(source.options), source.text, expanded.headers)
