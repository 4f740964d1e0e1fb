/* Does this entry serve this call, and with which sizes? It repeats tuner/table/decide.py. C99 or C++. */
#ifndef LWSTUNE_DECIDE_H
#define LWSTUNE_DECIDE_H

#include <stddef.h>
#include <string.h>

#ifdef __GNUC__
#define LWSTUNE_FUNCTION static inline __attribute__((unused))
#else
#define LWSTUNE_FUNCTION static inline
#endif

typedef struct lwstune_scalar {
    size_t place, size; /* among the kernel's arguments, from 0; and in bytes */
    const char *bytes;
} lwstune_scalar;

/* All must hold for a call. A size of zeros is the driver's default. */
typedef struct lwstune_guards {
    const char *driver;           /* null for any */
    const size_t *local_bytes;
    size_t local_count;
    size_t given_sizes[2][3];     /* the local sizes that the call may give: the baseline and the stored one */
    int no_given_size;            /* it may also give none, */
    int any_given_size;           /* or any that divides its global size */
    size_t least[3], greatest[3]; /* of the global size; zeros if unknown, and you must then vouch */
    int has_offset;               /* the global offset must be this: */
    size_t offset[3];
    const lwstune_scalar *scalars;
    size_t scalar_count;
} lwstune_guards;

typedef struct lwstune_entry {
    const char *config_id;
    const char *kernel;
    unsigned work_dim;         /* 0 if the entry has neither size */
    size_t lws[3];             /* zeros for the driver's default */
    size_t global_size[3];     /* with these macros, before padding; zeros if unknown */
    int pad;                   /* the global size must be rounded up to whole groups */
    const char *build_options; /* the macros to build with, such as "-DROWS=4" */
    const size_t *local_bytes; /* the size of each local-memory argument at this local size */
    size_t local_count;
    int wbsm;                  /* Arm's work-group batch size modifier; 0 changes nothing */
    int measured;              /* 0 for an imported or a suggested entry */
    int tied;                  /* the macros or the local memory were made for lws */
    int is_for_range;          /* lws, unless it is zeros, is cut to fit the call's global size */
    unsigned wbsm_unit;        /* the two capability bits that gave wbsm its meaning; 0 if unknown */
    lwstune_guards guards;
    int is_safe_unmeasured;    /* it was suggested for a kernel that is proved or vouched for */
    const char *origin;        /* "measured" on this device, "same-model", "suggested" or "imported" */
    const char *device;        /* the table's device that it comes from, such as "any Valhall" */
} lwstune_entry;

/* As given to clSetKernelArg, so a null value is local memory. */
typedef struct lwstune_argument {
    size_t size;
    const void *value;
} lwstune_argument;

/* The first four are as given to clEnqueueNDRangeKernel. */
typedef struct lwstune_call {
    unsigned work_dim;
    const size_t *global_offset, *global_size, *local_size;
    const lwstune_argument *arguments;
    size_t argument_count;
    int non_uniform; /* the program was built to allow groups that do not divide */
    int any_size;    /* you vouch that the result does not depend on the local size */
    const char *driver_version; /* CL_DRIVER_VERSION; may be null, which few entries mind */
} lwstune_call;

typedef enum lwstune_refusal {
    LWSTUNE_APPLIES,
    LWSTUNE_UNCHECKED,
    LWSTUNE_PROGRAM, /* there is no entry, or only one for another compiler */
    LWSTUNE_LOCAL_MEMORY,
    LWSTUNE_GIVEN_SIZE,
    LWSTUNE_SHAPE,
    LWSTUNE_OFFSET,
    LWSTUNE_SCALARS,
    LWSTUNE_ILLEGAL
} lwstune_refusal;

LWSTUNE_FUNCTION int lwstune_is_checked_(const lwstune_entry *entry)
{
    return entry->measured || entry->is_safe_unmeasured;
}

/* A null size equals one of zeros. */
LWSTUNE_FUNCTION int lwstune_same_size_(const size_t *stored, const size_t *given, unsigned work_dim)
{
    unsigned axis;
    for (axis = 0; axis < work_dim; axis++)
        if (stored[axis] != (given ? given[axis] : 0)) return 0;
    return 1;
}

LWSTUNE_FUNCTION int lwstune_same_local_memory_(const lwstune_guards *guards, const lwstune_call *call)
{
    size_t place, count = 0;
    for (place = 0; place < call->argument_count; place++) {
        const lwstune_argument *argument = &call->arguments[place];
        if (argument->value) continue;
        if (count == guards->local_count || guards->local_bytes[count++] != argument->size) return 0;
    }
    return count == guards->local_count;
}

LWSTUNE_FUNCTION int lwstune_same_scalars_(const lwstune_guards *guards, const lwstune_call *call)
{
    size_t i;
    for (i = 0; i < guards->scalar_count; i++) {
        const lwstune_scalar *wanted = &guards->scalars[i];
        const lwstune_argument *given;
        if (wanted->place >= call->argument_count) return 0;
        given = &call->arguments[wanted->place];
        if (!given->value || given->size != wanted->size) return 0;
        if (memcmp(given->value, wanted->bytes, wanted->size) != 0) return 0;
    }
    return 1;
}

