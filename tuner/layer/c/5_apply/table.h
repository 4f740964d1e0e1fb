/* The actions to apply, read from the file that tuner/layer/table_file.py writes. */
#pragma once

#include <stdatomic.h>

#include "../../../table/decide.h"
#include "../1_base/map.h"
#include "../3_tracking/launch.h"

/* For each parameter. */
enum { TAKES_VALUE = 'v', TAKES_SAMPLER = 's', TAKES_MEMORY = 'm', TAKES_DISTINCT_MEMORY = 'd' };

struct rewrite {
    size_t global_size[3], lws[3];
    const char *parameters, *options, *driver_version;
    const char **strings;
    size_t string_count;
    /* Of the source and the options. */
    uint64_t digest;
    _Atomic bool refused;
    /* Another of the same kernel. */
    struct rewrite *next;
};

/* One way to run a launch. An entry has one for its size, one for each rewrite, and one for its range of shapes. */
struct action {
    lwstune_entry fields;
    /* Runs in place of the kernel, or NULL. */
    struct rewrite *rewrite;
    /* The next for the same launches. Rewrites come first, and then sizes, from the one that changes least. */
    struct action *next;
    /* What a profile knows its entry by. */
    uint64_t id;
    bool entry_has_rewrite;
    _Atomic bool refused, baseline_is_accepted;
};

/* One device's part of the table. Never freed, and once it is loaded only the atomic flags change. */
struct table {
    const struct device *device;
    /* By `bucket_of`, the first action for one global size. */
    struct map actions;
    /* The source of the rewrites, by the number of each string. */
    struct map strings;
    /* For a program's key and a kernel's name, its first rewrite. */
    struct map rewrites;
    /* For the same, its first action for a range of shapes. */
    struct map ranges;
    /* For the same, and for a kernel's name alone, whether it has any action. */
    struct map kernels;
    /* This driver's version as the table spells it, if any entry was tuned with it. */
    const char *driver_in_table;
    /* Some entry was tuned with another version. */
    bool has_other_driver;
    /* Some entries know their program only as a binary. */
    bool needs_binaries;
    /* Some entry has a batch modifier that this device takes. */
    bool has_modifiers;
};

/* Sets `device->table`, unless that is done. It says once why a table cannot be used, and then leaves it empty. */
const struct table *load_table(struct device *device);

/* The key in `actions`. */
static inline uint64_t bucket_of(uint64_t name_hash, cl_uint work_dim, const size_t *global_size, program_key key)
{
    return hash_number(hash_sizes(name_hash, work_dim, global_size, NULL), key);
}

static inline bool may_run(const struct rewrite *rewrite, const struct device *device)
{
    return !rewrite->refused && device->table->driver_in_table &&
           strcmp(device->table->driver_in_table, rewrite->driver_version) == 0;
}
