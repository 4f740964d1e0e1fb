"""Rewrites a kernel, source to source. It is cut into parts once, and each recipe joins them anew."""

from tuner.clsource.rewriting.cutting import cut_launch
from tuner.clsource.rewriting.parts import Parts, Unrewritable
from tuner.clsource.rewriting.recipe import Layout, Recipe
from tuner.clsource.rewriting.writer import Givens, Writer

__all__ = ["Givens", "Layout", "Parts", "Recipe", "Unrewritable", "Writer", "cut_launch"]
