"""Which blocks of a paired run count as the steady state."""

import numpy as np

from tuner.optimizing.paired_run import pairs_in

FIELDS = [(name, np.uint64) for name in ("id", "scalars", "start_ns", "duration_ns")]


def test_the_hosts_work_between_two_phases_is_no_part_of_the_steady_state():
    launches = [
        (1 + number // 20, number, 1000 * number + 10**9 * (number // 20), 500) for number in range(60)
    ]
    pairs = pairs_in(np.array(launches, FIELDS))
    assert len(pairs) > 20 and {block.wall_s for pair in pairs for block in pair} == {1e-6}
