/* What the parts of the stand-in share. Only the stand-in is built from the files stand_in*.c. */
#pragma once

#include <stdbool.h>

#include "driver.h"

/* Marks this library, so that it never forwards to itself. */
EXPORT extern const char lwstune_stand_in[];

/* The C library's dlsym, not ours. */
void *find_symbol(void *library, const char *name);

/* The library that LWSTUNE_VENDOR names, with the hooks leading to it. NULL, with one message, if it fails. */
void *open_vendor(void);

bool is_in_stand_in(const void *address);

/* One launcher was started by another, whose stand-in comes first and does all the work. */
static inline bool is_second_stand_in(void) { return !is_in_stand_in(lwstune_stand_in); }

/* The program's launches will come to us; or it has found clEnqueueNDRangeKernel somewhere else. */
void note_reached(void);
void note_other_library(const void *function);
