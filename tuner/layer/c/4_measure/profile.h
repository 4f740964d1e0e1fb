/* Times each launch on the device, inside the program. tuner/layer/logs.py reads what this writes. */
#pragma once

#include "../1_base/driver.h"

/* Takes over a reference to the launch's event. `id` and `scalars` say what was launched. */
void time_launch(cl_event event, uint64_t id, uint64_t scalars);

/* Records the launches that have ended. */
void collect_timings(void);
