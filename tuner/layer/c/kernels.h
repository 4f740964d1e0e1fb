/* Follows each kernel and its arguments. */
#pragma once

#include "modifiers.h"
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

/* OpenCL forbids setting a kernel's arguments while another thread uses it, so this needs no lock. */
struct kernel {
    struct program *program;
    char *name;
    uint64_t name_hash;
    size_t owners;
    bool reaches_svm;
    struct own_modifier modifier;
    cl_uint argument_count, argument_room;
    struct argument *arguments;
};

/* The program has been given a function that sets arguments behind our back, so ours may be out of date. */
extern _Atomic bool arguments_are_in_doubt;

struct kernel *find_kernel(cl_kernel handle);

/* A code from skips.h, or NULL if all that the kernel can reach is known. */
const char *why_arguments_are_unknown(const struct kernel *kernel);
