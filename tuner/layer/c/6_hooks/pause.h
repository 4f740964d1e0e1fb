/* Holds the program at a launch, and meanwhile serves the device interface in the program's own context. */
#pragma once

#include "../3_tracking/launch.h"

/* From LWSTUNE_PAUSE, which tuner/devices/pauses.py writes. */
struct pause_limits {
    /* Zero lets a pause last as long as the tuner likes, but only at the `launches` whose ids are listed. */
    uint64_t longest_ns;
    uint64_t percent_of_time;
    /* For the commands before the launch to end, and for the tuner's next message. */
    uint64_t ready_ns, silence_ns;
    const char *launches;
};

const struct pause_limits *pause_limits(void);

enum { MOST_COMPARED_ARGUMENTS = 64 };

/* Of a distinct launch in this process, so far. */
struct launch_counts {
    uint64_t count, time_ns;
    /* A bit for each scalar that has changed. */
    uint64_t varying;
};

/* The launch is offered again once both its count and its time have come this far. */
struct next_offer {
    uint64_t count, time_ns;
};

struct offer {
    const struct launch *launch;
    program_key identity;
    uint64_t id;
    struct launch_counts counts;
    /* Of all launches. */
    uint64_t total_ns;
    struct next_offer next;
};

/* True if the tuner has answered, and so may have set `offer->next`. */
bool pause_at(struct offer *offer);

/* Another thread's launches would spoil the times that are being taken. */
void wait_for_other_pause(void);
