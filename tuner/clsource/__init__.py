"""Reads OpenCL C with clang's front end: headers, signatures, and whether the local size can matter."""

from tuner.clsource.dataflow.summary import DataFlow
from tuner.clsource.includes import Expanded, expand, read_source
from tuner.clsource.kernel import Field, Kernel, Parameter, ProgramKernels, Verdict, check_arguments
from tuner.clsource.predefined import Ask, DriverMacros
from tuner.clsource.reading import read_data_flow, read_kernels, read_launch, read_pattern, read_races

__all__ = [
    "Ask",
    "DataFlow",
    "DriverMacros",
    "Expanded",
    "Field",
    "Kernel",
    "Parameter",
    "ProgramKernels",
    "Verdict",
    "check_arguments",
    "expand",
    "read_data_flow",
    "read_kernels",
    "read_launch",
    "read_pattern",
    "read_races",
    "read_source",
]
