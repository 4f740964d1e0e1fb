/* Tracks each program from its creation to its release, and gives it its keys. */
#pragma once

#include "../2_origins/origin.h"
#include "devices.h"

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

/* Runs with no lock held, once the program and all of its kernels are released. */
struct release_callback {
    void (*function)(void *data);
    void *data;
};

/* While a program has kernels it cannot be rebuilt, so their launches may read the first groups freely. */
struct program {
    cl_program handle;
    char *source;
    bool from_binary;
    /* If set, an earlier run's binary was loaded into this, and `handle` itself was not built. */
    cl_program reused;
    /* The latest first. There is always one. */
    struct build *builds;

    bool release_deferred;
    size_t references, kernels;
    /* Whoever builds something that must go with the program sets this, and guards it. */
    struct release_callback on_release;
};

/* NULL if it was made by a call that is not hooked, and has no kernel yet. */
struct program *find_program(cl_program handle);

/* The handle that has the program's code: its own, unless a build was reused. */
cl_program built_handle(cl_program handle);

/* Call it before the driver's build, whose callback may already create kernels. */
void track_build(cl_program handle, cl_uint device_count, const cl_device_id *devices, const char *options,
                 size_t embedded_count, const struct embedded_header *embedded);

/* The record for a new kernel's program, which lasts until `detach_program`. */
struct program *attach_program(cl_program handle);
void detach_program(struct program *program);

struct build *build_for(const struct program *program, cl_device_id device);

/* `with_binaries` asks the driver for them once, if their keys are not known: that can be slow. */
struct keys program_keys(struct program *program, cl_device_id device, bool with_binaries);
