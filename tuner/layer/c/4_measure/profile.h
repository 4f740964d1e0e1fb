/* Times each launch on the device, inside the program. tuner/layer/logs.py reads what this writes. */
#pragma once

#include "host_clock.h"

struct timing {
    /* `id` and `detail` say what was launched. `start_ns` is by the clock that timed it. */
    uint64_t id, detail, enqueued_ns, start_ns, duration_ns;
};

typedef void timing_callback(const struct timing *);

/* How one launch is being timed. With only a `device`, nothing but its event times will do. */
struct timer {
    struct device *device;
    cl_command_queue queue;
    uint64_t sent_ns;
    struct stopwatch *stopwatch;
};

/* Before a launch that needs a time even where events have none. `time_launch` or `cancel_timer` must follow. */
void start_timer(struct timer *timer, struct launch *launch);

void cancel_timer(const struct timer *timer);

/* Takes over a reference to the launch's event. Its time goes to `on_end`, or without one to the profile.
   `on_end` also hears of a launch that failed or has no time, with a duration of 0. */
void time_launch(const struct timer *timer, cl_event event, timing_callback *on_end, uint64_t id, uint64_t detail);

/* Records the launches that have ended. */
void collect_timings(void);
