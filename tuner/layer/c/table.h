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
};

/* Fills in the device's entries, or says once why there are none. */
void load_entries(struct device *device);

/* The entry that rules the launch, or NULL. `*is_legal` is false if its size cannot be used after all. */
struct entry *find_entry(const struct launch *launch, bool *is_legal);
