/* A layer that drops every launch, so that the driver's noise does not hide what ours costs. */
#include "as_layer.h"

static cl_int drop(cl_command_queue queue, cl_kernel kernel, cl_uint axes, const size_t *offset,
                   const size_t *global, const size_t *local, cl_uint count, const cl_event *waits,
                   cl_event *event)
{
    return CL_SUCCESS;
}

static void install(cl_icd_dispatch *hooks) { hooks->clEnqueueNDRangeKernel = drop; }
