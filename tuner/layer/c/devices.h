/* The devices that the program launches on, each with its part of the table. */
#pragma once

#include <stdbool.h>

#include "driver.h"
#include "map.h"

/* Never changed or freed once `device_of` has returned it. */
struct device {
    cl_device_id handle;
    char name[256], vendor[256], version[256], driver_version[256];
    cl_uint compute_units;

    struct map entries;
    /* The source of the rewrites, by the number of each piece. */
    struct map pieces;
    /* This driver's version as the table spells it, if any entry was tuned with it. */
    const char *driver_in_table;
    /* Some entries know their program only as a binary. */
    bool needs_binaries;
};

/* NULL if the queue is not valid. */
struct device *device_of(cl_command_queue queue);
