/* Asks the driver for a program's binaries, of which there is one for each device. */
#pragma once

#include "driver.h"

struct binaries {
    size_t count;
    cl_device_id *devices;
    size_t *sizes;
    unsigned char **data;
};

/* The caller frees the result. Both give a count of zero if the driver does not answer. */
size_t *binary_sizes(cl_program program, size_t *count);
struct binaries fetch_binaries(cl_program program);
void free_binaries(struct binaries *binaries);
