"""Makes `program.blur` hold on to `program`.

OpenCL says that a kernel keeps its program alive, but Intel's CPU runtime forgets the program, and with it
the build options that `wrap` needs, as soon as Python lets go of it: `cl.Program(...).build().blur`.
"""

import pyopencl as cl

_kernel_of, _kernels_of = cl.Program.__getattr__, cl.Program.all_kernels


def _kernel_holding_its_program(program: cl.Program, name: str) -> cl.Kernel:
    kernel = _kernel_of(program, name)
    kernel._lws_program = program
    return kernel


def _kernels_holding_their_program(program: cl.Program) -> list[cl.Kernel]:
    kernels = list(_kernels_of(program))
    for kernel in kernels:
        kernel._lws_program = program
    return kernels


def keep_programs() -> None:
    cl.Program.__getattr__ = _kernel_holding_its_program
    cl.Program.all_kernels = _kernels_holding_their_program
