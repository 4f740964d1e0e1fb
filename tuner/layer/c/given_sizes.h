/* Would the driver accept the local size that the program gave? One that it would refuse is never replaced, since
   programs search for a size by the errors. tuner/wrapping/lookup.py asks the same. */
#pragma once

#include "table.h"

/* Only the limits: rule.h tests that the size divides. False if that is not certain. */
bool is_within_limits(const struct launch *launch, const struct entry *entry);

/* For a launch that ran as written. NVIDIA's driver runs larger groups than it says a kernel allows. */
void note_accepted(const struct launch *launch, const struct entry *entry);
