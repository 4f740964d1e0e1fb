/* Opens the loader, closes it and opens it again, and then runs its argument as a child. */
#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl.h>
#include <dlfcn.h>
#include <stdlib.h>

#define CALL(name) ((__typeof__(name) *)dlsym(loader, #name))

int main(int argc, char **argv)
{
    cl_platform_id platform;
    cl_device_id device;
    void *loader = dlopen("libOpenCL.so.1", RTLD_NOW);
    CALL(clGetPlatformIDs)(1, &platform, NULL);
    dlclose(loader);
    /* Another library takes the loader's old place. */
    dlopen("libexpat.so.1", RTLD_NOW);
    loader = dlopen("libOpenCL.so.1", RTLD_NOW);
    CALL(clGetPlatformIDs)(1, &platform, NULL);
    CALL(clGetDeviceIDs)(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL);
    cl_context context = CALL(clCreateContext)(NULL, 1, &device, NULL, NULL, NULL);
    return !CALL(clCreateBuffer)(context, 0, 64, NULL, NULL) || system(argv[1]);
}
