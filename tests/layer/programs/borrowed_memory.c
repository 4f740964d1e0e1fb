/* Launches on the numbers 0 to 1023, in memory of the kind that its argument names. */
#include "common.h"

#include <CL/cl_ext.h>
#include <dlfcn.h>
#include <string.h>

enum { COUNT = 1024, BYTES = COUNT * sizeof(int) };

static int *counted(int *values)
{
    for (int i = 0; i < COUNT; i++)
        values[i] = i;
    return values;
}

static cl_mem imported(const char *kind)
{
    cl_platform_id platform;
    CHECK(clGetDeviceInfo(device, CL_DEVICE_PLATFORM, sizeof platform, &platform, NULL));
    __typeof__(clImportMemoryARM) *import =
        strcmp(kind, "imported-by-dlsym") == 0
            ? dlsym(dlopen("libOpenCL.so", RTLD_LAZY), "clImportMemoryARM")
            : clGetExtensionFunctionAddressForPlatform(platform, "clImportMemoryARM");
    cl_import_properties_arm properties[] = {CL_IMPORT_TYPE_PROTECTED_ARM, strcmp(kind, "protected") == 0, 0};
    return import(context, CL_MEM_READ_WRITE, properties, counted(aligned_alloc(4096, BYTES)), BYTES, NULL);
}

int main(int count, char **words)
{
    open_device();
    const char *kind = words[1], *source = "kernel void k(global int *x, global int *y)"
                                           "{ y[get_global_id(0)] = 2 * x[get_global_id(0)]; }";
    cl_command_queue queue = clCreateCommandQueue(context, device, 0, NULL);
    cl_mem x, y = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, BYTES, calloc(1, BYTES), NULL);
    if (strcmp(kind, "svm") == 0) {
        /* Both lie in one allocation. */
        int *shared = clSVMAlloc(context, CL_MEM_READ_WRITE, 2 * BYTES, 0);
        CHECK(clEnqueueSVMMemcpy(queue, CL_TRUE, shared, counted(malloc(BYTES)), BYTES, 0, NULL, NULL));
        x = clCreateBuffer(context, CL_MEM_USE_HOST_PTR, BYTES, shared, NULL);
        y = clCreateBuffer(context, CL_MEM_USE_HOST_PTR, BYTES, shared + COUNT, NULL);
    } else if (strcmp(kind, "image-buffer") == 0) {
        cl_mem row = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, BYTES, counted(malloc(BYTES)), NULL);
        cl_image_desc shape = {CL_MEM_OBJECT_IMAGE1D_BUFFER, COUNT / 4, .buffer = row};
        x = clCreateImage(context, CL_MEM_READ_ONLY, &(cl_image_format){CL_RGBA, CL_SIGNED_INT32}, &shape, NULL, NULL);
        source = "kernel void k(read_only image1d_buffer_t x, global int *y)"
                 "{ int i = get_global_id(0); y[i] = 2 * (read_imagei(x, i / 4).x + i % 4); }";
    } else {
        x = imported(kind);
    }
    cl_kernel kernel = clCreateKernel(build(source, ""), "k", NULL);
    CHECK(clSetKernelArg(kernel, 0, sizeof x, &x));
    CHECK(clSetKernelArg(kernel, 1, sizeof y, &y));
    CHECK(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, (size_t[]){COUNT}, NULL, 0, NULL, NULL));
    printf("%u\n", digest(queue, y, COUNT));
}
