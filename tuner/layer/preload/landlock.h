#pragma once

#include <stddef.h>

/* Has the kernel refuse any other write by this process and its children, such as one by a static program, which no
   preloaded library sees. It does nothing where the kernel has no Landlock. */
void forbid_writes_outside(const char *const *paths, size_t count);
