"""Launches of small kernels written out in the tests."""

import numpy as np

from tuner.model.arguments import Buffer, Constant, Inputs, ScalarArg
from tuner.model.launch import Launch

SCALE = """
kernel void k(global const float *x, global float *y) { y[get_global_id(0)] = 2 * x[get_global_id(0)]; }
"""
# In groups of one it does hundreds of times the work, so that tuning wins on any device, however noisy.
SLOW_ALONE = """
kernel void k(global const float *x, global float *y) {
    const int i = get_global_id(0);
    volatile int waste = 0;
    for (int n = 0; n < (get_local_size(0) == 1 ? 3000 : 1); n++) waste += n;
    y[i] = 2 * x[i];
}
"""
# A compiler that knows n drops the whole loop, so a rewrite wins on any device, however noisy.
FOLDS_AWAY = """kernel void k(global const float *x, global float *y, int n) {
    uint waste = get_global_id(0);
    for (int i = 0; i < 2000; i++) waste = waste * waste + i;
    y[get_global_id(0)] = x[get_global_id(0)] * 3 + (waste & n);
}"""
IN_AND_OUT = '[{ dtype = "float32", shape = [N] }, { dtype = "float32", shape = [N], fill = "zeros" }]'
HANG = "while (((volatile global float *)x)[0] >= 0) y[1] += 1;"
CRASH = "*(volatile global float *)(size_t)(8 * (x[0] >= 0)) = 1;"


def failing(how, when):
    return f"""kernel void k(global float *x, global float *y) {{
        if ({when}) {{ {how} }}
        y[get_global_id(0)] = 2 * x[get_global_id(0)];
    }}"""


def int_arg(value):
    return ScalarArg(np.int32(value).tobytes())


def launch_of(code, *args, size=(256,), **fields):
    """By default the kernel takes a random input and a zeroed output of floats, and is vouched for."""
    count = int(np.prod(size))
    args = args or (Buffer("float32", count), Buffer("float32", count, Constant(0)))
    fields = {"config_id": "k", "options": "", "global_size": size, "any_size": True} | fields
    return Launch(code=code, kernel="k", inputs=Inputs.of(*args), **fields)


def write_launch(folder, code, *lines, name="k", size=256, args=IN_AND_OUT, file="k.toml"):
    """Add a launch to a launch file, and return the file."""
    (folder / f"{name}.cl").write_text(code)
    head = ["[[launch]]", f'source = "{name}.cl"', 'kernel = "k"', f'config_id = "{name}"']
    with (folder / file).open("a") as text:
        print(
            *head, f"global = [{size}]", f"args = {args.replace('N', str(size))}", *lines, sep="\n", file=text
        )
    return folder / file
