/* The programs and kernels that are built from rewrites. Each is built once for a context, and goes when the
   program has released that context and the originals, so that it keeps no context alive. */
#pragma once

#include "binary_cache.h"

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
    /* The last argument of a rewrite with a formula. Zeros until it is set. */
    cl_uint extents[4];
    struct set_argument arguments[];
};

enum substitution { SUBSTITUTE_READY, LEFT_TO_ORIGINAL, BUILD_DEFERRED, SUBSTITUTE_REFUSED };

/* Builds the rewrite once its launches will repay that, or its cached binary costs next to nothing to load.
   The original runs while another thread is at it. */
enum substitution acquire_substitute(const struct launch *launch, struct rewrite *rewrite,
                                     struct substitute **substitute);
void release_substitute(struct substitute *substitute);

/* Rewrites of several launches may share their source, and so their kernels, but not their batch modifier. */
void set_substitute_modifier(struct substitute *substitute, cl_int batch_modifier);

/* The program's own references. The driver's count also holds ours. */
void note_new_context(cl_context handle);
void note_context_retain(cl_context handle);
void note_context_release(cl_context handle);
