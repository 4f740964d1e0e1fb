from tuner.clsource import read_kernels
from tuner.model.launch import Unit


def read(code, options="", ask=None):
    return read_kernels([Unit(code, options)], ask)["k"]


def kernel_of(body, before=""):
    """The body is on the last line."""
    return f"{before}\nkernel void k(global int *out, int n) {{ {body} }}"
