"""The rows of a tuner file, and that file with other values in them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from msgspec.structs import replace

from tuner.acl.hints import Hint, as_hint
from tuner.support.errors import TunerError
from tuner.table import Entry, Table
from tuner.table.formats.acl import looks_like_header, read_acl, write_acl
from tuner.table.formats.cells import LineWarnings
from tuner.table.formats.importing import verbatim_text
from tuner.table.selection import UNKNOWN_DEVICE

TRIAL_MARK = "unfinished_tuning_by_lws-tuner"
"""The id of a further row in a file that we are trying. ACL passes over it, and keeps it when it saves."""


def row_for(acl_id: str, hint: Hint, wbsm: int | None = None) -> Entry:
    return Entry(acl_id, as_hint(hint), origin="imported", wbsm=wbsm)


@dataclass(frozen=True)
class Rows:
    by_id: dict[str, Entry]
    """In the file's order."""
    has_header: bool
    """ACL writes one from 21.02 on, and cannot load one before that."""
    flaws: list[str]
    """What ACL would misread."""

    @classmethod
    def parse(cls, path: Path, data: bytes) -> Self:
        text, warnings = verbatim_text(path, data), LineWarnings()
        try:
            by_id = {entry.config_id: entry for entry in read_acl(text, warnings)}
        except TunerError as error:
            raise TunerError(f"{path}, {error}") from error
        if not by_id:
            raise TunerError(f"{path} lists no id. Run the program once with ACL's quickest tuning (RAPID)")
        # An id may hold the header's letters too.
        rest = re.sub("|".join(map(re.escape, filter(looks_like_header, by_id))), "", text)
        return cls(by_id, looks_like_header(rest.lower()), warnings.messages())

    @property
    def hints(self) -> dict[str, Hint]:
        return {acl_id: row.lws for acl_id, row in self.by_id.items()}

    def expressible(self, entry: Entry) -> Entry:
        """A modifier needs a header."""
        return entry if self.has_header else replace(entry, wbsm=None)

    def with_values(self, changes: Mapping[str, Entry]) -> bytes:
        """The rows keep their order, so that a diff shows only what changed."""
        rows, table = self.by_id | dict(changes), Table()
        for row in rows.values():
            table.put(UNKNOWN_DEVICE, row)
        lines = write_acl(table, lambda _: None).removesuffix("\n").split("\n")
        by_id = {line.partition(";")[0]: line for line in lines if ";" in line}
        header = [line for line in lines if ";" not in line]
        if not header and (self.has_header or looks_like_header(next(iter(rows)))):
            header = ["lws"]
        return "".join(f"{line}\n" for line in [*header, *(by_id[acl_id] for acl_id in rows)]).encode()

    def for_trial(self, changes: Mapping[str, Entry]) -> bytes:
        return self.with_values({**changes, TRIAL_MARK: row_for(TRIAL_MARK, None)})
