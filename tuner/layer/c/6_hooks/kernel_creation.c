/* The hooks that build programs and create kernels, which is when a kernel's rewrites are built too. */
#include "../1_base/session.h"
#include "../1_base/support.h"
#include "../3_tracking/kernels.h"
#include "../5_apply/substitutes.h"

cl_int hook_clBuildProgram(cl_program handle, cl_uint count, const cl_device_id *devices, const char *options,
                           void (*notify)(cl_program, void *), void *data)
{
    track_build(handle, count, devices, options, 0, NULL);
    cl_int error = driver.clBuildProgram(handle, count, devices, options, notify, data);
    struct program *program;
    cl_device_id only;
    /* A driver refuses the query if there are several devices. */
    if (error == CL_SUCCESS && !notify && session.table_path && (program = find_program(handle)) &&
        QUERY(clGetProgramInfo, handle, CL_PROGRAM_DEVICES, only)) {
        struct device *device = known_device(only);
        load_table(device);
        program->only_device = device;
    }
    return error;
}

static cl_kernel created(cl_kernel handle, const struct kernel *kernel)
{
    if (kernel)
        build_ahead(handle, kernel);
    return handle;
}

cl_kernel hook_clCreateKernel(cl_program program, const char *name, cl_int *error)
{
    cl_kernel handle = driver.clCreateKernel(program, name, error);
    return created(handle, track_kernel(handle, program, name));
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
        created(handles[i], track_kernel(handles[i], program, name));
    }
    return error;
}

cl_kernel hook_clCloneKernel(cl_kernel original, cl_int *error)
{
    cl_kernel handle = driver.clCloneKernel(original, error);
    return created(handle, track_clone(handle, original));
}
