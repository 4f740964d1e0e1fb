/* Turns profiling on for the program's queues where launches must be timed, and hides that from the program. */
#pragma once

#include "../1_base/driver.h"

/* Call it before the driver's own release. */
void note_queue_release(cl_command_queue queue);
