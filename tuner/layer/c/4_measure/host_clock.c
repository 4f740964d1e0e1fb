#include "host_clock.h"

#include "../1_base/support.h"

enum { COMPILING_NS = 5000000, BETWEEN_CALLBACKS_NS = 10000 };

struct stopwatch {
    _Atomic uint64_t ready_ns, running_ns, end_ns;
    /* The owner's, and one for each callback that is still to come. */
    _Atomic unsigned references;
};

typedef void CL_CALLBACK event_callback(cl_event event, cl_int status, void *stopwatch);

void release_stopwatch(struct stopwatch *stopwatch)
{
    if (stopwatch && --stopwatch->references == 0)
        free(stopwatch);
}

static void CL_CALLBACK note_ready(cl_event event, cl_int status, void *stopwatch)
{
    (void)event, (void)status;
    ((struct stopwatch *)stopwatch)->ready_ns = now_ns();
    release_stopwatch(stopwatch);
}

static void CL_CALLBACK note_running(cl_event event, cl_int status, void *stopwatch)
{
    (void)event, (void)status;
    ((struct stopwatch *)stopwatch)->running_ns = now_ns();
    release_stopwatch(stopwatch);
}

static void CL_CALLBACK note_end(cl_event event, cl_int status, void *stopwatch)
{
    (void)event, (void)status;
    ((struct stopwatch *)stopwatch)->end_ns = now_ns();
    release_stopwatch(stopwatch);
}

static void call_back(cl_event event, cl_int status, event_callback *callback, struct stopwatch *stopwatch)
{
    stopwatch->references++;
    if (!driver.clSetEventCallback || driver.clSetEventCallback(event, status, callback, stopwatch) != CL_SUCCESS)
        stopwatch->references--;
}

/* A driver may hold commands back until a flush, and then report the end of them all at once, as Mesa does. So the
   launch gets a flush on either side. */
struct stopwatch *start_stopwatch(const struct launch *launch)
{
    struct stopwatch *stopwatch = copy_bytes(&(struct stopwatch){.references = 1}, sizeof *stopwatch);
    cl_event marker;
    /* The marker gets no wait list, which would hold the queue up even if the launch were refused. */
    if (driver.clEnqueueMarker && driver.clEnqueueMarker(launch->queue, &marker) == CL_SUCCESS) {
        call_back(marker, CL_COMPLETE, note_ready, stopwatch);
        driver.clFlush(launch->queue);
        driver.clReleaseEvent(marker);
    }
    for (cl_uint i = 0; i < launch->wait_count; i++)
        call_back(launch->wait_list[i], CL_COMPLETE, note_ready, stopwatch);
    return stopwatch;
}

void stop_at_end_of(struct stopwatch *stopwatch, cl_command_queue queue, cl_event event)
{
    call_back(event, CL_RUNNING, note_running, stopwatch);
    call_back(event, CL_COMPLETE, note_end, stopwatch);
    if (driver.clFlush)
        driver.clFlush(queue);
}

void read_stopwatch(const struct stopwatch *stopwatch, uint64_t sent_ns, uint64_t *start_ns, uint64_t *end_ns)
{
    /* The program's wait may return before the callback has run. */
    *end_ns = stopwatch->end_ns ?: now_ns();
    /* In an out-of-order queue, the launch may overtake the marker. */
    uint64_t ready_ns = stopwatch->ready_ns;
    *start_ns = sent_ns < ready_ns && ready_ns < *end_ns ? ready_ns : sent_ns;
    /* PoCL compiles at a size's first launch, before that runs. But a driver may report it as running only at its end. */
    uint64_t running_ns = stopwatch->running_ns;
    if (running_ns > *start_ns + COMPILING_NS && running_ns + BETWEEN_CALLBACKS_NS < *end_ns)
        *start_ns = running_ns;
}
