"""Commands that read and write tables. None of them needs an OpenCL device."""

import sys
from collections import Counter
from contextlib import suppress
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import msgspec
import typer

from tuner.cli.options import JsonFlag, OnlyOption
from tuner.cli.terminal import print_json, print_rows, say, warn
from tuner.model.device import DeviceId
from tuner.support.errors import TunerError
from tuner.support.files import write_atomically
from tuner.support.phrases import counted, first_few, printable
from tuner.table import Entry, Table, codec
from tuner.table.actions import is_outdated, why_unchecked
from tuner.table.diff import Difference, device_pairs, diff
from tuner.table.selection import UNKNOWN_DEVICE, device_labels, is_selected, narrowed
from tuner.table.table import fields_of, remove_entry
from tuner.table.wording import ENTRY_HEADINGS, describe_choice, describe_speedup, entry_row

app = typer.Typer()


class Format(StrEnum):
    ACL = "acl"
    CSV = "csv"
    JSON = "json"
    C_HEADER = "c-header"
    SOURCE = "source"


TableArgument = Annotated[Path, typer.Argument(metavar="TABLE", help="A tuning table.")]
# Unlike the --device that picks hardware, this one ignores LWSTUNE_DEVICE: a table may be from elsewhere.
TableDeviceOption = Annotated[
    str | None,
    typer.Option(
        "--device", help="Only this device of the table: an index, or part of its name or its platform's."
    ),
]


@app.command()
def show(
    path: TableArgument, device: TableDeviceOption = None, only: OnlyOption = None, as_json: JsonFlag = False
) -> None:
    """List a table's entries, or a capture's kernels by their share of the device's time."""
    if path.is_dir():
        _show_capture(path, device, only, as_json)
        return
    whole = Table.load(path)
    table = narrowed(whole, device, only, _present_device)
    if as_json:
        print_json(table.to_records())
        return
    if not len(table):
        say(f"{path} has no entries")
    for index, (owner, label) in enumerate(device_labels(whole).items()):
        if entries := table.entries(owner):
            print(f"Device {index}: {label}, {counted(len(entries), 'entry')}\n")
            print_rows(ENTRY_HEADINGS, (entry_row(entries[config_id]) for config_id in sorted(entries)))
            if stale := list(filter(is_outdated, entries.values())):
                print(f"\nNot applied: {_describe_stale(stale)}")
            print()


def _present_device(wanted: str) -> DeviceId | None:
    from tuner.measure.worker import Worker

    with suppress(TunerError), Worker(wanted) as worker:
        return worker.device.id
    return None


def _describe_stale(entries: list[Entry]) -> str:
    ids = first_few([entry.config_id for entry in entries], 3)
    return f"{counted(len(entries), 'stale entry')} ({ids}): {why_unchecked(entries[0])}"


def _show_capture(folder: Path, device: str | None, only: list[str] | None, as_json: bool) -> None:
    from tuner.cli.kernels import driver_if_any
    from tuner.cli.profile import print_profile, profile_of
    from tuner.inputs.capture import captured_devices
    from tuner.inputs.capture.folder import is_being_written

    is_open = is_being_written(folder)
    with driver_if_any(device, captured_devices(folder)) as driver:
        kernels = [each for each in profile_of(folder, driver) if is_selected(each.kernel, only)]
    (print_json if as_json else print_profile)(kernels)
    if is_open:
        say("This capture is still open. The times of its run are added when the program ends.")
    elif kernels and kernels[0].share is None:
        say("This capture has no times. Capture again to measure them inside the program.")


