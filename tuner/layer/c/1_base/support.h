/* The C library made convenient: small allocations, whole files and the clock. A new file is for its owner alone. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>

#include "../../../devices/c/clock.h"

/* For bookkeeping only: these end the program if memory has run out. */
void *checked(void *allocation);
void *allocate_zeroed(size_t size);
void *copy_bytes(const void *data, size_t size);
char *format(const char *pattern, ...) __attribute__((format(printf, 1, 2)));

/* A regular file's contents with a zero byte after them, or NULL with errno set. */
char *read_file(const char *path, size_t *size);

/* False with errno set on failure. Passing the limit on a file's size sends the program no signal. */
bool write_all(int file, const void *data, size_t size);

/* In one piece, among those of other threads and processes. */
bool append_to_file(const char *path, const void *data, size_t size);

/* Others see the whole file or none of it. */
bool write_file(const char *path, const void *data, size_t size);

static inline void free_pointee(void *pointer) { free(*(void **)pointer); }

/* Frees the variable when it goes out of scope. */
#define SCOPED __attribute__((cleanup(free_pointee)))
