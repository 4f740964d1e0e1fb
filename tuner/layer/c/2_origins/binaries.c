#include "binaries.h"

#include <pthread.h>

#include "../1_base/support.h"

cl_int query_program(cl_program program, cl_program_info property, size_t size, void *value, size_t *needed)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    cl_int error = driver.clGetProgramInfo(program, property, size, value, needed);
    pthread_mutex_unlock(&lock);
    return error;
}

static bool query_list(cl_program program, cl_program_info property, size_t size, void *list)
{
    return query_program(program, property, size, list, NULL) == CL_SUCCESS;
}

size_t *binary_sizes(cl_program program, size_t *count)
{
    cl_uint devices;
    if (!QUERY(clGetProgramInfo, program, CL_PROGRAM_NUM_DEVICES, devices))
        devices = 0;
    size_t *sizes = allocate_zeroed(devices * sizeof *sizes);
    *count = query_list(program, CL_PROGRAM_BINARY_SIZES, devices * sizeof *sizes, sizes) ? devices : 0;
    return sizes;
}

struct binaries fetch_binaries(cl_program program)
{
    size_t count, *sizes = binary_sizes(program, &count);
    struct binaries binaries = {
        .count = count,
        .devices = allocate_zeroed(count * sizeof *binaries.devices),
        .sizes = sizes,
        .data = allocate_zeroed(count * sizeof *binaries.data),
    };
    for (size_t i = 0; i < count; i++)
        binaries.data[i] = allocate_zeroed(sizes[i]);
    if (!query_list(program, CL_PROGRAM_DEVICES, count * sizeof *binaries.devices, binaries.devices) ||
        !query_list(program, CL_PROGRAM_BINARIES, count * sizeof *binaries.data, binaries.data))
        free_binaries(&binaries);
    return binaries;
}

void free_binaries(struct binaries *binaries)
{
    for (size_t i = 0; i < binaries->count; i++)
        free(binaries->data[i]);
    free(binaries->devices);
    free(binaries->sizes);
    free(binaries->data);
    *binaries = (struct binaries){0};
}
