/* Lets `lwstune acl` see which sizes a program asks for, while the driver gets those of the first run. */
#pragma once

#include "../3_tracking/launch.h"

/* The size to enqueue with, which may lie in `storage`. Ends the process rather than let an unchecked one pass. */
const size_t *replayed_size(const struct launch *launch, size_t storage[static 3]);
