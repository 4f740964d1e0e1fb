"""Lists a capture's kernels by their share of the device's time."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tuner.cli.terminal import print_fitted
from tuner.clsource import DriverMacros, read_kernels
from tuner.inputs.capture.folder import CapturedLaunch, read_launches
from tuner.inputs.capture.launches import with_programs
from tuner.model.launch import Unit
from tuner.support.phrases import counted, format_duration, printable


@dataclass(frozen=True)
class KernelProfile:
    kernel: str
    phase: str
    """`steady` or `start-up`."""
    share: float | None
    time_ns: int | None
    """None in a capture that has no times."""
    count: int
    shapes: int
    """Those that were stored."""
    verdict: str


def profile_of(
    folder: Path, driver: DriverMacros | None, most_read: int | None = None
) -> list[KernelProfile]:
    """The steady state first, and the costliest first. Only the first `most_read` get a verdict."""
    groups = defaultdict(list)
    for each in read_launches(folder):
        groups[each.is_start_up, each.launch.kernel, each.launch.program].append(each)
    times_ns = {key: sum(each.time_ns for each in group) for key, group in groups.items()}
    total_ns = sum(times_ns.values())
    return [
        KernelProfile(
            kernel=key[1],
            phase="start-up" if key[0] else "steady",
            share=times_ns[key] / total_ns if total_ns else None,
            time_ns=times_ns[key] if total_ns else None,
            count=sum(each.count for each in groups[key]),
            shapes=len({each.launch.global_size for each in groups[key]}),
            verdict=_verdict(folder, groups[key], driver) if most_read is None or place < most_read else "",
        )
        for place, key in enumerate(sorted(groups, key=lambda key: (key[0], -times_ns[key])))
    ]


def print_profile(kernels: Sequence[KernelProfile], most: int | None = None) -> None:
    shown, rest = kernels[:most], kernels[most:] if most else []
    for phase, heading in (("steady", "kernel"), ("start-up", "only at start-up")):
        rows = [
            (
                printable(each.kernel),
                "-" if each.share is None else f"{each.share:.1%}",
                format_duration(each.time_ns),
                f"{each.count:,}",
                str(each.shapes),
                each.verdict,
            )
            for each in shown
            if each.phase == phase
        ]
        if rows:
            print_fitted((heading, "share", "time", "launches", "shapes", "verdict"), rows)
    if rest:
        print(f"and {counted(len(rest), 'more kernel')}, with {sum(each.share or 0 for each in rest):.1%}")


def _verdict(folder: Path, group: Sequence[CapturedLaunch], driver: DriverMacros | None) -> str:
    stored = with_programs(folder, [each for each in group if each.inputs][:1])
    if not stored:
        return "not captured"
    program, name = stored[0][1], group[0].launch.kernel
    units = program.units or ([Unit(program.code, program.options)] if isinstance(program.code, str) else [])
    kernel = read_kernels(units, driver, name).get(name) if units else None
    return kernel.verdict if kernel else "unknown"
