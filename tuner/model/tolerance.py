"""How far floats may differ."""

from dataclasses import dataclass


class Unstated(float):
    """A default, which is not the same as a user's giving that value."""


@dataclass(frozen=True)
class Tolerance:
    """Floats agree if |a - b| <= absolute + relative * |b|, or both are NaN. Two zeros: bit for bit."""

    relative: float = Unstated(1e-5)
    absolute: float = Unstated(0.0)

    @property
    def is_stated(self) -> bool:
        return not (isinstance(self.relative, Unstated) and isinstance(self.absolute, Unstated))

    def without_defaults(self) -> "Tolerance":
        bounds = self.relative, self.absolute
        return Tolerance(*(0.0 if isinstance(bound, Unstated) else bound for bound in bounds))

    @property
    def bounds(self) -> tuple[float, float]:
        """As plain floats, for storing."""
        return float(self.relative), float(self.absolute)

    @property
    def is_exact(self) -> bool:
        return self.relative == self.absolute == 0


EXACT = Tolerance(0, 0)
