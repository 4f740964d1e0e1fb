#include "event_times.h"

#include "../1_base/session.h"
#include "../1_base/support.h"

enum { COARSEST_TICK_NS = 10000000 };

void give_up_event_times(struct device *device)
{
    device->event_times = USELESS_TIMES;
    warn_once(NO_TIMES, "the driver gives no usable event times, so %s",
              session.times_launches ? "launches are timed with the host clock"
                                     : "entries apply without being compared with the original launch");
}

/* Mesa 22 gives every launch the start 2 and the end 3. A launch cannot outlast the wait for it. */
static bool is_plausible(uint64_t sent_ns, uint64_t start_ns, uint64_t end_ns)
{
    return end_ns > start_ns + 1 && (!sent_ns || end_ns - start_ns < 2 * (now_ns() - sent_ns) + COARSEST_TICK_NS);
}

bool read_event_times(struct device *device, cl_event event, uint64_t sent_ns, uint64_t *start_ns, uint64_t *end_ns)
{
    cl_ulong start = 0, end = 0;
    bool has_times = QUERY(clGetEventProfilingInfo, event, CL_PROFILING_COMMAND_START, start) &&
                     QUERY(clGetEventProfilingInfo, event, CL_PROFILING_COMMAND_END, end) && end >= start;
    /* The monitor may be reading an event that a profile reads too, which would look like a clock that stands still. */
    bool may_judge = sent_ns || !session.times_launches;
    if (may_judge && device->event_times == UNTRIED_TIMES) {
        uint64_t earlier_ns = atomic_exchange(&device->tried_start_ns, start);
        if (!has_times || !is_plausible(sent_ns, start, end) || start == earlier_ns)
            give_up_event_times(device);
        else if (earlier_ns)
            device->event_times = SOUND_TIMES;
    }
    *start_ns = start;
    *end_ns = end;
    return has_times && device->event_times != USELESS_TIMES;
}
