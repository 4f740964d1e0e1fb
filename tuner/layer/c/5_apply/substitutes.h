/* The programs and kernels that are built from rewrites. They go when the original program does, so that they
   keep no context alive. */
#pragma once

#include "table.h"

struct set_argument {
    enum argument_kind kind;
    size_t size;
    uint64_t serial, bytes;
};

/* A kernel's arguments are not safe to set from two threads, so each launch has one of these to itself. */
struct substitute {
    cl_kernel handle;
    struct substitute_program *owner;
    struct substitute *next;
    cl_int batch_modifier;
    struct set_argument arguments[];
};

/* Puts a binary that another process built in the cache, so that the rewrite with this digest is not compiled. */
void keep_rewrite_binary(const struct device *device, uint64_t digest, const void *binary, size_t size);

/* Builds the rewrite if need be. NULL if that fails, and while another thread is at it. */
struct substitute *acquire_substitute(cl_kernel handle, const struct kernel *kernel, const struct device *device,
                                      struct rewrite *rewrite);
void release_substitute(struct substitute *substitute);

/* Rewrites of several launches may share their source, and so their kernels, but not their batch modifier. */
void set_substitute_modifier(struct substitute *substitute, cl_int batch_modifier);
