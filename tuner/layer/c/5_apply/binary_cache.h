/* Builds a rewrite's program or the user's own, and keeps its binary on disk for later runs. */
#pragma once

#include "../3_tracking/programs.h"
#include "table.h"

/* NULL if the driver does not build it. */
cl_program build_rewrite(cl_context context, const struct device *device, const struct rewrite *rewrite);

/* As clBuildProgram, after `track_build`. Only a program of one device is reused. */
cl_int build_or_reuse(struct program *program, cl_uint count, const cl_device_id *devices, const char *options);

/* Puts a binary that another process built in the cache, so that the rewrite with this digest is not compiled. */
void keep_rewrite_binary(const struct device *device, uint64_t digest, const void *binary, size_t size);

enum caching { NOT_CACHEABLE, CACHED_ONCE_BUILT, CACHED };

enum caching caching_of(const struct device *device, uint64_t digest);
