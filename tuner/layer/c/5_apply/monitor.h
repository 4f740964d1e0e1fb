/* Times an action against the original launch now and then, and sets it aside for arguments on which it loses.
   It never waits for the device, and runs no launch twice. */
#pragma once

#include "table.h"

/* How one launch is to run. */
struct turn {
    enum arm arm;
    /* The original runs because the action has lost, and not for a comparison. */
    bool is_set_aside;
    /* `end_turn` then needs the launch's event. */
    bool is_timed;
    /* Times are overdue, as in a program that waits through no call of ours. */
    bool collects;
    struct monitor *monitor;
    uint64_t label;
};

/* For an action that would change the launch. False if only its guards can keep it from a loss. */
bool can_monitor(const struct action *action, bool is_queue_timeable);

struct turn take_turn(const struct launch *launch, struct action *action);

/* Takes over a reference to `event`, which is NULL unless the launch is timed and was enqueued as its turn said. */
void end_turn(const struct turn *turn, cl_event event);
