#include "profile.h"

#include <pthread.h>

#include "../1_base/session.h"
#include "../1_base/support.h"
#include "event_times.h"

enum { MAX_UNCOLLECTED = 256, MAX_TRIED = 32, MAX_TIMINGS = 4 << 20 };

struct pending_launch {
    struct timer timer;
    cl_event event;
    timing_callback *on_end;
    struct timing timing;
    bool has_run, has_time;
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

void start_timer(struct timer *timer, struct launch *launch)
{
    bool needs_host = launch->device->event_times == USELESS_TIMES;
    *timer = (struct timer){launch->device, launch->queue, 0, needs_host ? start_stopwatch(launch) : NULL};
    launch->sent_ns = &timer->sent_ns;
}

void cancel_timer(const struct timer *timer) { release_stopwatch(timer->stopwatch); }

void time_launch(const struct timer *timer, cl_event event, timing_callback *on_end, uint64_t id, uint64_t detail)
{
    if (!on_end && session.counters->timed++ >= MAX_TIMINGS) {
        cancel_timer(timer);
        driver.clReleaseEvent(event);
        return;
    }
    if (timer->stopwatch)
        stop_at_end_of(timer->stopwatch, timer->queue, event);
    struct pending_launch launch = {*timer, event, on_end, .timing = {id, detail, now_ns(), 0, 0}};
    /* The sooner a device's event times are judged, the fewer launches have to share one time. */
    bool is_on_trial = timer->sent_ns && timer->device->event_times == UNTRIED_TIMES && waiting_count < MAX_TRIED;
    if (add(copy_bytes(&launch, sizeof launch)) || is_on_trial)
        collect_timings();
}

static void read_time(struct pending_launch *launch)
{
    const struct timer *timer = &launch->timer;
    uint64_t start_ns, end_ns;
    if (timer->stopwatch)
        read_stopwatch(timer->stopwatch, timer->sent_ns, &start_ns, &end_ns);
    else if (!read_event_times(timer->device, launch->event, timer->sent_ns, &start_ns, &end_ns))
        return;
    launch->has_time = true;
    launch->timing.start_ns = start_ns;
    launch->timing.duration_ns = end_ns - start_ns;
}

/* Gives those that have ended, with their times, and puts the others back. */
static struct pending_launch *take_ended(struct pending_launch *list)
{
    struct pending_launch *ended = NULL, **last = &ended;
    for (struct pending_launch *each; (each = list);) {
        list = each->next;
        cl_int status = -1;
        if (QUERY(clGetEventInfo, each->event, CL_EVENT_COMMAND_EXECUTION_STATUS, status) && status > CL_COMPLETE) {
            add(each);
            continue;
        }
        if ((each->has_run = status == CL_COMPLETE))
            read_time(each);
        each->next = NULL;
        *last = each;
        last = &each->next;
    }
    return ended;
}

/* It was enqueued before the device's event times were known to be useless. */
static bool lacks_stopwatch(const struct pending_launch *launch)
{
    const struct timer *timer = &launch->timer;
    return launch->has_run && timer->sent_ns && !timer->stopwatch && timer->device->event_times == USELESS_TIMES;
}

/* Such launches get equal parts of the time since the first of them was sent. */
static void share_wall_time(struct pending_launch *ended)
{
    uint64_t now = now_ns(), first_ns = now, count = 0;
    for (const struct pending_launch *each = ended; each; each = each->next) {
        if (lacks_stopwatch(each)) {
            count++;
            first_ns = each->timer.sent_ns < first_ns ? each->timer.sent_ns : first_ns;
        }
    }
    for (struct pending_launch *each = ended; each; each = each->next) {
        if (lacks_stopwatch(each)) {
            each->has_time = true;
            each->timing.start_ns = each->timer.sent_ns;
            each->timing.duration_ns = (now - first_ns) / count;
        }
    }
}

void collect_timings(void)
{
    if (!waiting_count)
        return;
    pthread_mutex_lock(&lock);
    struct pending_launch *list = waiting;
    SCOPED struct timing *profiled = allocate_zeroed(waiting_count * sizeof *profiled);
    waiting = NULL;
    waiting_count = 0;
    pthread_mutex_unlock(&lock);
    list = take_ended(list);
    share_wall_time(list);
    size_t count = 0;
    for (struct pending_launch *each; (each = list);) {
        list = each->next;
        if (each->on_end)
            each->on_end(&each->timing);
        else if (each->has_time)
            profiled[count++] = each->timing;
        release_stopwatch(each->timer.stopwatch);
        driver.clReleaseEvent(each->event);
        free(each);
    }
    pthread_mutex_lock(&lock);
    collect_at = 2 * waiting_count + MAX_UNCOLLECTED;
    pthread_mutex_unlock(&lock);
    if (count)
        append_to_file(session.profile_path, profiled, count * sizeof *profiled);
}
