/* The names by which a program is recognised in a later run. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Odd for a binary and even for source. Zero is no key. */
typedef uint64_t program_key;

static inline bool is_binary_key(program_key key) { return key & 1; }
static inline program_key as_source_key(uint64_t hash) { return hash & ~(uint64_t)1; }

/* Covers the source, the headers that it includes, and the options other than -I. Zero if the
   headers cannot be known. Sets `*has_headers` if the text alone would not build. */
program_key key_of_source(const char *source, const char *options, bool *has_headers);

program_key key_of_binary(const unsigned char *binary, size_t size);

/* Cuts off the random line that PyOpenCL appends to defeat the driver's cache. */
void drop_random_suffix(char *source);

/* Which source a binary came from, remembered across runs: some binaries differ at every build. */
void remember_alias(program_key binary, program_key source);
program_key recall_alias(program_key binary);
