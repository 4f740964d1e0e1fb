"""Workloads: TOML files that list the layers of a network which the bundled operators cover."""

from pathlib import Path
from typing import TYPE_CHECKING

from tuner.model.launch import Launch
from tuner.model.target import Target
from tuner.support.errors import TunerError

if TYPE_CHECKING:
    from tuner.inputs.workloads.layers import Workload

__all__ = ["bundled_names", "load_workload", "open_workload", "workload_path"]

_FOLDER = Path(__file__).parent


def bundled_names() -> list[str]:
    return sorted(path.stem for path in _FOLDER.glob("*.toml"))


def workload_path(name_or_path: str) -> Path:
    """The file of that name if there is one, else the bundled workload."""
    if Path(name_or_path).is_file():
        return Path(name_or_path)
    name = name_or_path.strip().lower().replace("_", "-")
    if name not in bundled_names():
        raise TunerError(
            f"{name_or_path} is neither a file nor a bundled workload ({', '.join(bundled_names())})"
        )
    return _FOLDER / f"{name}.toml"


def open_workload(
    name_or_path: str, *, batch: int | None = None, dtype: str | None = None, layout: str | None = None
) -> "Workload":
    """The workload's kernel calls. The keywords override what its file says."""
    # Listing the names should not cost the import of NumPy and PyOpenCL.
    from tuner.inputs.workloads.layers import read_workload

    return read_workload(workload_path(name_or_path), batch, dtype, layout)


def load_workload(
    name_or_path: str,
    target: Target,
    *,
    batch: int | None = None,
    dtype: str | None = None,
    layout: str | None = None,
) -> list[Launch]:
    """A launch per distinct configuration, in the order of the file."""
    workload = open_workload(name_or_path, batch=batch, dtype=dtype, layout=layout)
    return [use.step.to_launch(target, use.occurrences, use.place) for use in workload.uses]
