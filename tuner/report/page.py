"""Assembles the report's page."""

from base64 import b64encode
from collections.abc import Mapping
from dataclasses import dataclass
from heapq import nlargest
from math import log

from jinja2 import Environment, PackageLoader, StrictUndefined
from rich.console import Console
from rich.progress import track

from tuner.model.device import DeviceId
from tuner.model.sizes import format_size
from tuner.report import searches
from tuner.support.phrases import counted, format_duration, printable
from tuner.table import Entry, Table
from tuner.table.entry import needs_padding
from tuner.table.program_result import ProgramResult, describe_estimate, describe_gain, describe_outputs
from tuner.table.selection import device_labels
from tuner.table.trials import TrialLog, best_of_each
from tuner.table.wording import describe_rewrite

MAX_ROWS = 2000
"""A browser takes seconds to lay out and sort more."""


@dataclass(frozen=True)
class Totals:
    """One device's measured entries, each counted as often as its launch occurs."""

    label: str
    drivers: list[str]
    entries: int
    measured: int
    faster: int
    launches: int
    before_ns: float
    plain_ns: float
    """With the sizes, and no rewrite."""
    after_ns: float


@dataclass(frozen=True)
class Row:
    device: str
    entry: Entry
    log: TrialLog | None
    picture: str | None
    """A data URL."""


def render_report(
    table: Table,
    logs: Mapping[tuple[DeviceId, str], TrialLog],
    title: str,
    most_pictures: int,
    program: ProgramResult | None = None,
) -> str:
    labels = device_labels(table)
    costliest = nlargest(MAX_ROWS, table, key=lambda pair: _total(pair[1], pair[1].baseline_time_ns))
    records = {
        place: record
        for place, (device, entry) in enumerate(costliest)
        if (record := logs.get((device, entry.config_id))) and searches.led_to(record, entry)
    }
    drawn = [(record, costliest[place][1]) for place, record in records.items()][:most_pictures]
    pictures = dict(zip(records, _pictures(drawn), strict=False))
    rows = [
        Row(labels[device], entry, records.get(place), pictures.get(place))
        for place, (device, entry) in enumerate(costliest)
    ]
    gains = [gain for row in rows for gain in (row.entry.speedup, *(row.entry.interval or ())) if gain]
    widest = max([1.25, *gains])
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        counted=counted,
        needs_padding=needs_padding,
        duration=lambda time_ns: format_duration(time_ns).replace("us", "\u00b5s"),
        printable=printable,
        describe_rewrite=describe_rewrite,
        describe_estimate=describe_estimate,
        describe_gain=describe_gain,
        describe_outputs=describe_outputs,
        best_of_each=best_of_each,
        size=format_size,
        bar_percent=lambda gain: round(100 * log(max(gain, 1)) / log(widest), 1),
        marks=searches.marks,
        failure_groups=searches.failure_groups,
        is_mostly_macros=searches.is_mostly_macros,
        macro_effects=searches.macro_effects,
        heat_cells=searches.heat_cells,
    )
    return environment.get_template("report.html.jinja").render(
        title=title,
        program=program,
        totals=[_totals(label, table.entries(device)) for device, label in labels.items()],
        rows=rows,
        entry_count=len(table),
    )


def _total(entry: Entry, time_ns: float | None) -> float:
    return (time_ns or 0) * entry.occurrences


def _totals(label: str, entries: Mapping[str, Entry]) -> Totals:
    measured = [entry for entry in entries.values() if entry.speedup]
    return Totals(
        label=label,
        drivers=sorted({entry.driver_version for entry in measured} - {""}),
        entries=len(entries),
        measured=len(measured),
        faster=sum((entry.speedup or 0) > 1 for entry in measured),
        launches=sum(entry.launches for entry in measured),
        before_ns=sum(_total(entry, entry.baseline_time_ns) for entry in measured),
        plain_ns=sum(_total(entry, entry.plain_time_ns) for entry in measured),
        after_ns=sum(_total(entry, entry.time_ns) for entry in measured),
    )


def _pictures(records: list[tuple[TrialLog, Entry]]) -> list[str]:
    if not records:
        return []
    from tuner.report.picture import draw

    console = Console(stderr=True)
    return [
        f"data:image/svg+xml;base64,{b64encode(draw(*record)).decode()}"
        for record in track(
            records, "Drawing", console=console, transient=True, disable=not console.is_terminal
        )
    ]
