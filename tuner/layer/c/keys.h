/* The names by which a program is recognised in a later run. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Odd for a binary and even for source. Zero is no key. */
typedef uint64_t program_key;

static inline bool is_binary_key(program_key key) { return key & 1; }
static inline program_key as_source_key(uint64_t hash) { return hash & ~(uint64_t)1; }

/* tuner/layer/aliases.py repeats this for the binaries that it finds in caches. */
program_key key_of_binary(const unsigned char *binary, size_t size);
