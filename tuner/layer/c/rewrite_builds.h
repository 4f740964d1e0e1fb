/* Builds a rewrite's program, and keeps its binary on disk for later runs. */
#pragma once

#include "rewrites.h"

/* For the launch's context and device. NULL if the driver does not build it. */
cl_program build_rewrite(const struct launch *launch, const struct rewrite *rewrite);
