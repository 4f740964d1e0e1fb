"""One program's calls, for each consumer that can launch a rewrite.

The "rewrite" here marks its output, so that a test sees which kernel ran.
"""

from msgspec.structs import replace

from tuner.model.grid_formula import GridFormula
from tuner.table.rewrite import Rewrite

PARAMETERS = "global const int *a, global int *b, int n, int4 wide, float f, local int *tile"
ORIGINAL = f"kernel void k({PARAMETERS}) {{ b[0] = 1000 + n + wide.w + f; }}"
MARKED = Rewrite(
    steps=("marked",),
    global_size=(2,),
    lws=(2,),
    plain_time_ns=2,
    parameters=("memory", "memory", "int32", "value", "float32", "local"),
    source=(
        '#define TEXT "a\\tb"\n\t',
        f"kernel void k({PARAMETERS})\n{{ b[0] = MARK + n + wide.w + f; }}\n",
    ),
    options="-DMARK=2000",
    scalars={2: "05000000"},
    distinct=(1,),
    zero_offset=True,
)
UNBUILDABLE = replace(MARKED, source=("#error no\n",))
UNLAUNCHABLE = replace(MARKED, global_size=(2**20,), lws=(2**20,))
GENERAL = replace(MARKED, options="-DMARK=3000", scalars={}, distinct=(), zero_offset=False)
WITH_FALLBACK = replace(MARKED, fallback=GENERAL)

CALLS = """
def call(name, a, b, n=5, w=10, f=100, size=8, offset=None):
    args = a, b, np.int32(n), np.array([0, 0, 0, w], np.int32), np.float32(f), cl.LocalMemory(4)
    launch(queue, (size,), None, *args, global_offset=offset).wait()
    found = np.empty(1, np.int32)
    cl.enqueue_copy(queue, found, b)
    print(name, {1000: "original", 2000: "rewritten", 3000: "general"}[int(found[0]) - n - w - f], sep=": ")

def new(size=1024):
    return cl.Buffer(context, cl.mem_flags.READ_WRITE, size)

def over(array):
    return cl.Buffer(context, cl.mem_flags.USE_HOST_PTR, hostbuf=array)

a, b = new(), new()
call("as tuned", a, b)
if EVERY_CALL:
    host = np.zeros(4096, np.uint8)
    host = host[-host.ctypes.data % 128 :]
    step = context.devices[0].mem_base_addr_align // 8
    whole = new(4 * step)
    call("other values of what is not assumed", a, b, w=20, f=200)
    call("other buffers", b, a)
    call("new buffers", new(), new())
    call("new buffers again", new(), new())
    call("a null buffer", None, b)
    call("an offset of zero", a, b, offset=(0,))
    call("parts that do not overlap", whole.get_sub_region(0, step), whole.get_sub_region(step, step))
    call("host memory that does not overlap", over(host[:256]), over(host[256:512]))
    call("another integer", a, b, n=6)
    call("another shape", a, b, size=16)
    call("an offset", a, b, offset=(8,))
    call("one buffer twice", b, b)
    call("a part and its whole", whole, whole.get_sub_region(step, step))
    call("parts that overlap", whole.get_sub_region(0, 2 * step), whole.get_sub_region(step, step))
    call("host memory that overlaps", over(host[:512]), over(host[256:768]))
    call("host memory that is not aligned", a, over(host[4:260]))
call("as tuned again", a, b)
"""
_KEEP_THE_ORIGINAL = {
    "another integer", "another shape", "an offset", "one buffer twice", "a part and its whole",
    "parts that overlap", "host memory that overlaps", "host memory that is not aligned",
}  # fmt: skip


def assert_each_call_ran_the_right_kernel(printed):
    ran = dict(line.split(": ") for line in printed.splitlines())
    assert len(ran) == CALLS.count('call("')
    assert {name for name, kernel in ran.items() if kernel == "original"} == _KEEP_THE_ORIGINAL


