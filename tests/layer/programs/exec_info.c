/* Launches a kernel of its own for each property of clSetKernelExecInfo that it is given, as NUMBER=VALUE. */
#include "common.h"

int main(int count, char **words)
{
    open_device();
    cl_command_queue queue = clCreateCommandQueueWithProperties(context, device, NULL, NULL);
    cl_program program = build("kernel void k(global int *x) { x[get_global_id(0)] = 7; }", "");
    cl_mem buffer = clCreateBuffer(context, 0, 64 * sizeof(int), NULL, NULL);
    for (size_t place = 1; place < count; place++) {
        cl_uint property, value;
        sscanf(words[place], "%x=%u", &property, &value);
        cl_kernel kernel = clCreateKernel(program, "k", NULL);
        CHECK(clSetKernelArg(kernel, 0, sizeof buffer, &buffer));
        CHECK(clSetKernelExecInfo(kernel, property, sizeof value, &value));
        CHECK(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &place, NULL, 0, NULL, NULL));
    }
    CHECK(clFinish(queue));
}
