#include "substitutes.h"

#include <pthread.h>

#include "rewrite_builds.h"
#include "session.h"
#include "support.h"

struct rebuilt {
    uint64_t digest;
    const struct device *device;
    /* NULL until it is built. */
    cl_program program;
    struct substitute *idle;
    struct rebuilt *next;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

/* Call with the lock held. A program may have hundreds, so the last one used goes to the front. */
static struct rebuilt *find(struct rebuilt **list, const struct device *device, uint64_t digest)
{
    for (struct rebuilt **link = list, *each; (each = *link); link = &each->next) {
        if (each->digest == digest && each->device == device) {
            *link = each->next;
            each->next = *list;
            return *list = each;
        }
    }
    return NULL;
}

static struct substitute *new_substitute(struct rebuilt *rebuilt, cl_program program, const struct kernel *kernel)
{
    cl_kernel handle = program ? driver.clCreateKernel(program, kernel->name, NULL) : NULL;
    if (!handle)
        return NULL;
    struct substitute *substitute =
        allocate_zeroed(sizeof *substitute + kernel->argument_count * sizeof *substitute->arguments);
    substitute->handle = handle;
    substitute->origin = rebuilt;
    return substitute;
}

struct substitute *borrow_substitute(const struct launch *launch, struct rewrite *rewrite)
{
    struct rebuilt **list = &launch->kernel->program->rebuilt;
    uint64_t digest = hash_number(rewrite->digest, launch->kernel->name_hash);
    pthread_mutex_lock(&lock);
    struct rebuilt *rebuilt = find(list, launch->device, digest);
    bool is_first = !rebuilt;
    if (is_first)
        rebuilt = *list = copy_bytes(&(struct rebuilt){digest, launch->device, .next = *list}, sizeof *rebuilt);
    cl_program program = rebuilt->program;
    struct substitute *substitute = rebuilt->idle;
    if (substitute)
        rebuilt->idle = substitute->next;
    pthread_mutex_unlock(&lock);
    if (substitute || !(program || is_first))
        return substitute;
    if (is_first) {
        program = build_rewrite(launch, rewrite);
        pthread_mutex_lock(&lock);
        rebuilt->program = program;
        pthread_mutex_unlock(&lock);
    }
    if (!(substitute = new_substitute(rebuilt, program, launch->kernel))) {
        rewrite->refused = true;
        say_once(REWRITE_REFUSED, "the rewrite of %s does not build; the original runs in its place",
                 launch->kernel->name);
    }
    return substitute;
}

void return_substitute(struct substitute *substitute)
{
    pthread_mutex_lock(&lock);
    substitute->next = substitute->origin->idle;
    substitute->origin->idle = substitute;
    pthread_mutex_unlock(&lock);
}

void release_rebuilt(struct rebuilt *list)
{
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
