/* The hooks of command queues: a profile needs them to time their commands, and a wait is when results are ready. */
#include <string.h>

#include "../1_base/session.h"
#include "../3_tracking/devices.h"
#include "../4_measure/profile.h"
#include "../4_measure/reads.h"

/* A queue that records is left as the program made it. */
static cl_command_queue_properties with_profiling(cl_command_queue_properties flags)
{
    return session.times_launches && !(flags & QUEUE_RECORDABLE_QCOM) ? flags | CL_QUEUE_PROFILING_ENABLE : flags;
}

cl_command_queue hook_clCreateCommandQueue(cl_context context, cl_device_id device,
                                           cl_command_queue_properties properties, cl_int *error)
{
    return driver.clCreateCommandQueue(context, device, with_profiling(properties), error);
}

cl_command_queue hook_clCreateCommandQueueWithProperties(cl_context context, cl_device_id device,
                                                         const cl_queue_properties *given, cl_int *error)
{
    if (!session.times_launches)
        return driver.clCreateCommandQueueWithProperties(context, device, given, error);
    size_t length = 0;
    while (given && given[length])
        length += 2;
    cl_queue_properties properties[length + 3], flags = 0;
    size_t kept = 0;
    for (size_t i = 0; i < length; i += 2) {
        if (given[i] == CL_QUEUE_PROPERTIES) {
            flags |= given[i + 1];
        } else {
            properties[kept++] = given[i];
            properties[kept++] = given[i + 1];
        }
    }
    memcpy(properties + kept, (cl_queue_properties[]){CL_QUEUE_PROPERTIES, with_profiling(flags), 0}, 3 * sizeof flags);
    return driver.clCreateCommandQueueWithProperties(context, device, properties, error);
}

cl_int hook_clReleaseCommandQueue(cl_command_queue queue)
{
    forget_queue(queue);
    collect_timings();
    return driver.clReleaseCommandQueue(queue);
}

cl_int hook_clFinish(cl_command_queue queue)
{
    cl_int error = driver.clFinish(queue);
    after_waiting();
    return error;
}

cl_int hook_clWaitForEvents(cl_uint count, const cl_event *events)
{
    cl_int error = driver.clWaitForEvents(count, events);
    after_waiting();
    return error;
}