@app.command("import")
def import_(
    source: Annotated[Path, typer.Argument(metavar="FILE", help="An ACL or Arm NN tuner file, or our CSV.")],
    path: Annotated[Path, typer.Option("--table", help="The table to add to. It is made if missing.")],
    device: Annotated[
        str | None, typer.Option("--device", help="File the entries under the device with this full name.")
    ] = None,
    replace: Annotated[bool, typer.Option("--replace", help="Replace measured entries too.")] = False,
) -> None:
    """Add an ACL tuner file or a CSV to a table, as unmeasured."""
    from tuner.table.formats.importing import import_file

    done = import_file(source, path, warn, device=device, replace=replace)
    owners = ", ".join(printable(str(owner)) for owner in done.devices)
    counts = f"{done.added:,} added, {done.replaced:,} replaced, {done.unchanged:,} unchanged"
    print(f"{path}: {counts}, for {owners}")
    if device is None and UNKNOWN_DEVICE in done.devices:
        say(f"The file names no device, so it is filed under '{UNKNOWN_DEVICE}'; --device names one.")


@app.command()
def export(
    path: TableArgument,
    file_format: Annotated[Format, typer.Option("--format", case_sensitive=False, help="What to write.")],
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Default: standard output.")] = None,
    device: TableDeviceOption = None,
    only: OnlyOption = None,
) -> None:
    """Write a table as an ACL tuner file, CSV, JSON, a C header, or its rewritten kernels' source."""
    table = narrowed(Table.load(path), device, only, _present_device)
    _protect_tables(output, path)
    if file_format == Format.SOURCE:
        _protect_own_source(output)
    if not len(table) and file_format != Format.ACL:
        warn(f"{path} has no entries")
    _write_output(_exported(table, file_format), output)


def _exported(table: Table, file_format: Format) -> str:
    from tuner.table.formats.acl import write_acl
    from tuner.table.formats.c_header import write_c_header
    from tuner.table.formats.source import write_source
    from tuner.table.formats.spreadsheet import write_csv

    if file_format in (Format.ACL, Format.C_HEADER, Format.SOURCE):
        # Whatever reads these uses a size without asking how it was checked.
        if stale := [(device, entry) for device, entry in table if is_outdated(entry)]:
            warn(f"left out {_describe_stale([entry for _, entry in stale])}")
        for device, entry in stale:
            remove_entry(table, device, entry.config_id)
    rewritten = sum(entry.rewrite is not None for _, entry in table)
    if rewritten and file_format in (Format.ACL, Format.CSV, Format.C_HEADER):
        warn(f"this format has only the plain size of {counted(rewritten, 'rewritten kernel')}")
    match file_format:
        case Format.ACL:
            return write_acl(table, warn)
        case Format.CSV:
            return write_csv(table)
        case Format.C_HEADER:
            return write_c_header(table)
        case Format.SOURCE:
            return write_source(table)
        case Format.JSON:
            return msgspec.json.format(msgspec.json.encode(table.to_records())).decode() + "\n"


@app.command("merge")
def merge_(
    sources: Annotated[list[Path], typer.Argument(metavar="TABLE", help="The tables, oldest first.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The table to write; it may be an input.")],
) -> None:
    """Join tables and their trials, and list the conflicts.

    In a conflict a measured entry beats an imported one, and one that found other sizes wrong beats one
    that did not. Of two with the same source, driver and baseline, the greater speed-up wins. Otherwise the
    table named later wins.
    """
    from tuner.table.merge import SourcedEntry, merge

    def cell(sourced: SourcedEntry) -> str:
        return f"{describe_choice(sourced.entry)} ({describe_speedup(sourced.entry)}) from {sourced.source}"

    merged = merge(sources, output)
    labels = device_labels(merged.table)
    if merged.conflicts:
        print_rows(
            ("config_id", "device", "kept", "dropped", "why"),
            (
                (printable(c.kept.entry.config_id), labels[c.device], cell(c.kept), cell(c.dropped), c.reason)
                for c in merged.conflicts
            ),
        )
    print(
        f"{output}: {counted(len(merged.table), 'entry')} for {counted(len(labels), 'device')}, "
        f"{counted(len(merged.conflicts), 'conflict')}"
    )
    if merged.untouched:
        say(f"Kept {counted(merged.untouched, 'entry')} that only {output} held.")


