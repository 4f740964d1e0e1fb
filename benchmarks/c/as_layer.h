/* The entry points of a benchmark's layer. The file that includes this defines `install`. */
#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl_icd.h>

static const cl_icd_dispatch *next;
static void install(cl_icd_dispatch *hooks);

cl_int clGetLayerInfo(cl_uint property, size_t room, void *value, size_t *needed)
{
    enum { LAYER_API_VERSION = 0x4240 };
    if (property != LAYER_API_VERSION)
        return CL_INVALID_VALUE;
    if (value)
        *(cl_uint *)value = 100;
    if (needed)
        *needed = sizeof(cl_uint);
    return CL_SUCCESS;
}

cl_int clInitLayer(cl_uint count, const cl_icd_dispatch *target, cl_uint *length, const cl_icd_dispatch **own)
{
    static cl_icd_dispatch hooks;
    next = target;
    install(&hooks);
    *length = sizeof hooks / sizeof(void *);
    *own = &hooks;
    return CL_SUCCESS;
}

cl_int clInitLayerWithProperties(cl_uint count, const cl_icd_dispatch *target, cl_uint *length,
                                 const cl_icd_dispatch **own, const void *properties)
{
    return clInitLayer(count, target, length, own);
}

cl_int clDeinitLayer(void) { return CL_SUCCESS; }