def assert_the_fallback_ran_where_the_first_could_not(printed):
    ran = dict(line.split(": ") for line in printed.splitlines())
    assert ran.pop("another shape") == "original"
    assert ran == {name: "general" if name in _KEEP_THE_ORIGINAL else "rewritten" for name in ran}


# A kernel that tells which one ran, on what grid, and what a rewrite was told of the original's.
_TELLING = "seen[0] = {}; seen[1] = get_global_size(0); seen[2] = get_global_size(1);"
SHAPELY = f"kernel void k(global int *seen, int n) {{ {_TELLING.format(0)} }}"


def _for_shapes(mark, **fields):
    telling = _TELLING.format(f"{mark} + 1000 * extents.x + extents.y")
    source = f"kernel void k(global int *seen, int n, uint4 extents) {{ {telling} }}"
    return Rewrite(
        ("marked",), (8, 12), (4, 3), 2, ("memory", "int32"), (source,), shapes=((4, 4), (40, 30)),
        formula=GridFormula((1, 0), (4, 1), (2, 1)), **fields,
    )  # fmt: skip


_CONSTANT = Rewrite(
    ("marked",), (2, 2), (1, 1), 2, ("memory", "int32"), (SHAPELY.replace("= 0", "= 1"),),
    scalars={1: "05000000"}, fallback=_for_shapes(100_000),
)  # fmt: skip
TUNED_SHAPE, GIVEN = (24, 8), (2, 2)
RANGE_CASES = {
    # The entry's fields, and for each call its two sizes, scalar and offset, and what the kernel tells.
    "with constants on top": (
        {"rewrite": _CONSTANT, "safety": "proved"},
        [
            ((24, 8), GIVEN, 5, None, [1, 2, 2]),
            ((24, 8), GIVEN, 6, None, [124_008, 8, 12]),
            ((40, 30), GIVEN, 5, None, [140_030, 32, 21]),
            ((37, 5), None, 6, (3, 9), [137_005, 8, 21]),
            ((4, 4), (4, 1), 5, None, [104_004, 4, 3]),
            ((42, 8), GIVEN, 5, None, [0, 42, 8]),
            ((24, 2), GIVEN, 5, None, [0, 24, 2]),
            ((24, 6), GIVEN, 5, (2**32 - 24, 0), [0, 24, 6]),
        ],
    ),
    "regrouped": (
        {"rewrite": _for_shapes(100_000, group=GIVEN), "lws": GIVEN, "safety": "neither", "kept": "unproved"},
        [
            ((24, 8), GIVEN, 5, None, [124_008, 8, 12]),
            ((10, 6), GIVEN, 5, None, [110_006, 8, 6]),
            ((24, 8), (4, 2), 5, None, [0, 24, 8]),
            ((24, 8), None, 5, None, [0, 24, 8]),
            ((12, 6), (4, 2), 5, None, [0, 12, 6]),
            ((12, 6), None, 5, None, [0, 12, 6]),
        ],
    ),
    "a guard where no size divides": (
        {"guarded": _for_shapes(200_000), "shapes": ((4, 4), (40, 30)), "safety": "proved"},
        [
            ((24, 8), GIVEN, 5, None, [0, 24, 8]),
            ((16, 12), GIVEN, 5, None, [0, 16, 12]),
            ((37, 5), None, 5, None, [237_005, 8, 21]),
        ],
    ),
}
RANGE_CALLS = """
seen, told = cl.Buffer(context, cl.mem_flags.READ_WRITE, 12), np.empty(3, np.int32)
for size, lws, n, offset, *_ in CALLS:
    launch(queue, size, lws, seen, np.int32(n), global_offset=offset)
    cl.enqueue_copy(queue, told, seen)
    print(told.tolist())
"""


def assert_each_shape_ran_as_it_should(printed, calls):
    assert printed.splitlines() == [str(call[-1]) for call in calls]
