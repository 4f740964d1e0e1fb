/* Finds every file that a source could include. There is no preprocessor here, so it finds too many rather
   than too few; whoever reads a capture checks with a real one that none is missing. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct header {
    char *real_path, *text;
    /* The paths that led to it, as pieces of JSON. */
    char *paths;
    /* Whether it would be found from any working folder. */
    bool has_absolute_path;
};

struct scan {
    /* Of the source, the headers, and the options other than -I. */
    uint64_t hash;
    size_t header_count;
    struct header *headers;
    /* `has_includes` holds even if no file was found. */
    bool has_includes, is_truncated;
};

struct scan scan_source(const char *source, const char *options);
void free_scan(struct scan *scan);
