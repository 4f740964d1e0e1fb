/* Finds the action for a launch, or says why there is none. */
#pragma once

#include "table.h"

struct match {
    /* The one that applies to the launch, or NULL. */
    struct action *action;
    /* LWSTUNE_ILLEGAL if its size cannot be used after all. With no action, why the nearest one was refused. */
    lwstune_refusal refusal;
    /* The action's size for this launch. */
    size_t lws[3];
    /* One that would apply to the launch, if the driver were sure to accept it as written. */
    struct action *withheld;
    bool is_queue_timeable;
    /* An action was passed over because it cannot be monitored, and the integers of its addresses differ. */
    bool has_other_addresses;
    /* A rewrite was passed over because its launches may not repay its build. */
    bool rewrite_is_deferred;
};

/* `match` must be all zeros. */
void find_match(const struct launch *launch, struct match *match);

/* Whether the match's action changes the launch, and can be timed against it. */
bool is_monitored(const struct launch *launch, const struct match *match);

/* Moves on from a rewrite that could not run, to the next action that applies. */
void next_match(const struct launch *launch, struct match *match);

/* For a launch that ran as written. NVIDIA's driver runs larger groups than it says a kernel allows. */
void note_accepted(const struct launch *launch, const struct action *action);

/* The reasons for a miss. tuner/layer/misses.py has the words for each.
   The other codes are numbers: those of `lwstune_refusal`. */
#define MISS_NO_ENTRY "no-entry"
#define MISS_OTHER_PROGRAM "other-program"
#define MISS_LEFT_ALONE "left-alone"
#define MISS_LIMITS "limits"
#define MISS_REWRITE "rewrite"
#define MISS_BUILD_COST "build-cost"
#define MISS_SLOWER "slower"
#define MISS_ADDRESSES "addresses"

/* Only if the session asks for a log of misses. */
void note_miss(const struct launch *launch, const char *code);
