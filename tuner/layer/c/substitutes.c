#include "substitutes.h"

#include <pthread.h>

#include "map.h"
#include "modifiers.h"
#include "rewrite_builds.h"
#include "session.h"
#include "support.h"
#include "table.h"

struct rebuilt {
    uint64_t key;
    /* NULL until it is built. */
    cl_program program;
    struct substitute *idle;
    struct rebuilt *next;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
/* A program may have hundreds, which is too many to walk at every launch. */
static struct map by_key;

/* A program is named by its first record, whose address nothing else can take while the others last. */
static uint64_t key_of(const struct rebuilt *first, const struct device *device, uint64_t digest)
{
    return hash_number(hash_number(digest, (uintptr_t)device), (uintptr_t)first);
}

/* Call with the lock held. */
static struct rebuilt *add_rebuilt(struct rebuilt **first, const struct device *device, uint64_t digest)
{
    struct rebuilt *rebuilt = allocate_zeroed(sizeof *rebuilt);
    if (*first) {
        rebuilt->next = (*first)->next;
        (*first)->next = rebuilt;
    } else {
        *first = rebuilt;
    }
    map_set(&by_key, rebuilt->key = key_of(*first, device, digest), rebuilt);
    return rebuilt;
}

static struct substitute *new_substitute(struct rebuilt *rebuilt, cl_program program, const char *name, size_t count)
{
    cl_kernel handle = program ? driver.clCreateKernel(program, name, NULL) : NULL;
    if (!handle)
        return NULL;
    struct substitute *substitute =
        allocate_zeroed(sizeof *substitute + count * sizeof *substitute->arguments);
    substitute->handle = handle;
    substitute->origin = rebuilt;
    return substitute;
}

/* If not, the driver refuses the original there. */
static bool is_built_for(cl_program program, cl_device_id device)
{
    cl_build_status status;
    return driver.clGetProgramBuildInfo(program, device, CL_PROGRAM_BUILD_STATUS, sizeof status, &status, NULL) ==
               CL_SUCCESS &&
           status == CL_BUILD_SUCCESS;
}

struct substitute *borrow_substitute(cl_kernel handle, const struct kernel *kernel, const struct device *device,
                                     struct rewrite *rewrite)
{
    struct rebuilt **list = &kernel->program->rebuilt;
    uint64_t digest = hash_number(rewrite->digest, kernel->name_hash);
    pthread_mutex_lock(&lock);
    struct rebuilt *rebuilt = map_get(&by_key, key_of(*list, device, digest));
    bool is_first = !rebuilt;
    if (is_first)
        rebuilt = add_rebuilt(list, device, digest);
    cl_program program = rebuilt->program;
    struct substitute *substitute = rebuilt->idle;
    if (substitute)
        rebuilt->idle = substitute->next;
    pthread_mutex_unlock(&lock);
    if (substitute || !(program || is_first))
        return substitute;
    if (is_first) {
        if (!is_built_for(kernel->program->handle, device->handle))
            return NULL;
        cl_context context;
        if (QUERY(clGetKernelInfo, handle, CL_KERNEL_CONTEXT, context))
            program = build_rewrite(context, device, rewrite);
        pthread_mutex_lock(&lock);
        rebuilt->program = program;
        pthread_mutex_unlock(&lock);
    }
    if (!(substitute = new_substitute(rebuilt, program, kernel->name, strlen(rewrite->parameters)))) {
        rewrite->refused = true;
        say_once(REWRITE_REFUSED, "the rewrite of %s does not build; the original runs in its place",
                 kernel->name);
    }
    return substitute;
}

void build_ahead(cl_kernel handle, const struct kernel *kernel)
{
    enum { MOST_AHEAD = 3 };
    const struct device *device = kernel->program->only_device;
    struct rewrite *first = device && !session.is_dry ? rewrites_of(kernel, device) : NULL;
    size_t count = 0;
    for (struct rewrite *each = first; each && count <= MOST_AHEAD; each = each->sibling)
        count++;
    /* Of many shapes, this run may launch few. */
    for (struct rewrite *each = first; each && count <= MOST_AHEAD; each = each->sibling) {
        struct substitute *substitute = may_run(each, device) ? borrow_substitute(handle, kernel, device, each) : NULL;
        if (substitute)
            return_substitute(substitute);
    }
}

void return_substitute(struct substitute *substitute)
{
    pthread_mutex_lock(&lock);
    substitute->next = substitute->origin->idle;
    substitute->origin->idle = substitute;
    pthread_mutex_unlock(&lock);
}

void modify_substitute(struct substitute *substitute, cl_int batch_modifier)
{
    if (substitute->batch_modifier != batch_modifier && set_modifier(substitute->handle, batch_modifier))
        substitute->batch_modifier = batch_modifier;
}

void release_rebuilt(struct rebuilt *list)
{
    for (const struct rebuilt *each = list; each; each = each->next) {
        pthread_mutex_lock(&lock);
        map_set(&by_key, each->key, NULL);
        pthread_mutex_unlock(&lock);
    }
    for (struct rebuilt *rebuilt; (rebuilt = list); free(rebuilt)) {
        list = rebuilt->next;
        for (struct substitute *substitute; (substitute = rebuilt->idle); free(substitute)) {
            rebuilt->idle = substitute->next;
            driver.clReleaseKernel(substitute->handle);
        }
        if (rebuilt->program)
            driver.clReleaseProgram(rebuilt->program);
    }
}
