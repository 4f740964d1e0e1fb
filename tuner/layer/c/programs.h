/* Follows each program from its creation to its release, and gives it its keys. */
#pragma once

#include "driver.h"
#include "origin.h"

enum { MAX_KEYS = 16 };

/* The first is the program's identity: its source key, where that is known. */
struct keys {
    size_t count;
    program_key all[MAX_KEYS];
};

/* While a program has kernels it cannot be rebuilt, so their launches may read the first group freely. */
struct program {
    cl_program handle;
    char *source, *options;
    struct origin origin;
    bool from_binary, allows_non_uniform;
    /* Its devices were built with different options, so its binaries do not all come from `origin`. */
    bool has_mixed_builds;
    /* Set if it has just one, and its kernels are not made inside a callback, where no build may start. */
    const struct device *only_device;

    struct keys keys;
    bool binaries_keyed, release_postponed;
    size_t owners, kernels;
    /* Its kernels' rewrites. substitutes.c guards the list. */
    struct rebuilt *rebuilt;
};

/* The record for a new kernel's program, which lasts until `detach_program`. */
struct program *attach_program(cl_program handle);
void detach_program(struct program *program);

/* `with_binaries` asks the driver for them once, if their keys are not known: that can be slow. */
struct keys program_keys(struct program *program, bool with_binaries);
