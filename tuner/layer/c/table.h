/* The sizes to apply, read from the file that tuner/layer/table_file.py writes. */
#pragma once

#include <stdatomic.h>

#include "rewrites.h"

struct entry {
    lwstune_entry fields;
    /* The next one for the same program, kernel and global size, which is no less bold. */
    struct entry *next;
    _Atomic bool refused;
    struct rewrite *rewrite;
    /* Of its program's key and its kernel's name. */
    uint64_t kernel_hash;
};

/* Fills in the device's entries, or says once why there are none. */
void load_entries(struct device *device);

/* The kernel's rewrites at any size, or NULL. */
struct rewrite *rewrites_of(const struct kernel *kernel, const struct device *device);

/* The entry that rules the launch, or NULL. `*is_legal` is false if its size cannot be used after all. */
struct entry *find_entry(const struct launch *launch, bool *is_legal);
