/* The library's part in finding the source of cached binaries, which tuner/layer/source_search.py leads. It
   adds to the log of the files that the program uses. */
#pragma once

#include "origin.h"

/* During a capture: the driver is about to get a binary. The files that are opened from here on are not its cache. */
void log_loading(void);

/* The driver has taken it, and no source is known. */
void log_unknown_binary(program_key identity, const unsigned char *binary, size_t size);

/* Whether this is the second run, in which the program's cache is hidden. */
bool is_searching_for_sources(void);

/* In that run: the binary was built from `origin`. Ends the run once every wanted binary has been. */
void log_built_binary(const struct origin *origin, const unsigned char *binary, size_t size);
