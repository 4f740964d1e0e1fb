/* Tracks each kernel and its arguments. */
#pragma once

#include <pthread.h>

#include "programs.h"

/* Outside a capture, handles are not looked up: buffers, images and samplers all count as ARG_SCALAR. */
enum argument_kind {
    ARG_UNSEEN,
    ARG_SVM,
    ARG_LOCAL,
    ARG_SCALAR,
    ARG_MEMORY,
    ARG_FOREIGN_MEMORY,
    ARG_SAMPLER
};

enum { KEPT_BYTES = 8 };

struct argument {
    enum argument_kind kind;
    size_t size;
    /* The handle of a memory object or sampler, or a copy of a scalar's bytes. Outside a capture, only a
       scalar that is too long for `bytes` has one. */
    void *value;
    /* What clSetKernelArg was given, if that fits, and then zeros. Kept outside a capture too. */
    unsigned char bytes[KEPT_BYTES];
    /* A null buffer can be set just as local memory is, and is then ARG_LOCAL. Only a capture finds out. */
    bool is_null_buffer;
    /* The driver has refused a later value. */
    bool was_refused;
};

static inline const void *argument_bytes(const struct argument *argument)
{
    return argument->size <= sizeof argument->bytes ? argument->bytes : argument->value;
}

/* Mali's work-group batch size modifier. It stays with a kernel, and the driver cannot be asked for it.
   All zeros to begin with, which is an unlocked mutex in every C library of Linux. */
struct batch_modifier {
    /* What the program last set. The kernel holds it at all times but during a launch that we change. */
    cl_int value;
    pthread_mutex_t lock;
};

/* OpenCL forbids setting a kernel's arguments while another thread uses it, so this needs no lock. */
struct kernel {
    struct program *program;
    char *name;
    uint64_t name_hash;
    size_t references;
    /* The program has told the driver that it reaches memory which is not among its arguments. */
    bool follows_pointers;
    struct batch_modifier modifier;
    cl_uint argument_count, argument_capacity;
    struct argument *arguments;
};

/* The program has been given a function that sets arguments behind our back, so ours may be out of date. */
extern _Atomic bool arguments_may_be_stale;

struct kernel *find_kernel(cl_kernel handle);

/* For what the driver has just returned. NULL if that was no kernel, or the clone of an unknown one. */
struct kernel *track_kernel(cl_kernel handle, cl_program program, const char *name);
struct kernel *track_clone(cl_kernel handle, cl_kernel original_handle);

/* A code from skips.h, or NULL if all that the kernel can reach is known. */
const char *why_arguments_are_unknown(const struct kernel *kernel);

/* False if the driver refuses it. A launch is right without it. */
bool set_modifier(cl_kernel handle, cl_int value);
