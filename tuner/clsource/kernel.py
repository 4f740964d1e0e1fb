"""What reading tells about a program's kernels."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Literal

from tuner.clsource.parameters import Parameter

Verdict = Literal["independent", "dependent", "unknown"]


@dataclass(frozen=True)
class Kernel:
    name: str
    parameters: tuple[Parameter, ...] | None
    """None if the signature could not be read."""
    verdict: Verdict
    reason: str
    """A clause that names the construct and its place: `it calls barrier at line 7 of tile.h`."""
    line: int | None = None
    """Of that construct, in the file that the reason names, or else in the source itself."""
    reads_global_size: bool = True
    """Padding would change what it sees. True when unknown."""
    needs_whole_groups: bool = False
    """It computes `group_id * local_size + local_id`, which is not the global id in a ragged last group."""
    axes: int = 1
    """One more than the highest axis that it asks about by number."""
    holds_for_any_driver: bool = False
    """It is independent, and stays so whichever macros another driver, or a later one, defines."""
    required_size: tuple[int, ...] | None = None
    depends_on_order: bool = False
    """Through an atomic, its result shows the order in which the work items ran."""

    def as_unknown(self, reason: str) -> "Kernel":
        return replace(
            self,
            verdict="unknown",
            reason=reason,
            line=None,
            reads_global_size=True,
            holds_for_any_driver=False,
        )


@dataclass(frozen=True)
class ProgramKernels(Mapping[str, Kernel]):
    """A program's kernels by name, in the order of the text."""

    kernels: Mapping[str, Kernel]
    error: str | None = None
    """The first error outside any function's body, which may have hidden kernels."""

    def __getitem__(self, name: str) -> Kernel:
        return self.kernels[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.kernels)

    def __len__(self) -> int:
        return len(self.kernels)
