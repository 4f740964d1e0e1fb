"""Classifies a device name into the GPU family whose heuristics apply."""

import re
from dataclasses import dataclass
from typing import Literal, get_args

from tuner.support.errors import TunerError

Family = Literal["midgard", "bifrost", "valhall", "fifthgen", "generic"]
FAMILIES: tuple[Family, ...] = get_args(Family)

_MODELS: dict[Family, str] = {
    "midgard": "t600 t604 t620 t622 t624 t628 t720 t760 t820 t830 t860 t880",
    "bifrost": "g31 g51 g52 g71 g72 g76",
    "valhall": "g57 g68 g77 g78 g78ae g310 g510 g610 g615 g710 g715",
    "fifthgen": "g620 g625 g720 g725 g925 g1 g1-ultra g1-premium g1-pro",
}
_FAMILY_OF = {model: family for family, models in _MODELS.items() for model in models.split()}
_CODE_NAMES = {
    "tmix": "g71", "thex": "g72", "tsix": "g51", "tnox": "g76", "tgox": "g52", "tdvx": "g31",
    "ttrx": "g77", "tnax": "g57", "tbex": "g78", "lbex": "g68", "tbax": "g78ae", "todx": "g710",
    "lodx": "g610", "tgrx": "g510", "tvax": "g310", "ttux": "g715", "ltux": "g615",
    "ttix": "g720", "ltix": "g620", "tkrx": "g725",
}  # fmt: skip
_MODEL = r"(g\d[- ](?:ultra|premium|pro)|g\d+(?:ae)?|t\d+|[tl][a-z]{2}x)"
_MALI_NAME = re.compile(rf"\b(?:mali|immortalis)(?:\(tm\)|\u2122)?[-_ ]*{_MODEL}")


@dataclass(frozen=True)
class Target:
    """What the heuristics know of a device beyond its limits."""

    family: Family
    model: str | None = None
    is_cpu: bool = False


def classify(name: str, *, is_cpu: bool = False) -> Target:
    """The target for a device name, such as `Mali-G610 r0p0`. Anything but a Mali is generic."""
    match = _MALI_NAME.search(name.lower())
    if match is None:
        return Target("generic", is_cpu=is_cpu)
    model = _CODE_NAMES.get(match[1], match[1].replace(" ", "-"))
    if model in _FAMILY_OF:
        return Target(_FAMILY_OF[model], model)
    # The older families are closed lists, so an unlisted G-number or code name is a newer part.
    return Target("midgard" if re.fullmatch(r"t\d+", model) else "fifthgen", model)


def code_names(model: str) -> list[str]:
    return [code for code, named in _CODE_NAMES.items() if named == model]


def models_of(family: Family) -> list[str]:
    return _MODELS.get(family, "").split()


def parse_target(text: str) -> Target:
    """The target for `--target`: a family, `cpu`, a model such as `g76`, or a Mali's full name."""
    word = text.strip().lower()
    if word == "cpu":
        return Target("generic", is_cpu=True)
    for family in FAMILIES:
        if word == family:
            return Target(family)
    target = classify(f"mali-{word}" if word in _FAMILY_OF or word in _CODE_NAMES else word)
    if target.family == "generic":
        raise TunerError(
            f"unknown target {text!r}: give a family ({', '.join(FAMILIES)}), cpu, or a model such as g76"
        )
    return target