/* So does a null size. */
LWSTUNE_FUNCTION int lwstune_given_size_divides_(const lwstune_call *call)
{
    unsigned axis;
    for (axis = 0; call->local_size && axis < call->work_dim; axis++)
        if (!call->local_size[axis] || call->global_size[axis] % call->local_size[axis]) return 0;
    return 1;
}

/* The baseline is the first of the given sizes, and the stored size the second. */
LWSTUNE_FUNCTION int lwstune_gives_(const lwstune_entry *entry, int which, const lwstune_call *call)
{
    const size_t *size = entry->guards.given_sizes[which];
    if (!call->local_size) return !size[0];
    return entry->work_dim == call->work_dim && lwstune_same_size_(size, call->local_size, entry->work_dim);
}

LWSTUNE_FUNCTION int lwstune_has_shape_(const lwstune_entry *entry, const lwstune_call *call)
{
    const lwstune_guards *guards = &entry->guards;
    unsigned axis;
    if (!guards->least[0]) return call->any_size;
    if (entry->work_dim != call->work_dim) return 0;
    for (axis = 0; axis < entry->work_dim; axis++)
        if (call->global_size[axis] < guards->least[axis] || call->global_size[axis] > guards->greatest[axis]) return 0;
    return 1;
}

LWSTUNE_FUNCTION lwstune_refusal lwstune_failed_guard_(const lwstune_entry *entry, const lwstune_call *call)
{
    const lwstune_guards *guards = &entry->guards;
    if (!lwstune_is_checked_(entry) && !call->any_size) return LWSTUNE_UNCHECKED;
    if (guards->driver && (!call->driver_version || strcmp(guards->driver, call->driver_version) != 0))
        return LWSTUNE_PROGRAM;
    if (!lwstune_same_local_memory_(guards, call)) return LWSTUNE_LOCAL_MEMORY;
    if (!lwstune_gives_(entry, 0, call) && !lwstune_gives_(entry, 1, call) &&
        !(call->local_size ? guards->any_given_size && lwstune_given_size_divides_(call) : guards->no_given_size))
        return LWSTUNE_GIVEN_SIZE;
    if (!lwstune_has_shape_(entry, call)) return LWSTUNE_SHAPE;
    if (guards->has_offset &&
        !lwstune_same_size_(guards->offset, call->global_offset, call->work_dim < 3 ? call->work_dim : 3))
        return LWSTUNE_OFFSET;
    return lwstune_same_scalars_(guards, call) ? LWSTUNE_APPLIES : LWSTUNE_SCALARS;
}

/* Cuts each side until it divides. 0 if under half of the group is left. `size_at_shape` in Python is the same. */
LWSTUNE_FUNCTION int lwstune_size_at_shape_(size_t *lws, const lwstune_call *call)
{
    double items = 1, kept_items = 1, all_items = 1;
    unsigned axis;
    for (axis = 0; axis < call->work_dim; axis++) {
        items *= (double)lws[axis];
        while (call->global_size[axis] % lws[axis]) lws[axis]--;
        kept_items *= (double)lws[axis];
        all_items *= (double)call->global_size[axis];
    }
    return 2 * kept_items >= (items < all_items ? items : all_items);
}

/* If the entry applies, `lws` gets its three sides for this call. The caller must know that the size which the call
 * gives is within the kernel's limits. */
LWSTUNE_FUNCTION lwstune_refusal lwstune_decide_(const lwstune_entry *entry, const lwstune_call *call, size_t *lws)
{
    lwstune_refusal refusal = entry ? lwstune_failed_guard_(entry, call) : LWSTUNE_PROGRAM;
    unsigned axis;
    if (refusal != LWSTUNE_APPLIES) return refusal;
    memcpy(lws, entry->lws, sizeof entry->lws);
    /* Even the baseline is known to be legal only at the entry's own shape. */
    if (entry->is_for_range)
        return lwstune_given_size_divides_(call) && (!lws[0] || lwstune_size_at_shape_(lws, call)) ? LWSTUNE_APPLIES
                                                                                                   : LWSTUNE_SHAPE;
    if (lws[0] && entry->work_dim != call->work_dim) return LWSTUNE_ILLEGAL;
    if (call->non_uniform) return LWSTUNE_APPLIES;
    /* Padding must not rescue a call that the driver would refuse. */
    if (entry->pad && lwstune_is_checked_(entry))
        return lwstune_given_size_divides_(call) || lwstune_gives_(entry, 0, call) ? LWSTUNE_APPLIES : LWSTUNE_GIVEN_SIZE;
    for (axis = 0; lws[0] && axis < entry->work_dim; axis++)
        /* The size that the program itself gives is legal. */
        if (call->global_size[axis] % lws[axis]) return lwstune_gives_(entry, 1, call) ? LWSTUNE_APPLIES : LWSTUNE_ILLEGAL;
    return LWSTUNE_APPLIES;
}

