"""What the caller of `wrap` asked for."""

from dataclasses import dataclass

from tuner.model.tolerance import Tolerance


@dataclass(frozen=True)
class Policy:
    tune: bool
    borrow: bool
    pad: bool
    any_size: bool
    tolerance: Tolerance
    rewrite: bool | None = None
