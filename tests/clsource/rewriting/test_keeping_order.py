"""`KeepOrder` reaches every loop, or `Parts.can_keep_order` says that it cannot."""

import re

import pytest

from tests.clsource.rewriting.cases import Case, differing, kernel, parts_of
from tuner.clsource.rewriting import KernelSource, KnownValues, Layout
from tuner.clsource.rewriting.transforms import (
    KeepOrder,
    Remap,
    Unroll,
    combine,
    transformed,
)
from tuner.model.config import Config

EVERY_KIND = Case(
    kernel(
        """for (int i = 0; i < 2; i++)
            for (int j = 0; j < 3; j++) out[PLACE] += helper(j);
        do out[PLACE] *= 3; while (++n < -4);
        #pragma unroll 2
        for (int i = 0; i < m % 7; i++) out[PLACE] ^= i;
        __attribute__((opencl_unroll_hint(2)))
        for (int i = 0; i < m % 9; i++) out[PLACE] += i;
        THRICE(out[PLACE] += in[PLACE]);""",
        """#define THRICE(step) _Pragma("unroll") for (int t = 0; t < 3; t++) step
        uint helper(int x) { uint sum = 0; while (x--) sum += x; return sum; }""",
    )
)


def test_every_loop_is_kept_in_order_beside_its_unroll_hint(queue):
    parts, transforms = parts_of(EVERY_KIND), combine(Remap(Layout(items=2)), Unroll(4), KeepOrder())
    source = transformed(KernelSource(parts, KnownValues((8,))), Config(None, transforms=transforms)).code
    assert source.count("vectorize(disable)") == len(re.findall(r"\b(for|while)\b", source)) == 8
    assert differing(queue, EVERY_KIND, parts, [transforms, combine(KeepOrder())], (37,), (8,)) == []


@pytest.mark.parametrize(
    ("body", "can"),
    [
        ("out[0] = 1;", True),
        ("if (n) goto end; out[0] = 1; end:;", True),
        ("again: out[0] += 1; if (++n < 0) goto again;", False),
        ("#pragma clang loop vectorize(enable)\nfor (int i = 0; i < n; i++) out[0] += i;", False),
        ("#pragma unroll 4\nfor (int i = 0; i < n; i++) out[0] += i;", False),
        ("#pragma omp simd\nfor (int i = 0; i < n; i++) out[0] += i;", False),
        ("#define OPEN (\n#define LOOP for OPEN\nLOOP ; n < 0; n++) out[0] += n;", False),
    ],
)
def test_a_loop_that_takes_no_hint_is_reported(body, can):
    assert parts_of(Case(kernel(body))).can_keep_order == can
