/* Launches a rewritten kernel in place of the original, where all that it assumes holds. */
#pragma once

#include "table.h"

enum substitution { SUBSTITUTED, LEFT_TO_ORIGINAL, SUBSTITUTE_REFUSED };

/* For a launch that meets the action's guards. Only that of distinct buffers is left to test. */
enum substitution enqueue_rewritten(const struct launch *launch, const struct action *action);
