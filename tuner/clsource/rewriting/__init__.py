"""Rewrites a kernel, source to source. It is cut into parts once, which transforms join anew."""

from tuner.clsource.rewriting.cutting import cut_launch
from tuner.clsource.rewriting.layout import Layout
from tuner.clsource.rewriting.parts import Parts, Unrewritable
from tuner.clsource.rewriting.writer import KernelSource, KnownValues

__all__ = ["KernelSource", "KnownValues", "Layout", "Parts", "Unrewritable", "cut_launch"]
