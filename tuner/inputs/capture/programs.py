"""Works out what to build for a captured launch: its source with the stored headers, else its binary."""

import os
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from tuner.inputs.capture import records
from tuner.inputs.capture.folder import data_path, read_origin
from tuner.model.launch import Unit
from tuner.model.options import include_folders, without_includes
from tuner.support.errors import TunerError

if TYPE_CHECKING:
    from tuner.clsource import Expanded


@dataclass(frozen=True)
class CapturedProgram:
    """The fields of a Launch that describe its program."""

    code: str | bytes
    options: str
    unexpanded: str | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    units: tuple[Unit, ...] = ()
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
    origin = read_origin(folder, code.origin) if code.origin else None
    return program_from(code, options, data_path(folder, code.data).read_bytes(), origin)


def program_from(
    code: records.Code, options: str, data: bytes, origin: records.Origin | None
) -> CapturedProgram:
    if code.kind == "source":
        return CapturedProgram(data.decode(errors="surrogateescape"), options)
    binary = CapturedProgram(data, options)
    if origin is None:
        return binary
    parts = [_with_headers_inlined(source) for source in origin.sources]
    whole = [part for part in parts if part]
    if len(whole) < len(parts):
        return replace(binary, only_key=code.key)
    if isinstance(origin, records.LinkedOrigin):
        return replace(binary, units=tuple(Unit(str(part.code), part.options) for part in whole))
    return whole[0]


def _with_headers_inlined(source: records.SourceOrigin) -> CapturedProgram | None:
    if not source.headers and not source.embedded:
        return CapturedProgram(source.text, source.options)
    expanded = _expand_stored(source)
    if expanded is None:
        return None
    # Without -I, no header that has changed since can find its way in.
    return CapturedProgram(expanded.code, without_includes(source.options), source.text, expanded.headers)


def _expand_stored(source: records.SourceOrigin) -> "Expanded | None":
    """None unless it is certain which file each `#include` meant."""
    files: dict[str, str] = {}
    for header in source.headers:
        for path in header.paths:
            if files.setdefault(_absolute(source, path), _plain(header.text)) != _plain(header.text):
                return None
    # The files are laid out as they were, under a new root, so that each is found from the same places.
    try:
        with tempfile.TemporaryDirectory(prefix="lwstune-headers-") as scratch:
            return _expand_under(str(Path(scratch).resolve()), source, files)
    except (OSError, ValueError, TunerError):
        return None


def _expand_under(root: str, source: records.SourceOrigin, files: dict[str, str]) -> "Expanded | None":
    # Listing a capture that has no headers needs no compiler front end.
    from tuner.clsource import Expanded, expand

    here, *given = (Path(root + _absolute(source, name)) for name in [".", *include_folders(source.options)])
    for folder in (here, *given):
        folder.mkdir(parents=True, exist_ok=True)
    for path, text in files.items():
        Path(root + path).parent.mkdir(parents=True, exist_ok=True)
        Path(root + path).write_text(text, "utf-8", "surrogateescape")
    by_name = files | {name: _plain(header.text) for header in source.embedded for name in header.paths}

    def expand_with(*folders: Path) -> Expanded:
        found = expand(_plain(source.text), without_includes(source.options), folders, in_memory=by_name)
        headers = {name.removeprefix(root): value for name, value in found.headers.items()}
        return Expanded(found.code.replace(root, ""), headers)

    expanded = expand_with(*given, here)
    # Drivers differ in whether the working folder comes before those of -I.
    has_namesakes = len({Path(path).name for path in files}) < len(files)
    if has_namesakes and set(expand_with(here, *given).headers.values()) != set(expanded.headers.values()):
        return None
    return expanded


def _absolute(source: records.SourceOrigin, path: str) -> str:
    return os.path.normpath(Path("/", source.folder, path))


def _plain(text: str) -> str:
    return text.removeprefix("\ufeff").replace("\r\n", "\n")
