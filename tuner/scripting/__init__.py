"""`tuner.tune`: tuning a kernel in one call, from a script or a notebook."""

from tuner.scripting.result import Result
from tuner.scripting.tuning import tune

__all__ = ["Result", "tune"]
