"""How far floats may differ."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tolerance:
    """Floats agree if |a - b| <= absolute + relative * |b|, or both are NaN. Two zeros: bit for bit."""

    relative: float = 1e-5
    absolute: float = 0.0

    @property
    def is_exact(self) -> bool:
        return self.relative == self.absolute == 0
