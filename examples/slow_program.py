"""A plain PyOpenCL program that knows nothing of the tuner: it finds a matrix's main eigenvalue.

Try: lwstune optimize --table app.json -- python examples/slow_program.py
"""

import numpy as np
import pyopencl as cl
import pyopencl.array

SIZE, STEPS = 1021, 300
SOURCE = """
kernel void multiply(global const float *matrix, global const float *x, global float *y, int n)
{
    const int column = get_global_id(0);
    y[column] = 0;
    for (int row = 0; row < n; row++)
        y[column] += matrix[row * n + column] * x[row];
}

kernel void rescale(global const float *y, global float *x)
{
    x[get_global_id(0)] = y[get_global_id(0)] / y[0];
}
"""

context = cl.create_some_context(interactive=False)
queue = cl.CommandQueue(context)
program = cl.Program(context, SOURCE).build()
multiply, rescale = program.multiply, program.rescale
random = np.random.default_rng(0)
matrix, x, y = (
    cl.array.to_device(queue, random.random(count, np.float32)) for count in (SIZE**2, SIZE, SIZE)
)
for _ in range(STEPS):
    multiply(queue, (SIZE,), None, matrix.data, x.data, y.data, np.int32(SIZE))
    rescale(queue, (SIZE,), None, y.data, x.data)
print(f"The main eigenvalue is {y.get()[0]:.6f}")
