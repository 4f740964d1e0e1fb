/* Asks the driver for a program's binaries, of which there is one for each device. */
#pragma once

#include "../1_base/driver.h"

struct binaries {
    size_t count;
    cl_device_id *devices;
    size_t *sizes;
    unsigned char **data;
};

/* clGetProgramInfo for one thread at a time: PoCL crashes if two ask for a program's binaries at once. */
cl_int query_program(cl_program program, cl_program_info property, size_t size, void *value, size_t *needed);

/* The caller frees the result. Both give a count of zero if the driver does not answer. */
size_t *binary_sizes(cl_program program, size_t *count);
struct binaries fetch_binaries(cl_program program);
void free_binaries(struct binaries *binaries);