LWSTUNE_FUNCTION int lwstune_is_no_larger_(const lwstune_call *call, const size_t *size)
{
    unsigned axis;
    for (axis = 0; axis < call->work_dim && axis < 3; axis++)
        if (call->local_size[axis] > size[axis]) return 0;
    return 1;
}

/* A header cannot ask for the kernel's limits. So it replaces only a size that fits inside one that has run, and
 * leaves any other to the driver, which may refuse it. */
LWSTUNE_FUNCTION lwstune_refusal lwstune_why_not(const lwstune_entry *entry, const lwstune_call *call)
{
    size_t lws[3];
    lwstune_refusal refusal = lwstune_decide_(entry, call, lws);
    if (refusal != LWSTUNE_APPLIES || !call->local_size) return refusal;
    return lwstune_is_no_larger_(call, entry->guards.given_sizes[0]) || lwstune_is_no_larger_(call, entry->lws)
               ? LWSTUNE_APPLIES
               : LWSTUNE_GIVEN_SIZE;
}

/* The entry, or null if its group is larger than the built kernel's CL_KERNEL_WORK_GROUP_SIZE. One that was measured
 * on this device is kept, since it has run there. So is a tied one, since the kernel was built for its size. */
LWSTUNE_FUNCTION const lwstune_entry *lwstune_within_limit(const lwstune_entry *entry, size_t work_group_size)
{
    if (!entry || entry->tied || strcmp(entry->origin, "measured") == 0) return entry;
    return entry->lws[0] * entry->lws[1] * entry->lws[2] <= work_group_size ? entry : NULL;
}

/* The entry's size, untested: null for a miss and for the driver's default. */
LWSTUNE_FUNCTION const size_t *lwstune_local_size(const lwstune_entry *entry)
{
    return entry && entry->lws[0] ? entry->lws : NULL;
}

/* Rounds a global size of entry->work_dim axes up to whole groups if the entry asks for that, untested. */
LWSTUNE_FUNCTION void lwstune_pad(const lwstune_entry *entry, size_t *global_size)
{
    unsigned axis;
    if (!lwstune_local_size(entry) || !entry->pad) return;
    for (axis = 0; axis < entry->work_dim; axis++)
        global_size[axis] = (global_size[axis] + entry->lws[axis] - 1) / entry->lws[axis] * entry->lws[axis];
}

/* Writes the global size to enqueue, and returns the local one: the entry's if it applies, else the call's. */
LWSTUNE_FUNCTION const size_t *lwstune_apply(const lwstune_entry *entry, const lwstune_call *call,
                                             size_t *global_size)
{
    lwstune_refusal refusal = lwstune_why_not(entry, call);
    unsigned axis;
    for (axis = 0; axis < call->work_dim; axis++)
        global_size[axis] = call->global_size[axis];
    if (refusal == LWSTUNE_APPLIES) {
        if (lwstune_is_checked_(entry)) lwstune_pad(entry, global_size);
        return lwstune_local_size(entry);
    }
    /* A kernel that was made for one size is never left to the driver. */
    if (!call->local_size && refusal > LWSTUNE_LOCAL_MEMORY && entry->tied) return lwstune_local_size(entry);
    return call->local_size;
}

/* From cl_arm_scheduling_controls, for clGetDeviceInfo (a cl_bitfield) and clSetKernelExecInfo (a cl_int). */
enum { LWSTUNE_SCHEDULING_CONTROLS = 0x41E4, LWSTUNE_BATCH_MODIFIER = 0x41E6 };
enum { LWSTUNE_HAS_BATCH_SIZE = 2, LWSTUNE_HAS_BATCH_MODIFIER = 4 };

/* The entry's modifier if a device with these scheduling controls means the same by it, else 0. */
LWSTUNE_FUNCTION int lwstune_modifier_for_(const lwstune_entry *entry, unsigned long long controls)
{
    unsigned unit = (unsigned)(controls & (LWSTUNE_HAS_BATCH_SIZE | LWSTUNE_HAS_BATCH_MODIFIER));
    if (!(unit & LWSTUNE_HAS_BATCH_MODIFIER) || (entry->wbsm_unit && entry->wbsm_unit != unit)) return 0;
    return (unit & LWSTUNE_HAS_BATCH_SIZE) || (entry->wbsm >= -31 && entry->wbsm <= 31) ? entry->wbsm : 0;
}

/* The value to set before this call: the entry's if it applies and has one, else your `own`, usually 0.
 * Set it before every launch, since it stays with the kernel. */
LWSTUNE_FUNCTION int lwstune_batch_modifier(const lwstune_entry *entry, const lwstune_call *call,
                                            unsigned long long controls, int own)
{
    int value = lwstune_why_not(entry, call) == LWSTUNE_APPLIES ? lwstune_modifier_for_(entry, controls) : 0;
    return value ? value : own;
}

#endif
