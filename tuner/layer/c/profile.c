#include "profile.h"

#include <pthread.h>
#include <time.h>

#include "devices.h"
#include "reads.h"
#include "session.h"
#include "support.h"

enum { MOST_UNCOLLECTED = 256, MOST_TIMINGS = 4 << 20 };

struct timing {
    uint64_t id, scalars, enqueued_ns, duration_ns;
};

struct watched {
    cl_event event;
    struct timing timing;
    struct watched *next;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct watched *waiting;
static size_t waiting_count, collect_at = MOST_UNCOLLECTED;

uint64_t now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000ull + now.tv_nsec;
}

/* True once it is time to collect. */
static bool add(struct watched *watched)
{
    pthread_mutex_lock(&lock);
    watched->next = waiting;
    waiting = watched;
    bool is_due = ++waiting_count >= collect_at;
    pthread_mutex_unlock(&lock);
    return is_due;
}

void watch_launch(cl_event event, uint64_t id, uint64_t scalars)
{
    if (session.counters->timed++ >= MOST_TIMINGS)
        driver.clReleaseEvent(event);
    else if (add(copy_bytes(&(struct watched){event, {id, scalars, now_ns(), 0}, NULL}, sizeof(struct watched))))
        collect_timings();
}

void collect_timings(void)
{
    if (!session.profile_path)
        return;
    pthread_mutex_lock(&lock);
    struct watched *list = waiting;
    SCOPED struct timing *ended = allocate_zeroed(waiting_count * sizeof *ended);
    waiting = NULL;
    waiting_count = 0;
    pthread_mutex_unlock(&lock);
    size_t count = 0;
    for (struct watched *each; (each = list);) {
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
            ended[count++] = each->timing;
        }
        driver.clReleaseEvent(each->event);
        free(each);
    }
    pthread_mutex_lock(&lock);
    collect_at = 2 * waiting_count + MOST_UNCOLLECTED;
    pthread_mutex_unlock(&lock);
    if (count)
        append_to_file(session.profile_path, ended, count * sizeof *ended);
}

/* A queue that records is left as the program made it. */
static cl_command_queue_properties with_profiling(cl_command_queue_properties flags)
{
    return session.profile_path && !(flags & QUEUE_RECORDABLE_QCOM) ? flags | CL_QUEUE_PROFILING_ENABLE : flags;
}

cl_command_queue hook_clCreateCommandQueue(cl_context context, cl_device_id device,
                                           cl_command_queue_properties properties, cl_int *error)
{
    return driver.clCreateCommandQueue(context, device, with_profiling(properties), error);
}

cl_command_queue hook_clCreateCommandQueueWithProperties(cl_context context, cl_device_id device,
                                                         const cl_queue_properties *given, cl_int *error)
{
    if (!session.profile_path)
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

void after_waiting(void)
{
    collect_timings();
    collect_reads();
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
