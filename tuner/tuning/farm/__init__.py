"""Tuning on a Dask cluster with one worker for each device."""

from importlib.util import find_spec

from tuner.support.errors import TunerError

if find_spec("distributed") is None:
    raise TunerError("--cluster needs Dask: pip install '.[cluster]' in the project's folder")

from tuner.tuning.farm.coordinator import Farm, connect

__all__ = ["Farm", "connect"]
