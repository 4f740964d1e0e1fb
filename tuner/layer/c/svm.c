#include "svm.h"

#include <pthread.h>
#include <search.h>

#include "clearing.h"
#include "session.h"
#include "support.h"

struct range {
    uintptr_t start, end;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *allocations;

/* Ranges that overlap are equal. */
static int compare(const void *left, const void *right)
{
    const struct range *one = left, *other = right;
    return (one->start >= other->end) - (one->end <= other->start);
}

static struct range range_of(const void *data, size_t size)
{
    return (struct range){(uintptr_t)data, (uintptr_t)data + size};
}

static void forget(struct range range)
{
    pthread_mutex_lock(&lock);
    for (struct range **node; (node = tfind(&range, &allocations, compare));) {
        struct range *found = *node;
        tdelete(found, &allocations, compare);
        free(found);
    }
    pthread_mutex_unlock(&lock);
}

bool is_in_svm(const void *address)
{
    struct range range = range_of(address, 1);
    pthread_mutex_lock(&lock);
    bool is_found = tfind(&range, &allocations, compare);
    pthread_mutex_unlock(&lock);
    return is_found;
}

void *hook_clSVMAlloc(cl_context context, cl_svm_mem_flags flags, size_t size, cl_uint alignment)
{
    void *data = driver.clSVMAlloc(context, flags, size, alignment);
    if (!data || !session.digest_path)
        return data;
    struct range range = range_of(data, size);
    /* What clEnqueueSVMFree freed is still there. */
    forget(range);
    pthread_mutex_lock(&lock);
    checked(tsearch(copy_bytes(&range, sizeof range), &allocations, compare));
    pthread_mutex_unlock(&lock);
    clear_new_svm(context, data, size);
    return data;
}

void hook_clSVMFree(cl_context context, void *data)
{
    forget(range_of(data, 1));
    driver.clSVMFree(context, data);
}
