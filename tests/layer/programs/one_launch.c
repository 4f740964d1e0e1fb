/* The least that a program can do, so that it can be started many times. */
#include "common.h"

int main(void)
{
    open_device();
    cl_kernel kernel = clCreateKernel(build("kernel void k(global int *x) { *x = 1; }", ""), "k", NULL);
    cl_mem x = clCreateBuffer(context, CL_MEM_READ_WRITE, sizeof(int), NULL, NULL);
    cl_command_queue queue = clCreateCommandQueue(context, device, 0, NULL);
    CHECK(clSetKernelArg(kernel, 0, sizeof x, &x));
    CHECK(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, (size_t[]){64}, NULL, 0, NULL, NULL));
    return clFinish(queue);
}
