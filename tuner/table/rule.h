/* May this entry change this call, and is this the table's device? C99 or C++. */
#ifndef LWSTUNE_RULE_H
#define LWSTUNE_RULE_H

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
    int measured;              /* 0 for an imported entry */
    size_t baseline_lws[3];    /* the size that was in use before tuning */
    size_t global_offset[3];   /* padding holds only at this offset, */
    const lwstune_scalar *scalars; /* and with these arguments */
    size_t scalar_count;
    int captured;              /* a call that gives no size is another launch than one that does */
    int tied;                  /* the macros or the local memory were made for lws */
    const char *only_driver;   /* the driver whose macros the proof rests on, or null */
    int any_given_size;        /* it applies whichever dividing size the call gives, or none */
    unsigned wbsm_unit;        /* the two capability bits that gave wbsm its meaning; 0 if unknown */
} lwstune_entry;

typedef struct lwstune_device {
    const char *name;
    const char *vendor;           /* "" if unknown */
    unsigned compute_units;       /* 0 if unknown */
    const char *hardware;         /* the model in CL_DEVICE_VERSION, or "" */
    const lwstune_entry *entries; /* in strcmp order */
    size_t entry_count;
    const char *other_names;      /* what an update may make of the name: patterns with *, parted by | */
} lwstune_device;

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

/* A null size equals one of zeros. */
LWSTUNE_FUNCTION int lwstune_same_size_(const size_t *stored, const size_t *given, unsigned work_dim)
{
    unsigned axis;
    for (axis = 0; axis < work_dim; axis++)
        if (stored[axis] != (given ? given[axis] : 0)) return 0;
    return 1;
}

LWSTUNE_FUNCTION int lwstune_same_local_memory_(const lwstune_entry *entry, const lwstune_call *call)
{
    size_t place, count = 0;
    for (place = 0; place < call->argument_count; place++) {
        const lwstune_argument *argument = &call->arguments[place];
        if (argument->value) continue;
        if (count == entry->local_count || entry->local_bytes[count++] != argument->size) return 0;
    }
    return count == entry->local_count;
}

