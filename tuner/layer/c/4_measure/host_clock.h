/* Times a launch with the host's clock, from callbacks. It waits for nothing, since the launch may depend on what
   the program does next. */
#pragma once

#include "../3_tracking/launch.h"

struct stopwatch;

/* Call it before the launch is enqueued. It notes when all that the launch waits for has ended. */
struct stopwatch *start_stopwatch(const struct launch *launch);

/* For the launch that has just been enqueued. */
void stop_at_end_of(struct stopwatch *stopwatch, cl_command_queue queue, cl_event event);

/* For a launch that has ended, and that went to the driver at `sent_ns`. */
void read_stopwatch(const struct stopwatch *stopwatch, uint64_t sent_ns, uint64_t *start_ns, uint64_t *end_ns);

/* It may be NULL. */
void release_stopwatch(struct stopwatch *stopwatch);
