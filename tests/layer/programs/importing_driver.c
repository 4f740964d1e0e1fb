/* Adds cl_arm_import_memory to a real driver: as a layer, and as a vendor's library that is linked against
   the real one. Nothing but a kernel may touch what was imported. */
#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl_icd.h>
#include <string.h>

#ifdef REAL_LIBRARY
#include <dlfcn.h>
#define REAL(name) ((__typeof__(name) *)dlsym(dlopen(REAL_LIBRARY, RTLD_LAZY), #name))
#else
static const cl_icd_dispatch *next;
#define REAL(name) next->name
#endif

static cl_mem imported;

cl_mem clImportMemoryARM(cl_context context, cl_mem_flags flags, const cl_import_properties_arm *properties,
                         void *memory, size_t size, cl_int *error)
{
    return imported = REAL(clCreateBuffer)(context, flags | CL_MEM_USE_HOST_PTR, size, memory, error);
}

cl_int clEnqueueReadBuffer(cl_command_queue queue, cl_mem buffer, cl_bool blocks, size_t offset, size_t size,
                           void *to, cl_uint count, const cl_event *events, cl_event *event)
{
    if (buffer == imported)
        return CL_INVALID_OPERATION;
    return REAL(clEnqueueReadBuffer)(queue, buffer, blocks, offset, size, to, count, events, event);
}

cl_int clEnqueueCopyBuffer(cl_command_queue queue, cl_mem from, cl_mem to, size_t from_offset, size_t to_offset,
                           size_t size, cl_uint count, const cl_event *events, cl_event *event)
{
    if (from == imported)
        return CL_INVALID_OPERATION;
    return REAL(clEnqueueCopyBuffer)(queue, from, to, from_offset, to_offset, size, count, events, event);
}

/* Many drivers answer only for a program that was built with -cl-kernel-arg-info. */
cl_int clGetKernelArgInfo(cl_kernel kernel, cl_uint index, cl_kernel_arg_info property, size_t size, void *value,
                          size_t *needed)
{
    return CL_KERNEL_ARG_INFO_NOT_AVAILABLE;
}

void *clGetExtensionFunctionAddressForPlatform(cl_platform_id platform, const char *name)
{
    return strcmp(name, "clImportMemoryARM") == 0 ? clImportMemoryARM : NULL;
}

#ifndef REAL_LIBRARY
cl_int clGetLayerInfo(cl_uint property, size_t size, void *value, size_t *needed)
{
    if (value)
        *(cl_uint *)value = 100;
    return CL_SUCCESS;
}

cl_int clInitLayer(cl_uint count, const cl_icd_dispatch *target, cl_uint *own_count, const cl_icd_dispatch **own)
{
    static const cl_icd_dispatch calls = {
        .clEnqueueReadBuffer = clEnqueueReadBuffer,
        .clEnqueueCopyBuffer = clEnqueueCopyBuffer,
        .clGetKernelArgInfo = clGetKernelArgInfo,
        .clGetExtensionFunctionAddressForPlatform = clGetExtensionFunctionAddressForPlatform,
    };
    next = target;
    *own_count = sizeof calls / sizeof(void *);
    *own = &calls;
    return CL_SUCCESS;
}
#endif
