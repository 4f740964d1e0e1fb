"""Holds the reader against a driver and against clang's IR, on other people's kernels.

    python -m benchmarks.reader_corpus MANIFEST [--device D] [--clang clang] [--results results]

The manifest has a JSON object on each line: `suite`, `file`, `options`, and `kernel` (null for all).
Paths count from the manifest's folder. What the compilers say is kept in `compiled/` there.
"""

import argparse
import contextlib
import statistics
import time
from collections import Counter, defaultdict
from pathlib import Path

import msgspec

from benchmarks.reader_witnesses import Witnesses
from benchmarks.results import save_result
from tuner.clsource import DriverMacros, expand, read_kernels, read_source
from tuner.clsource.directives import lex
from tuner.clsource.program import read_program
from tuner.devices.local import select_device
from tuner.measure.worker import Worker
from tuner.model.launch import Unit
from tuner.model.options import without_includes


class Row(msgspec.Struct):
    suite: str
    file: str
    options: str
    kernel: str | None = None


def _units(file: str, options: str) -> list[Unit]:
    return [
        Unit(expand(read_source(Path(file)), options, [Path(file).parent]).code, without_includes(options))
    ]


def _cold_seconds(file: str, options: str, macros: DriverMacros, kernel: str) -> float:
    """From the file to one kernel's verdict, with nothing remembered but the driver's answers.

    The work of the reader's process is done in this one, where its CPU time can be read.
    """
    lex.cache_clear()
    start = time.process_time()
    units = _units(file, options)
    lex.cache_clear()
    read_program(units, macros.look_up, kernel)
    return time.process_time() - start


def measure(rows: list[Row], witnesses: Witnesses, macros: DriverMacros) -> dict[str, object]:
    wanted: dict[tuple[str, str, str], set[str | None]] = defaultdict(set)
    for row in rows:
        wanted[row.suite, row.file, row.options].add(row.kernel)
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    seconds: dict[str, list[float]] = defaultdict(list)
    distinct = set()
    for (suite, file, options), names in wanted.items():
        signatures = witnesses.signatures(file, options)
        if signatures is None:
            counts[suite]["programs_that_do_not_build"] += 1
            continue
        kernels = read_kernels(_units(file, options), macros)
        count = counts[suite]
        count["programs"] += 1
        count["invented"] += len(kernels.keys() - signatures.keys())
        for name in (name for name in signatures if names & {name, None}):
            distinct.add((file, name))
            seconds[suite].append(_cold_seconds(file, options, macros, name))
            kernel = kernels.get(name)
            tags = ["kernels", kernel.verdict if kernel else "unknown"]
            agrees = kernel is not None and signatures[name].matches(kernel.parameters)
            tags.append("signatures_agree" if agrees else "signatures_differ")
            if kernel and kernel.verdict == "independent":
                tags.append(witnesses.second_opinion(file, options, kernel))
                tags += ["hold_for_any_driver"] * kernel.holds_for_any_driver
            count.update(tags)
            if {"unknown", "signatures_differ", "contradicted_by_ir", "no_ir"} & set(tags):
                print(file, name, *tags[1:], kernel.reason if kernel else "not found", sep=" | ", flush=True)
    counts["all"] = sum(counts.values(), Counter(distinct_kernels=len(distinct)))
    seconds["all"] = [each for suite in seconds.values() for each in suite]
    return {
        suite: {
            **dict(sorted(count.items())),
            "median_cpu_ms": round(1e3 * statistics.median(seconds[suite])),
        }
        for suite, count in counts.items()
        if seconds[suite]
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("manifest", type=Path)
    parser.add_argument("--device")
    parser.add_argument("--clang", default="clang")
    parser.add_argument("--results", type=Path)
    arguments = parser.parse_args()
    rows = msgspec.json.Decoder(Row).decode_lines(arguments.manifest.read_bytes())
    found = select_device(arguments.device)
    with Worker(str(found.index)) as worker, contextlib.chdir(arguments.manifest.parent):
        witnesses = Witnesses(found, arguments.clang, Path("compiled"))
        figures = measure(rows, witnesses, DriverMacros(found.device, worker.query))
    print(msgspec.json.format(msgspec.json.encode(figures)).decode())
    if arguments.results:
        save_result(arguments.results, "reader", found.device, figures)


if __name__ == "__main__":
    main()