LWSTUNE_FUNCTION int lwstune_same_scalars_(const lwstune_entry *entry, const lwstune_call *call)
{
    size_t i;
    for (i = 0; i < entry->scalar_count; i++) {
        const lwstune_scalar *wanted = &entry->scalars[i];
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

/* For a caller that tests the call's size against the kernel's limits itself. */
LWSTUNE_FUNCTION lwstune_refusal lwstune_why_not_within_limits_(const lwstune_entry *entry, const lwstune_call *call)
{
    unsigned axis, axes = call->work_dim < 3 ? call->work_dim : 3;
    int divides = 1, same_axes, is_free;
    if (!entry) return LWSTUNE_PROGRAM;
    if (!entry->measured && !call->any_size) return LWSTUNE_UNCHECKED;
    if (entry->only_driver && (!call->driver_version || strcmp(entry->only_driver, call->driver_version) != 0))
        return LWSTUNE_PROGRAM;
    if (!lwstune_same_local_memory_(entry, call)) return LWSTUNE_LOCAL_MEMORY;
    same_axes = entry->work_dim == call->work_dim;
    is_free = entry->any_given_size && lwstune_given_size_divides_(call);
    if (!is_free && (call->local_size || entry->captured) &&
        !((same_axes || !call->local_size) && (lwstune_same_size_(entry->baseline_lws, call->local_size, axes) ||
                                               lwstune_same_size_(entry->lws, call->local_size, axes))))
        return LWSTUNE_GIVEN_SIZE;
    if (entry->global_size[0] ? !same_axes || !lwstune_same_size_(entry->global_size, call->global_size, axes)
                              : !call->any_size)
        return LWSTUNE_SHAPE;
    if (entry->lws[0] && !same_axes) return LWSTUNE_ILLEGAL;
    for (axis = 0; entry->lws[0] && axis < axes; axis++)
        divides &= call->global_size[axis] % entry->lws[axis] == 0;
    if (entry->pad && !divides && !lwstune_same_size_(entry->global_offset, call->global_offset, axes))
        return LWSTUNE_OFFSET;
    if (!lwstune_same_scalars_(entry, call)) return LWSTUNE_SCALARS;
    /* Padding must not rescue a call that the driver would refuse. */
    if (entry->pad && entry->measured && !call->non_uniform && !lwstune_given_size_divides_(call) &&
        !lwstune_same_size_(entry->baseline_lws, call->local_size, axes))
        return LWSTUNE_GIVEN_SIZE;
    if (divides || (entry->pad && entry->measured) || call->non_uniform) return LWSTUNE_APPLIES;
    /* The size that the program itself gives is legal. */
    return lwstune_same_size_(entry->lws, call->local_size, axes) ? LWSTUNE_APPLIES : LWSTUNE_ILLEGAL;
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
    lwstune_refusal refusal = lwstune_why_not_within_limits_(entry, call);
    if (refusal != LWSTUNE_APPLIES || !call->local_size) return refusal;
    return lwstune_is_no_larger_(call, entry->baseline_lws) || lwstune_is_no_larger_(call, entry->lws)
               ? LWSTUNE_APPLIES
               : LWSTUNE_GIVEN_SIZE;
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
        if (entry->measured) lwstune_pad(entry, global_size);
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

LWSTUNE_FUNCTION int lwstune_is_space_(char letter) { return letter && strchr(" \t\r\n", letter); }

LWSTUNE_FUNCTION int lwstune_fold_(char letter) { return letter >= 'A' && letter <= 'Z' ? letter + 32 : letter; }

enum { LWSTUNE_EXACTLY_, LWSTUNE_IN_ANY_CASE_, LWSTUNE_AS_PATTERN_ };

/* Some drivers put spaces after their strings. */
LWSTUNE_FUNCTION int lwstune_matches_(const char *text, const char *wanted, int how)
{
    for (; *wanted && !(how == LWSTUNE_AS_PATTERN_ && *wanted == '|'); text++, wanted++) {
        if (how == LWSTUNE_AS_PATTERN_ && *wanted == '*')
            return lwstune_matches_(text, wanted + 1, how) || (*text && lwstune_matches_(text + 1, wanted, how));
        if (how == LWSTUNE_EXACTLY_ ? *text != *wanted : lwstune_fold_(*text) != lwstune_fold_(*wanted)) return 0;
    }
    while (lwstune_is_space_(*text)) text++;
    return *text == '\0';
}

/* Others put spaces before them. */
LWSTUNE_FUNCTION int lwstune_reads_(const char *reported, const char *wanted, int how)
{
    if (lwstune_matches_(reported, wanted, how)) return 1;
    while (lwstune_is_space_(*reported)) reported++;
    return lwstune_matches_(reported, wanted, how);
}

LWSTUNE_FUNCTION int lwstune_is_renamed_(const lwstune_device *device, const char *name)
{
    return !lwstune_reads_(name, device->name, LWSTUNE_IN_ANY_CASE_);
}

/* The model must end where a word ends: a Mali-G710 is not a Mali-G71. */
LWSTUNE_FUNCTION int lwstune_mentions_(const char *version, const char *model)
{
    const char *at;
    for (at = strstr(version, model); at; at = strstr(at + 1, model)) {
        int next = lwstune_fold_(at[strlen(model)]);
        if (!((next >= '0' && next <= '9') || (next >= 'a' && next <= 'z'))) return 1;
    }
    return 0;
}

/* 0 for another device. What the table or the caller leaves blank fits anything, but less closely. */
LWSTUNE_FUNCTION int lwstune_closeness_(const lwstune_device *device, const char *name, const char *vendor,
                                        unsigned compute_units, const char *version)
{
    int has_vendor = vendor && device->vendor[0];
    int has_units = compute_units && device->compute_units;
    int has_model = version && device->hardware[0];
    int renamed = lwstune_is_renamed_(device, name);
    const char *pattern = device->other_names;
    while (renamed && !(*pattern && lwstune_reads_(name, pattern, LWSTUNE_AS_PATTERN_))) {
        if (!(pattern = strchr(pattern, '|'))) return 0;
        pattern++;
    }
    if (has_vendor && !lwstune_reads_(vendor, device->vendor, LWSTUNE_EXACTLY_)) return 0;
    if (has_units && compute_units != device->compute_units) return 0;
    if (has_model && !lwstune_mentions_(version, device->hardware)) return 0;
    return 2 * (has_vendor + has_units + has_model) + (renamed ? 1 : 2);
}

LWSTUNE_FUNCTION int lwstune_contradict_(const lwstune_device *one, const lwstune_device *other)
{
    return (one->compute_units && other->compute_units && one->compute_units != other->compute_units) ||
           (one->vendor[0] && other->vendor[0] && strcmp(one->vendor, other->vendor) != 0) ||
           (one->hardware[0] && other->hardware[0] && strcmp(one->hardware, other->hardware) != 0);
}

/* The closest in a sorted list that ends in a null name. Null if none fits, or two different ones fit equally. */
LWSTUNE_FUNCTION const lwstune_device *lwstune_closest_(const lwstune_device *device, const char *name,
                                                        const char *vendor, unsigned compute_units,
                                                        const char *version)
{
    const lwstune_device *best = NULL;
    int best_closeness = 1, is_ambiguous = 0;
    for (; name && device->name; device++) {
        int closeness = lwstune_closeness_(device, name, vendor, compute_units, version);
        if (closeness < best_closeness) continue;
        is_ambiguous = best && closeness == best_closeness && (is_ambiguous || lwstune_contradict_(device, best));
        best = device;
        best_closeness = closeness;
    }
    return is_ambiguous ? NULL : best;
}

#endif
