/* Launches a rewritten kernel in place of the original, where all that it assumes holds. */
#pragma once

#include "table.h"

enum substitution { SUBSTITUTED, LEFT_TO_ORIGINAL, SUBSTITUTE_REFUSED };

/* For a launch that the rewrite's entry applies to. */
enum substitution enqueue_rewritten(const struct launch *launch, struct rewrite *rewrite);
