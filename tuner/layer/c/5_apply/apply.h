/* Gives a launch the size, the batch modifier or the rewrite from the table. */
#pragma once

#include "../3_tracking/launch.h"

/* `entry_id` gets what a profile knows the launch's entry by, or 0. */
cl_int enqueue_tuned(const struct launch *launch, uint64_t *entry_id);
