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

/* What some of a program's devices, or all of them, were built with. */
struct build {
    /* None stands for all. */
    cl_uint device_count;
    cl_device_id *devices;
    char *options;
    struct origin origin;
    bool allows_non_uniform;
    struct build *earlier;

    struct keys keys;
    bool binaries_keyed;
};

/* While a program has kernels it cannot be rebuilt, so their launches may read the first groups freely. */
struct program {
    cl_program handle;
    char *source;
    bool from_binary;
    /* The latest first. There is always one. */
    struct build *builds;
    /* Set if it has just one, and its kernels are not made inside a callback, where no build may start. */
    const struct device *only_device;

    bool release_postponed;
    size_t owners, kernels;
    /* Its kernels' rewrites. substitutes.c guards the list. */
    struct rebuilt *rebuilt;
};

/* The record for a new kernel's program, which lasts until `detach_program`. */
struct program *attach_program(cl_program handle);
void detach_program(struct program *program);

struct build *build_for(const struct program *program, cl_device_id device);

/* `with_binaries` asks the driver for them once, if their keys are not known: that can be slow. */
struct keys program_keys(struct program *program, cl_device_id device, bool with_binaries);
