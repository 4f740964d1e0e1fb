/* Reaches OpenCL through dlopen alone, by name or by the path that it is given, unless it is built with
   -DLINKED. With -DPIXEL that path is a Pixel's wrapper. Prints the local size that its kernel saw. */
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <dlfcn.h>
#include <stdio.h>

#ifdef LINKED
#define CL(name) name
#define OPEN(name) NULL
#elif defined(PIXEL)
#define CL(name) ((__typeof__(name) *)((void *(*)(const char *))dlsym(library, "loadOpenCLPointer"))(#name))
#define OPEN(name) enabled(dlopen(words[1], RTLD_LAZY))

static void *enabled(void *library)
{
    ((void (*)(void))dlsym(library, "enableOpenCL"))();
    return library;
}
#else
#define CL(name) ((__typeof__(name) *)dlsym(library, #name))
#define OPEN(name) dlopen(count > 1 ? words[1] : name, RTLD_LAZY)
#endif

int main(int count, char **words)
{
    const char *source = "kernel void report(global int *x) { x[get_global_id(0)] = get_local_size(0); }";
    cl_platform_id platform;
    cl_device_id device;
    void *library = OPEN("libOpenCL.so.1");
    if (CL(clGetPlatformIDs)(1, &platform, NULL) != CL_SUCCESS)
        return 9;
    /* By now the vendor's library is loaded too, and may answer to this name. */
    library = OPEN("libOpenCL.so");
    CL(clGetDeviceIDs)(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL);
    cl_context context = CL(clCreateContext)(NULL, 1, &device, NULL, NULL, NULL);
    cl_command_queue queue = CL(clCreateCommandQueue)(context, device, 0, NULL);
    cl_program program = CL(clCreateProgramWithSource)(context, 1, &source, NULL, NULL);
    CL(clBuildProgram)(program, 1, &device, NULL, NULL, NULL);
    cl_kernel kernel = CL(clCreateKernel)(program, "report", NULL);
    size_t global = 42;
    int seen = 0;
    cl_mem buffer = CL(clCreateBuffer)(context, CL_MEM_READ_WRITE, global * sizeof seen, NULL, NULL);
    CL(clSetKernelArg)(kernel, 0, sizeof buffer, &buffer);
    CL(clEnqueueNDRangeKernel)(queue, kernel, 1, NULL, &global, NULL, 0, NULL, NULL);
    CL(clEnqueueReadBuffer)(queue, buffer, CL_TRUE, 0, sizeof seen, &seen, 0, NULL, NULL);
    printf("%d\n", seen);
}
