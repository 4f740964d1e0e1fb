/* Launches with a buffer, and again after an extension has put unified shared memory in its place. */
#include "common.h"

int main(void)
{
    open_device();
    cl_platform_id platform;
    CHECK(clGetDeviceInfo(device, CL_DEVICE_PLATFORM, sizeof platform, &platform, NULL));
    cl_command_queue queue = clCreateCommandQueueWithProperties(context, device, NULL, NULL);
    cl_kernel kernel = clCreateKernel(build("kernel void k(global int *x) { x[get_global_id(0)] = 7; }", ""), "k", NULL);
    size_t size = 64;
    cl_mem buffer = clCreateBuffer(context, 0, size * sizeof(int), NULL, NULL);
    CHECK(clSetKernelArg(kernel, 0, sizeof buffer, &buffer));
    CHECK(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &size, NULL, 0, NULL, NULL));

    void *(*allocate)(cl_context, void *, size_t, cl_uint, cl_int *) =
        clGetExtensionFunctionAddressForPlatform(platform, "clHostMemAllocINTEL");
    cl_int (*set)(cl_kernel, cl_uint, const void *) =
        clGetExtensionFunctionAddressForPlatform(platform, "clSetKernelArgMemPointerINTEL");
    int *shared = allocate(context, NULL, size * sizeof(int), 0, NULL);
    *shared = 0;
    CHECK(set(kernel, 0, shared));
    CHECK(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &size, NULL, 0, NULL, NULL));
    CHECK(clFinish(queue));
    printf("%d\n", *shared);
}
