"""What each feature of a size is believed to do to its speed, before anything has been timed.

`benchmarks/fit_effects.py` fitted these figures to recordings of an NVIDIA H200. They only set where
the search begins: its own times soon outweigh them.
"""

from typing import NamedTuple


class Effect(NamedTuple):
    slope: float
    """The change in speed that a unit of the feature is expected to bring."""
    deviation: float
    """How much that slope differs from kernel to kernel."""
    length: float
    """How far the feature must move before two sizes have little to say about each other."""


EFFECTS = {
    "x": Effect(0.037, 0.012, 8.0),
    "y": Effect(0.024, 0.008, 8.0),
    "z": Effect(0.019, 0.006, 8.0),
    "items": Effect(-0.009, 0.003, 4.5),
    "warp_x": Effect(0.052, 0.017, 4.2),
    "warp_y": Effect(-0.001, 0.001, 17.1),
    "alignment": Effect(0.000, 0.001, 63.9),
    "warp_fill": Effect(0.249, 0.223, 2.5),
    "useful": Effect(0.182, 0.194, 2.7),
    "wave_fill": Effect(0.104, 0.296, 99.0),
    "occupancy": Effect(-0.022, 0.046, 99.0),
    "start_up": Effect(-0.083, 0.028, 2.5),
    "useful_x": Effect(0.109, 0.181, 12.7),
    "useful_z": Effect(-0.048, 0.016, 1.8),
    "groups_per_unit": Effect(0.075, 0.032, 99.0),
    "span_x": Effect(-0.030, 0.010, 5.2),
    "splits_rows": Effect(-0.011, 0.004, 14.8),
    "sector_fill": Effect(0.020, 0.033, 11.3),
    "whole_planes": Effect(0.003, 0.001, 18.3),
    "power_of_two": Effect(0.001, 0.004, 37.9),
    "scheduler_fill": Effect(-0.006, 0.042, 28.0),
}
LOCAL_SPREAD = 0.25
"""How far speeds stray from those slopes, smoothly over those lengths."""
