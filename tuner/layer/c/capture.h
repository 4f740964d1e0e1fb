/* Records each distinct launch, with its inputs for up to three sets of scalars in each run. */
#pragma once

#include "launch.h"

/* Returns the launch's id. If it sets `*gate`, the kernel must wait for that event, which the caller
   then releases. */
uint64_t capture_launch(const struct launch *launch, cl_event *gate);
