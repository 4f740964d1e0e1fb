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
    /* As tuner/model/grid_formula.py has it. Zeros for a rewrite of one shape, which takes no further argument. */
    struct {
        size_t axes[3], divisors[3], multiples[3];
    } formula;
    const char *parameters, *options;
    const char **strings;
    size_t string_count;
    /* Of the source and the options. */
    uint64_t digest;
    /* From tuning: a build, a load of its binary, and what one launch saves over the entry's size. All 0 if unknown. */
    uint64_t build_ns, load_ns, saving_ns;
    /* Over all launches in a context. substitutes.c guards it and the next, and revises it as each context ends. */
    uint64_t expected_saving_ns;
    bool was_built;
    _Atomic bool refused;
};

/* The two ways to run a launch that has an action. */
enum arm { TUNED, ORIGINAL };

/* One way to run a launch. An entry has one for its size and one for each rewrite, and again for other shapes. */
struct action {
    lwstune_entry fields;
    /* Runs in place of the kernel, or NULL. */
    struct rewrite *rewrite;
    /* The next for the same launches, by rank. A superseded action keeps it, for the threads that are passing by. */
    struct action *_Atomic next;
    /* The lowest is tried first. */
    unsigned rank;
    /* The key of its list, and another action of its entry. */
    uint64_t key;
    struct action *sibling;
    /* What a profile knows its entry by. */
    uint64_t id;
    bool entry_has_rewrite;
    _Atomic bool refused, baseline_is_accepted;

    /* One launch in tuning, by arm. */
    double time_ns[2];
    /* It has those times, and gives the original's very bytes, so either arm may run at any launch. */
    bool may_alternate;
    /* NULL until the first launch that could be timed. */
    struct monitor *_Atomic monitor;
    _Atomic bool gets_no_times;
    /* The integers that feed the kernel's addresses, as they were in tuning. */
    const lwstune_scalar *addressing;
    size_t addressing_count;
};

/* One device's part of the table. No action is ever freed, so a launch may use one without a lock. */
struct table {
    const struct device *device;
    /* Read these three with `get_from_table`. By `bucket_of`, the first action for one global size. */
    struct map actions;
    /* For a program's key and a kernel's name, its first action for a range of shapes. */
    struct map ranges;
    /* For the same, and for a kernel's name alone, whether it has any action. */
    struct map kernels;
    /* By an entry's id, one of its actions. */
    struct map entries;
    /* This driver's version as the table spells it, if any entry was tuned with it. */
    const char *_Atomic driver_in_table;
    _Atomic bool has_entries;
    /* Some entry was tuned with another version. */
    _Atomic bool has_other_driver;
    /* Some entries know their program only as a binary. */
    _Atomic bool needs_binaries;
    /* Some entry has a batch modifier that this device takes. */
    _Atomic bool has_modifiers;
    /* Some action is to be monitored, and the launches are long enough to bear a queue that profiles. */
    _Atomic bool needs_times;
};

/* Sets `device->table`, unless that is done. It says once why a table cannot be used, and then leaves it empty. */
const struct table *load_table(struct device *device);

/* `text` is as in a table's file. Its entries apply at once, in place of any with the same ids, and other threads
   may launch meanwhile. */
void add_to_table(struct device *device, const char *text, size_t size);

struct action *get_from_table(const struct map *map, uint64_t key);

bool addresses_as_tuned(const struct action *action, const struct kernel *kernel);

/* The key in `actions`. */
static inline uint64_t bucket_of(uint64_t name_hash, cl_uint work_dim, const size_t *global_size, program_key key)
{
    return hash_number(hash_sizes(name_hash, work_dim, global_size, NULL), key);
}
