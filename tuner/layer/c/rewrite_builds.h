/* Builds a rewrite's program, and keeps its binary on disk for later runs. */
#pragma once

#include "rewrites.h"

/* NULL if the driver does not build it. */
cl_program build_rewrite(cl_context context, const struct device *device, const struct rewrite *rewrite);
