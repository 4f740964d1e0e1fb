/* Times each launch on the device, inside the program. tuner/layer/logs.py reads what this writes. */
#pragma once

#include "../1_base/driver.h"

struct timing {
    /* `id` and `detail` say what was launched. `start_ns` is by the device's clock. */
    uint64_t id, detail, enqueued_ns, start_ns, duration_ns;
};

typedef void timing_callback(const struct timing *);

/* Takes over a reference to the launch's event. Its time goes to `on_end`, or without one to the profile.
   `on_end` also hears of a launch that failed or has no time, with a duration of 0. */
void time_launch(cl_event event, timing_callback *on_end, uint64_t id, uint64_t detail);

/* Records the launches that have ended. */
void collect_timings(void);
