/* What a program was built from, and the keys by which it is recognised in a later run. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Odd for a binary and even for source. Zero is no key. */
typedef uint64_t program_key;

static inline bool is_binary_key(program_key key) { return key & 1; }
static inline program_key as_source_key(uint64_t hash) { return hash & ~(uint64_t)1; }

program_key key_of_binary(const unsigned char *binary, size_t size);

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
