"""Puts a program's stored headers into its source."""

import os
import tempfile
from pathlib import Path

from tuner.clsource import Expanded, expand
from tuner.inputs.capture.records import SourceOrigin
from tuner.model.options import include_folders, without_includes
from tuner.support.errors import TunerError


def expand_stored(source: SourceOrigin) -> Expanded | None:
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


def _expand_under(root: str, source: SourceOrigin, files: dict[str, str]) -> Expanded | None:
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


def _absolute(source: SourceOrigin, path: str) -> str:
    return os.path.normpath(Path("/", source.folder, path))


def _plain(text: str) -> str:
    return text.removeprefix("\ufeff").replace("\r\n", "\n")
