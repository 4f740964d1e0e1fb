/* The hooks that release a queue or wait for one, which is when times and results are ready. */
#include "../3_tracking/devices.h"
#include "../4_measure/profile.h"
#include "../4_measure/reads.h"
#include "queue_creation.h"

cl_int hook_clReleaseCommandQueue(cl_command_queue queue)
{
    forget_queue(queue);
    note_queue_release(queue);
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
