"""Turns a workload file into kernel calls."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, get_args

import msgspec

from tuner.inputs.workloads.operations import Count, Operation
from tuner.ops.parameters import layout_name, type_name
from tuner.ops.plan import Step
from tuner.support.errors import TunerError
from tuner.support.files import read_toml

_OPERATORS = [layer.__struct_config__.tag for layer in get_args(Operation)]
_KEYWORD_FIELDS = ("op", "axis", "mode")


class _File(msgspec.Struct, forbid_unknown_fields=True):
    layer: list[dict[str, Any]]
    description: str = ""
    batch: Count = 1
    dtype: str = "f32"
    layout: str = "nchw"


@dataclass(frozen=True)
class Use:
    step: Step
    occurrences: int
    place: str
    """Where the file first asks for it."""


@dataclass(frozen=True)
class Workload:
    description: str
    uses: tuple[Use, ...]


def read_workload(path: Path, batch: int | None, dtype: str | None, layout: str | None) -> Workload:
    document = _folded(read_toml(path), str(path))
    if not document.get("layer"):
        raise TunerError(f"{path} has no [[layer]] table; `lwstune workloads mobilenet-v1` prints an example")
    try:
        file = msgspec.convert(document, _File, strict=False)
        defaults = type_name(file.dtype), layout_name(file.layout)
    except (msgspec.ValidationError, TunerError) as error:
        raise TunerError(f"{path}: {error}") from error
    if batch is not None and batch < 1:
        raise TunerError(f"the batch must be at least 1, not {batch}")
    settings = batch or file.batch, type_name(dtype or defaults[0]), layout_name(layout or defaults[1])

    uses: dict[str, Use] = {}
    for number, table in enumerate(file.layer, 1):
        place = f"{path.name}, layer {number}"
        fields = _folded(table, place)
        try:
            if fields.get("op") not in _OPERATORS:
                raise TunerError(f"op must be one of {', '.join(_OPERATORS)}, not {fields.get('op')!r}")
            layer: Operation = msgspec.convert(fields, Operation, strict=False)
            plan = layer.plan(*settings)
        except (msgspec.ValidationError, TunerError) as error:
            name = f" ({fields['name']})" if "name" in fields else ""
            raise TunerError(f"{place}{name}: {error}") from error
        for step in plan.steps:
            use = uses.get(step.config_id, Use(step, 0, place))
            uses[step.config_id] = replace(use, occurrences=use.occurrences + layer.repeat)
    return Workload(file.description, tuple(uses.values()))


def _folded(table: dict[str, Any], place: str) -> dict[str, Any]:
    """The table with its keys and keywords in lower case."""
    folded = {key.lower(): value for key, value in table.items()}
    if len(folded) < len(table):
        raise TunerError(f"{place}: two keys differ only in letter case")
    keywords = (key for key in _KEYWORD_FIELDS if isinstance(folded.get(key), str))
    return folded | {key: folded[key].strip().lower() for key in keywords}
