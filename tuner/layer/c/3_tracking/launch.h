/* One call of clEnqueueNDRangeKernel, and what makes it a distinct launch. */
#pragma once

#include "../1_base/hash.h"
#include "../1_base/support.h"
#include "devices.h"
#include "kernels.h"
#include "skips.h"

struct launch {
    cl_command_queue queue;
    cl_kernel handle;
    cl_uint work_dim;
    const size_t *global_offset, *global_size, *local_size;
    cl_uint wait_count;
    const cl_event *wait_list;
    cl_event *event;

    struct kernel *kernel;
    struct device *device;
    bool is_recorded;
    /* It is looked up, so that a profile can name it, and left as it is. */
    bool is_dry;
    /* The zeros that the program gave as its local size, which then counts as NULL. The driver still gets them. */
    const size_t *zero_size;
    /* If set, it gets the time at which the launch goes to the driver, after any snapshot or build. */
    uint64_t *sent_ns;
};

/* Hands the launch to the driver. */
static inline cl_int enqueue_at(const struct launch *launch, const size_t *local_size)
{
    if (launch->sent_ns)
        *launch->sent_ns = now_ns();
    return driver.clEnqueueNDRangeKernel(launch->queue, launch->handle, launch->work_dim, launch->global_offset,
                                         launch->global_size, local_size ?: launch->zero_size, launch->wait_count,
                                         launch->wait_list, launch->event);
}

/* Why the launch is neither captured nor changed: a code from skips.h, or NULL. */
static inline const char *why_skipped(const struct launch *launch)
{
    return launch->is_recorded ? SKIP_RECORDED : why_arguments_are_unknown(launch->kernel);
}

static inline uint64_t hash_sizes(uint64_t name_hash, cl_uint work_dim, const size_t *global_size,
                                  const size_t *local_size)
{
    uint64_t hash = hash_number(name_hash, work_dim);
    for (cl_uint axis = 0; axis < work_dim; axis++)
        hash = hash_number(hash_number(hash, global_size[axis]), local_size ? local_size[axis] : 0);
    return hash;
}

/* Kernel name, global size, given local size and local-memory sizes: all but the program. */
static inline uint64_t hash_launch(const struct launch *launch)
{
    const struct kernel *kernel = launch->kernel;
    uint64_t hash = hash_sizes(kernel->name_hash, launch->work_dim, launch->global_size, launch->local_size);
    for (cl_uint i = 0; i < kernel->argument_count; i++)
        if (kernel->arguments[i].kind == ARG_LOCAL)
            hash = hash_number(hash, kernel->arguments[i].size);
    return hash;
}
