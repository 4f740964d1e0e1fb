/* The sizes to apply, read from the file that tuner/layer/table_file.py writes. */
#pragma once

#include <stdatomic.h>

#include "../../../table/rule.h"
#include "../1_base/map.h"
#include "../3_tracking/launch.h"

/* For each parameter. */
enum { TAKES_VALUE = 'v', TAKES_SAMPLER = 's', TAKES_MEMORY = 'm', TAKES_DISTINCT_MEMORY = 'd' };

struct rewrite {
    size_t global_size[3], lws[3];
    const char *parameters, *options, *driver_version;
    bool zero_offset;
    /* Only its scalars and its batch modifier are used. */
    lwstune_entry assumed;
    const char **strings;
    size_t string_count;
    /* Of the source and the options. */
    uint64_t digest;
    _Atomic bool refused;
    /* Another of the same kernel. */
    struct rewrite *next;
};

struct entry {
    lwstune_entry fields;
    /* The next one for the same program, kernel and global size, which changes no less. */
    struct entry *next;
    _Atomic bool refused;
    struct rewrite *rewrite;
    /* Of its program's key and its kernel's name. */
    uint64_t kernel_hash;
    /* What a profile knows it by. */
    uint64_t id;
    /* The least and the greatest of other global sizes that it serves. Zeros if it serves none. */
    size_t least[3], greatest[3];
};

/* One device's part of the table. Never freed, and once it is loaded only the `refused` flags change. */
struct table {
    const struct device *device;
    struct map entries;
    /* The source of the rewrites, by the number of each string. */
    struct map strings;
    /* For a program's key and a kernel's name, its first rewrite. */
    struct map rewrites;
    /* For the same, or for a kernel's name alone, some entry. One that serves other shapes comes first. */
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

/* The key in `entries`. */
static inline uint64_t bucket_of(uint64_t name_hash, cl_uint work_dim, const size_t *global_size, program_key key)
{
    return hash_number(hash_sizes(name_hash, work_dim, global_size, NULL), key);
}

static inline bool may_run(const struct rewrite *rewrite, const struct device *device)
{
    return !rewrite->refused && device->table->driver_in_table &&
           strcmp(device->table->driver_in_table, rewrite->driver_version) == 0;
}
