#include "given_sizes.h"

#include <pthread.h>

#include "map.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
/* By entry, which fixes the device, the build and the local memory, and outlasts the program's kernels. */
static struct map accepted;

static uint64_t key_of(const struct launch *launch, const struct entry *entry)
{
    uint64_t key = (uintptr_t)entry;
    for (cl_uint axis = 0; launch->local_size && axis < launch->axes; axis++)
        key = hash_number(key, launch->local_size[axis]);
    return key;
}

/* Such a size ran on this kernel, whatever its queries say, unless another compiler has built it since. */
static bool ran_in_tuning(const struct launch *launch, const lwstune_entry *entry)
{
    return !launch->device->has_other_driver &&
           (lwstune_same_size_(entry->baseline_lws, launch->local_size, launch->axes) ||
            lwstune_same_size_(entry->lws, launch->local_size, launch->axes));
}

static bool ask_kernel(const struct launch *launch, cl_kernel_work_group_info property, size_t size, void *value)
{
    return driver.clGetKernelWorkGroupInfo &&
           driver.clGetKernelWorkGroupInfo(launch->handle, launch->device->handle, property, size, value, NULL) ==
               CL_SUCCESS;
}

static bool queries_allow(const struct launch *launch, const lwstune_entry *entry)
{
    size_t items = 1, most_items, required[3];
    for (cl_uint axis = 0; launch->local_size && axis < launch->axes; axis++)
        if (launch->local_size[axis] > launch->device->max_sides[axis] ||
            __builtin_mul_overflow(items, launch->local_size[axis], &items))
            return false;
    if (items > launch->device->max_items)
        return false;
    if (ran_in_tuning(launch, entry))
        return true;
    return ask_kernel(launch, CL_KERNEL_WORK_GROUP_SIZE, sizeof most_items, &most_items) && items <= most_items &&
           ask_kernel(launch, CL_KERNEL_COMPILE_WORK_GROUP_SIZE, sizeof required, required) &&
           (!required[0] || lwstune_same_size_(required, launch->local_size, launch->axes));
}

bool is_within_limits(const struct launch *launch, const struct entry *entry)
{
    pthread_mutex_lock(&lock);
    bool is_known = map_get(&accepted, key_of(launch, entry));
    pthread_mutex_unlock(&lock);
    if (!is_known && (is_known = queries_allow(launch, &entry->fields)))
        note_accepted(launch, entry);
    return is_known;
}

void note_accepted(const struct launch *launch, const struct entry *entry)
{
    pthread_mutex_lock(&lock);
    map_set(&accepted, key_of(launch, entry), &accepted);
    pthread_mutex_unlock(&lock);
}
