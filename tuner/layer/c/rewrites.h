/* Launches a rewritten kernel in place of the original, where all that it assumes holds. */
#pragma once

#include <stdatomic.h>

#include "../../table/rule.h"
#include "launch.h"

/* For each parameter. */
enum { TAKES_VALUE = 'v', TAKES_SAMPLER = 's', TAKES_MEMORY = 'm', TAKES_DISTINCT_MEMORY = 'd' };

struct rewrite {
    size_t global_size[3], lws[3];
    const char *parameters, *options, *driver_version;
    bool zero_offset;
    /* Only its scalars and its batch modifier are used. */
    lwstune_entry assumed;
    const char **pieces;
    size_t piece_count;
    /* Of the source and the options. */
    uint64_t digest;
    _Atomic bool refused;
    /* Another of the same kernel. */
    struct rewrite *sibling;
};

static inline bool may_run(const struct rewrite *rewrite, const struct device *device)
{
    return !rewrite->refused && device->driver_in_table &&
           strcmp(device->driver_in_table, rewrite->driver_version) == 0;
}

enum substitution { SUBSTITUTED, LEFT_TO_ORIGINAL, SUBSTITUTE_REFUSED };

/* For a launch that the rewrite's entry applies to. */
enum substitution enqueue_rewritten(const struct launch *launch, struct rewrite *rewrite);
