"""What a search has found out beside a trial's value. It reaches the sampler as a user attribute."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from tuner.model.trial import Candidate, FailureKind

FINDINGS = "lws_findings"
"""The attribute's name."""


@dataclass(frozen=True)
class Findings:
    """Optuna never changes a finished trial, so news of one is carried by a later one."""

    noise: float | None = None
    """The relative spread of one sample."""
    corrected: Mapping[Candidate, float] = field(default_factory=dict)
    """Values that replace those of earlier trials, after drift or further samples."""
    failed: Mapping[Candidate, FailureKind] = field(default_factory=dict)
    ruled_out_variant: int | None = None
    whole_groups_only: bool = False
    """Sizes that do not divide the global size are ruled out."""

    def to_json(self) -> dict[str, Any]:
        """Only what is news, since Optuna copies and stores all of it."""
        if self == NO_NEWS:
            return {}
        fields = vars(self) | {"corrected": _rows(self.corrected), "failed": _rows(self.failed)}
        return {
            name: value for name, value in fields.items() if value not in (None, []) and value is not False
        }

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Self:
        mappings: dict[str, Any] = {name: _mapping(fields.get(name, [])) for name in ("corrected", "failed")}
        return cls(**{**fields, **mappings})


NO_NEWS = Findings()


def _rows(values: Mapping[Candidate, Any]) -> list[list[Any]]:
    """Variant, sides and value. The driver's default has no sides."""
    return [[candidate.variant, *(candidate.lws or ()), value] for candidate, value in values.items()]


def _mapping(rows: list[list[Any]]) -> dict[Candidate, Any]:
    return {Candidate(tuple(sides) or None, variant): value for variant, *sides, value in rows}
