/* Counts and times each distinct launch, and offers those that are due to a tuner. */
#pragma once

#include "../4_measure/profile.h"

/* Pauses at the launch if it is due. Gives its id if its time is wanted, and otherwise 0. */
uint64_t offer_launch(const struct launch *launch);

/* Takes over a reference to the event of a launch whose time was wanted. */
void time_offered_launch(const struct timer *timer, cl_event event, uint64_t id);
