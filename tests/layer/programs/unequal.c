/* Usage: unequal FRAMES. In each frame a light launch follows a heavy one, and the program waits once for both.
   With no frames, a launch waits for an event that the program sets only afterwards. */
#include "common.h"

enum { ITEMS = 1024 };

int main(int count, char **words)
{
    const char *source = "kernel void heavy(global uint *x) {\n"
                         "    uint value = x[get_global_id(0)];\n"
                         "    for (int i = 0; i < 200000; i++) value = value * value + i;\n"
                         "    x[get_global_id(0)] = value;\n"
                         "}\n"
                         "kernel void light(global uint *x) { x[get_global_id(0)] += 1; }";
    static unsigned zeros[ITEMS];
    open_device();
    cl_program program = build(source, "");
    cl_kernel kernels[] = {clCreateKernel(program, "heavy", NULL), clCreateKernel(program, "light", NULL)};
    cl_mem x = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, sizeof zeros, zeros, NULL);
    cl_command_queue queue = clCreateCommandQueue(context, device, 0, NULL);
    for (int i = 0; i < 2; i++)
        CHECK(clSetKernelArg(kernels[i], 0, sizeof x, &x));
    for (int frames = atoi(words[1]); frames--;) {
        for (int i = 0; i < 2; i++)
            CHECK(clEnqueueNDRangeKernel(queue, kernels[i], 1, NULL, (size_t[]){ITEMS}, NULL, 0, NULL, NULL));
        CHECK(clFinish(queue));
    }
    if (!atoi(words[1])) {
        cl_event gate = clCreateUserEvent(context, NULL);
        CHECK(clEnqueueNDRangeKernel(queue, kernels[1], 1, NULL, (size_t[]){ITEMS}, NULL, 1, &gate, NULL));
        CHECK(clSetUserEventStatus(gate, CL_COMPLETE));
    }
    printf("%u\n", digest(queue, x, ITEMS));
}
