/* Lets `lwstune acl` see which sizes a program asks for, while the driver gets those of the first run. */
#pragma once

#include "launch.h"

/* The size to enqueue with, which may lie in `room`. Ends the process rather than let an unchecked one pass. */
const size_t *checked_size(const struct launch *launch, size_t room[static 3]);
