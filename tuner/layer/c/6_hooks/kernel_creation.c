/* The hooks that build programs and create kernels. */
#include "../1_base/support.h"
#include "../3_tracking/kernels.h"

cl_int hook_clBuildProgram(cl_program handle, cl_uint count, const cl_device_id *devices, const char *options,
                           void (*notify)(cl_program, void *), void *data)
{
    track_build(handle, count, devices, options, 0, NULL);
    return driver.clBuildProgram(handle, count, devices, options, notify, data);
}

cl_kernel hook_clCreateKernel(cl_program program, const char *name, cl_int *error)
{
    cl_kernel handle = driver.clCreateKernel(program, name, error);
    track_kernel(handle, program, name);
    return handle;
}

cl_int hook_clCreateKernelsInProgram(cl_program program, cl_uint capacity, cl_kernel *handles, cl_uint *count)
{
    cl_uint own_count = 0;
    count = count ? count : &own_count;
    cl_int error = driver.clCreateKernelsInProgram(program, capacity, handles, count);
    for (cl_uint i = 0; error == CL_SUCCESS && handles && i < *count && i < capacity; i++) {
        size_t size = 0;
        driver.clGetKernelInfo(handles[i], CL_KERNEL_FUNCTION_NAME, 0, NULL, &size);
        SCOPED char *name = allocate_zeroed(size + 1);
        driver.clGetKernelInfo(handles[i], CL_KERNEL_FUNCTION_NAME, size, name, NULL);
        track_kernel(handles[i], program, name);
    }
    return error;
}

cl_kernel hook_clCloneKernel(cl_kernel original, cl_int *error)
{
    cl_kernel handle = driver.clCloneKernel(original, error);
    track_clone(handle, original);
    return handle;
}
