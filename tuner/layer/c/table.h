/* The sizes to apply, read from the file that tuner/layer/table_file.py writes. */
#pragma once

#include <stdatomic.h>

#include "launch.h"

struct entry {
    /* All zero to leave the size to the driver. */
    size_t local_size[3];
    bool divides;
    _Atomic bool refused;
};

/* Fills in the device's entries, or says once why there are none. */
void load_entries(struct device *device);

struct entry *find_entry(const struct launch *launch);
