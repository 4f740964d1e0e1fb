#include "profile.h"

#include <pthread.h>

#include "../1_base/session.h"
#include "../1_base/support.h"

enum { MAX_UNCOLLECTED = 256, MAX_TIMINGS = 4 << 20 };

struct pending_launch {
    cl_event event;
    timing_callback *on_end;
    struct timing timing;
    struct pending_launch *next;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct pending_launch *waiting;
static _Atomic size_t waiting_count;
static size_t collect_at = MAX_UNCOLLECTED;

/* True once it is time to collect. */
static bool add(struct pending_launch *launch)
{
    pthread_mutex_lock(&lock);
    launch->next = waiting;
    waiting = launch;
    bool is_due = ++waiting_count >= collect_at;
    pthread_mutex_unlock(&lock);
    return is_due;
}

void time_launch(cl_event event, timing_callback *on_end, uint64_t id, uint64_t detail)
{
    if (!on_end && session.counters->timed++ >= MAX_TIMINGS) {
        driver.clReleaseEvent(event);
        return;
    }
    struct pending_launch launch = {event, on_end, {id, detail, now_ns(), 0, 0}, NULL};
    if (add(copy_bytes(&launch, sizeof launch)))
        collect_timings();
}

void collect_timings(void)
{
    if (!waiting_count)
        return;
    pthread_mutex_lock(&lock);
    struct pending_launch *list = waiting;
    SCOPED struct timing *ended = allocate_zeroed(waiting_count * sizeof *ended);
    waiting = NULL;
    waiting_count = 0;
    pthread_mutex_unlock(&lock);
    size_t count = 0;
    for (struct pending_launch *each; (each = list);) {
        list = each->next;
        cl_int status = -1;
        cl_ulong start, end;
        if (QUERY(clGetEventInfo, each->event, CL_EVENT_COMMAND_EXECUTION_STATUS, status) && status > CL_COMPLETE) {
            add(each);
            continue;
        }
        if (status == CL_COMPLETE && QUERY(clGetEventProfilingInfo, each->event, CL_PROFILING_COMMAND_START, start) &&
            QUERY(clGetEventProfilingInfo, each->event, CL_PROFILING_COMMAND_END, end) && end >= start) {
            each->timing.duration_ns = end - start;
            each->timing.start_ns = start;
            if (!each->on_end)
                ended[count++] = each->timing;
        }
        if (each->on_end)
            each->on_end(&each->timing);
        driver.clReleaseEvent(each->event);
        free(each);
    }
    pthread_mutex_lock(&lock);
    collect_at = 2 * waiting_count + MAX_UNCOLLECTED;
    pthread_mutex_unlock(&lock);
    if (count)
        append_to_file(session.profile_path, ended, count * sizeof *ended);
}
