/* Launches a rewritten kernel in place of the original, where all that it assumes holds. */
#pragma once

#include "substitutes.h"

/* For a launch that meets the action's guards. Only that of distinct buffers is left to test. A substitute that is
   ready holds the launch's arguments, and must be released. */
enum substitution prepare_substitute(const struct launch *launch, const struct action *action,
                                     struct substitute **substitute);

cl_int enqueue_substitute(const struct launch *launch, const struct rewrite *rewrite,
                          const struct substitute *substitute);
