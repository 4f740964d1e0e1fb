/* Reads the times of events, and judges from the first of them whether a device's are of any use. */
#pragma once

#include "../3_tracking/devices.h"

/* For a launch that has ended. `sent_ns` is the host's time before its enqueue, or 0 if that is not known. False if
   it has no times that can be believed. */
bool read_event_times(struct device *device, cl_event event, uint64_t sent_ns, uint64_t *start_ns, uint64_t *end_ns);

/* For good. It tells the user, once. */
void give_up_event_times(struct device *device);
