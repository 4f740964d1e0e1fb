/* What a program was built from. */
#pragma once

#include "keys.h"

struct origin {
    /* A source key, or zero if the origin is not known. */
    program_key key;
    bool has_includes, allows_non_uniform;
    /* As docs/reference/capture-format.md describes it, or NULL outside a capture. The holder frees it. */
    char *json;
};

/* A header that is given to clCompileProgram. */
struct embedded_header {
    const char *name, *text;
};

bool options_allow_non_uniform(const char *options);

struct origin origin_of_source(const char *source, const char *options, size_t embedded_count,
                               const struct embedded_header *embedded);
struct origin origin_of_link(const char *options, size_t part_count, const struct origin *parts);
