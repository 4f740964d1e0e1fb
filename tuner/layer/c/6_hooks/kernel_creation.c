/* The hooks that build programs and create kernels. */
#include <string.h>

#include "../1_base/session.h"
#include "../1_base/support.h"
#include "../3_tracking/kernels.h"
#include "../5_apply/binary_cache.h"

cl_int hook_clBuildProgram(cl_program handle, cl_uint count, const cl_device_id *devices, const char *options,
                           void (*notify)(cl_program, void *), void *data)
{
    track_build(handle, count, devices, options, 0, NULL);
    struct program *program = session.reuses_builds && !notify && !data ? find_program(handle) : NULL;
    if (program && program->source && !program->kernels)
        return build_or_reuse(program, count, devices, options);
    return driver.clBuildProgram(handle, count, devices, options, notify, data);
}

cl_kernel hook_clCreateKernel(cl_program program, const char *name, cl_int *error)
{
    cl_kernel handle = driver.clCreateKernel(built_handle(program), name, error);
    track_kernel(handle, program, name);
    return handle;
}

cl_int hook_clCreateKernelsInProgram(cl_program program, cl_uint capacity, cl_kernel *handles, cl_uint *count)
{
    cl_uint own_count = 0;
    count = count ? count : &own_count;
    cl_int error = driver.clCreateKernelsInProgram(built_handle(program), capacity, handles, count);
    for (cl_uint i = 0; error == CL_SUCCESS && handles && i < *count && i < capacity; i++) {
        size_t size = 0;
        driver.clGetKernelInfo(handles[i], CL_KERNEL_FUNCTION_NAME, 0, NULL, &size);
        SCOPED char *name = allocate_zeroed(size + 1);
        driver.clGetKernelInfo(handles[i], CL_KERNEL_FUNCTION_NAME, size, name, NULL);
        track_kernel(handles[i], program, name);
    }
    return error;
}

cl_int hook_clGetKernelInfo(cl_kernel handle, cl_kernel_info property, size_t size, void *value, size_t *needed)
{
    cl_int error = driver.clGetKernelInfo(handle, property, size, value, needed);
    bool tells_program = session.reuses_builds && error == CL_SUCCESS && property == CL_KERNEL_PROGRAM && value;
    struct kernel *kernel = tells_program ? find_kernel(handle) : NULL;
    if (kernel)
        memcpy(value, &kernel->program->handle, sizeof(cl_program));
    return error;
}

cl_kernel hook_clCloneKernel(cl_kernel original, cl_int *error)
{
    cl_kernel handle = driver.clCloneKernel(original, error);
    track_clone(handle, original);
    return handle;
}
