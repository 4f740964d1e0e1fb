/* Times each launch on the device, inside the program. tuner/layer/timings.py reads what this writes. */
#pragma once

#include "launch.h"

uint64_t now_ns(void);

/* Takes over a reference to the launch's event. `id` and `scalars` say what was launched. */
void watch_launch(cl_event event, uint64_t id, uint64_t scalars);

/* Records the launches that have ended. */
void collect_timings(void);

/* Records the launches and reads that have ended. No driver is safe to call at exit, so every wait leads here. */
void after_waiting(void);