@app.command("diff")
def diff_(
    old_path: Annotated[Path, typer.Argument(metavar="OLD", help="A tuning table.")],
    new_path: Annotated[Path, typer.Argument(metavar="NEW", help="The table to compare with it.")],
    as_json: JsonFlag = False,
    exit_code: Annotated[
        bool, typer.Option("--exit-code", help="Exit with 1 if an entry was added, removed or changed.")
    ] = False,
) -> None:
    """List the entries that differ between two tables."""
    old, new = Table.load(old_path), Table.load(new_path)
    labels = device_labels(old, new)
    for one, other in device_pairs(old, new):
        if one != other:
            say(f"Comparing different devices: {labels[one]} with {labels[other]}.")
    differences = diff(old, new)
    counts = Counter(difference.change for difference in differences)
    if as_json:
        print_json([_diff_record(difference) for difference in differences])
    elif differences:
        print_rows(
            ("change", "config_id", "device", "old", "new", "fields"),
            (
                (d.change, printable(d.config_id), labels[d.device], *_diff_cells(d), ", ".join(d.fields))
                for d in differences
            ),
        )
        print(", ".join(f"{count:,} {change}" for change, count in sorted(counts.items())))
    else:
        print("No differences.")
    if exit_code and counts.keys() - {"retimed"}:
        raise typer.Exit(1)


def _diff_cells(difference: Difference) -> list[str]:
    entries = (difference.before, difference.after)
    return [f"{describe_choice(entry)} ({describe_speedup(entry)})" if entry else "-" for entry in entries]


def _diff_record(difference: Difference) -> dict[str, object]:
    device, before, after = difference.device, difference.before, difference.after
    return {
        "config_id": difference.config_id,
        "device": device.name,
        "change": difference.change,
        "fields": difference.fields,
        "old": before and fields_of(before),
        "new": after and fields_of(after),
    }


@app.command()
def report(
    path: TableArgument,
    output: Annotated[Path, typer.Option("--output", "-o", help="The page to write.")] = Path("report.html"),
    device: TableDeviceOption = None,
    only: OnlyOption = None,
    pictures: Annotated[
        int, typer.Option("--pictures", min=0, help="Draw at most so many configurations, costliest first.")
    ] = 150,
) -> None:
    """Write an offline page with the gains and each search."""
    from tuner.report.page import render_report
    from tuner.table.program_result import read_program_result
    from tuner.table.trials import read_trials

    table = narrowed(Table.load(path), device, only, _present_device)
    _protect_tables(output, path)
    _write_output(
        render_report(table, read_trials(path), path.name, pictures, read_program_result(path)), output
    )


def _protect_tables(output: Path | None, source: Path) -> None:
    """A slip after -o must not cost a table or its trials."""
    from tuner.table.trials import TRIALS_SUFFIX

    if output is None or not output.is_file():
        return
    with output.open("rb") as file:
        is_table = f'"{codec.FORMAT}"'.encode() in file.read(100)
    if is_table or output.samefile(source) or output.resolve().name.endswith(TRIALS_SUFFIX):
        raise TunerError(f"{output} holds a tuning table or its trials; give -o another name")


def _protect_own_source(output: Path | None) -> None:
    """The export holds only the rewritten kernels, so it cannot take the place of their file."""
    from tuner.table.formats.source import is_exported_source

    if output and output.is_file() and (content := output.read_bytes()) and not is_exported_source(content):
        raise TunerError(f"{output} exists and is not an earlier export; give -o another name")


def _write_output(text: str, output: Path | None) -> None:
    if output is None or output == Path("-"):
        # As bytes, so that neither the locale nor the platform's line ends change the file.
        sys.stdout.buffer.write(text.encode())
        sys.stdout.buffer.flush()
    else:
        write_atomically(output, text.encode())
        say(f"Wrote {output}")
