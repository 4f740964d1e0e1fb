/* Logs digests of the data that a program reads back from the device, so that runs can be compared by that data.
   tuner/layer/logs.py reads the log. */
#pragma once

#include <stdbool.h>

#include "../3_tracking/launch.h"

/* Records the launches and reads that have ended. No driver is safe to call at exit, so every wait leads here. */
void after_waiting(void);

/* For a program that reads nothing itself: reads the buffers of a launch that has just been enqueued, if it is its kernel's last.
   `event` is the one that the program asked for, or NULL. */
void digest_arguments(const struct launch *launch, const cl_event *event);

/* Whether this thread is in one of the program's event callbacks, where nothing may wait for the device. */
bool is_in_callback(void);
