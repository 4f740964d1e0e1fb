#include "substitutes.h"

#include <pthread.h>

#include "../1_base/session.h"
#include "../1_base/support.h"

/* Loads that no saving repays may take one part in this many of the time that the process has run. */
enum { UNREPAID_SHARE = 100 };

struct context {
    cl_context handle;
    /* The program's own references, and its cl_programs that have had a launch with a rewrite. */
    size_t references, originals;
    struct substitute_program *programs;
};

/* Goes with such a cl_program. */
struct original {
    struct context *context;
    /* The last device that it was seen to be built for. */
    const struct device *device;
};

struct substitute_program {
    uint64_t key;
    /* The first that asked for it. */
    struct rewrite *rewrite;
    /* What a build costs, and what the launches so far have saved or would have. */
    uint64_t cost_ns, saved_ns;
    bool is_cached, is_started;
    /* NULL until it is built. */
    cl_program program;
    struct substitute *idle;
    struct substitute_program *next;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
/* A context may have hundreds of programs, which is too many to walk at every launch. */
static struct map contexts, by_key;
static uint64_t unrepaid_ns;

/* Call with the lock held. A record that is left under the handle is of a context whose release went unseen. */
static struct context *add_context(cl_context handle, size_t references)
{
    struct context *context = copy_bytes(&(struct context){handle, references, 0, NULL}, sizeof *context);
    map_set(&contexts, (uintptr_t)handle, context);
    return context;
}

/* Call with the lock held, which it gives up before it calls the driver. */
static void unlock_and_free_if_unused(struct context *context)
{
    bool is_unused = context && !context->references && !context->originals;
    if (is_unused && map_get(&contexts, (uintptr_t)context->handle) == context)
        map_set(&contexts, (uintptr_t)context->handle, NULL);
    for (const struct substitute_program *each = is_unused ? context->programs : NULL; each; each = each->next) {
        map_set(&by_key, each->key, NULL);
        /* A program that makes a context for each piece of work must repay a build in every one. */
        each->rewrite->expected_saving_ns = each->saved_ns;
    }
    pthread_mutex_unlock(&lock);
    if (!is_unused)
        return;
    for (struct substitute_program *owner; (owner = context->programs); free(owner)) {
        context->programs = owner->next;
        for (struct substitute *substitute; (substitute = owner->idle); free(substitute)) {
            owner->idle = substitute->next;
            driver.clReleaseKernel(substitute->handle);
        }
        if (owner->program)
            driver.clReleaseProgram(owner->program);
    }
    free(context);
}

void note_new_context(cl_context handle)
{
    pthread_mutex_lock(&lock);
    add_context(handle, 1);
    pthread_mutex_unlock(&lock);
}

void note_context_retain(cl_context handle)
{
    pthread_mutex_lock(&lock);
    struct context *context = map_get(&contexts, (uintptr_t)handle);
    if (context)
        context->references++;
    pthread_mutex_unlock(&lock);
}

void note_context_release(cl_context handle)
{
    pthread_mutex_lock(&lock);
    struct context *context = map_get(&contexts, (uintptr_t)handle);
    if (context && context->references)
        context->references--;
    unlock_and_free_if_unused(context);
}

static void release_original(void *data)
{
    SCOPED struct original *original = data;
    pthread_mutex_lock(&lock);
    original->context->originals--;
    unlock_and_free_if_unused(original->context);
}

/* If not, the driver refuses the original there. */
static bool is_built_for(cl_program program, cl_device_id device)
{
    cl_build_status status;
    return driver.clGetProgramBuildInfo(program, device, CL_PROGRAM_BUILD_STATUS, sizeof status, &status, NULL) ==
               CL_SUCCESS &&
           status == CL_BUILD_SUCCESS;
}

/* Call with the lock held, which it gives up while it asks the driver. NULL if no rewrite may stand in. */
static struct context *context_of(const struct launch *launch)
{
    struct program *program = launch->kernel->program;
    struct original *original = program->on_release.data;
    if (original && original->device == launch->device)
        return original->context;
    pthread_mutex_unlock(&lock);
    cl_context handle;
    bool is_usable = is_built_for(program->handle, launch->device->handle) &&
                     QUERY(clGetKernelInfo, launch->handle, CL_KERNEL_CONTEXT, handle);
    pthread_mutex_lock(&lock);
    if (!is_usable)
        return NULL;
    if (!(original = program->on_release.data)) {
        original = allocate_zeroed(sizeof *original);
        original->context = map_get(&contexts, (uintptr_t)handle) ?: add_context(handle, 0);
        original->context->originals++;
        program->on_release = (struct release_callback){release_original, original};
    }
    original->device = launch->device;
    return original->context;
}

/* Call with the lock held. */
static struct substitute_program *program_for(struct context *context, const struct launch *launch,
                                              struct rewrite *rewrite)
{
    uint64_t key = hash_number(hash_number(rewrite->digest, launch->kernel->name_hash), (uintptr_t)launch->device);
    struct substitute_program *owner = map_get(&by_key, key = hash_number(key, (uintptr_t)context));
    if (owner)
        return owner;
    enum caching caching = caching_of(launch->device, rewrite->digest);
    /* A build that fills the cache is held to the price of a load, since it serves every later run. */
    uint64_t cost_ns = caching == NOT_CACHEABLE ? rewrite->build_ns : rewrite->load_ns;
    struct substitute_program fields = {key, rewrite, cost_ns, .is_cached = caching == CACHED, .next = context->programs};
    context->programs = owner = copy_bytes(&fields, sizeof fields);
    map_set(&by_key, key, owner);
    return owner;
}

static struct substitute *new_substitute(struct substitute_program *owner, cl_program program, const char *name,
                                         size_t count)
{
    cl_kernel handle = program ? driver.clCreateKernel(program, name, NULL) : NULL;
    if (!handle)
        return NULL;
    struct substitute *substitute =
        allocate_zeroed(sizeof *substitute + count * sizeof *substitute->arguments);
    substitute->handle = handle;
    substitute->owner = owner;
    return substitute;
}

/* Call with the lock held. Once for each rewrite, since a context for each frame would go on paying. */
static bool is_load_negligible(const struct substitute_program *owner)
{
    return owner->is_cached && !owner->rewrite->was_built &&
           (unrepaid_ns + owner->cost_ns) * UNREPAID_SHARE <= now_ns() - session.started_ns;
}

enum substitution acquire_substitute(const struct launch *launch, struct rewrite *rewrite,
                                     struct substitute **substitute)
{
    pthread_mutex_lock(&lock);
    struct context *context = context_of(launch);
    if (!context) {
        pthread_mutex_unlock(&lock);
        return LEFT_TO_ORIGINAL;
    }
    struct substitute_program *owner = program_for(context, launch, rewrite);
    owner->saved_ns += rewrite->saving_ns;
    /* A run that has outlasted the one that was tuned is likely to go on for as long again. */
    bool is_repaid = rewrite->expected_saving_ns >= owner->cost_ns || owner->saved_ns >= owner->cost_ns;
    bool builds = !owner->is_started && (is_repaid || is_load_negligible(owner));
    bool is_deferred = !owner->is_started && !builds;
    owner->is_started |= builds;
    owner->rewrite->was_built |= builds;
    cl_program program = owner->program;
    if ((*substitute = owner->idle))
        owner->idle = owner->idle->next;
    pthread_mutex_unlock(&lock);
    if (*substitute)
        return SUBSTITUTE_READY;
    if (!program && !builds)
        return is_deferred ? BUILD_DEFERRED : LEFT_TO_ORIGINAL;
    if (builds) {
        uint64_t began_ns = now_ns();
        program = build_rewrite(context->handle, launch->device, rewrite);
        pthread_mutex_lock(&lock);
        uint64_t took_ns = now_ns() - began_ns;
        if (!is_repaid && took_ns > rewrite->expected_saving_ns)
            unrepaid_ns += took_ns - rewrite->expected_saving_ns;
        owner->program = program;
        pthread_mutex_unlock(&lock);
    }
    if ((*substitute = new_substitute(owner, program, launch->kernel->name, strlen(rewrite->parameters))))
        return SUBSTITUTE_READY;
    rewrite->refused = true;
    warn_once(REWRITE_REFUSED, "the rewrite of %s does not build; the original runs in its place",
              launch->kernel->name);
    return LEFT_TO_ORIGINAL;
}

void release_substitute(struct substitute *substitute)
{
    pthread_mutex_lock(&lock);
    substitute->next = substitute->owner->idle;
    substitute->owner->idle = substitute;
    pthread_mutex_unlock(&lock);
}

void set_substitute_modifier(struct substitute *substitute, cl_int batch_modifier)
{
    if (substitute->batch_modifier != batch_modifier && set_modifier(substitute->handle, batch_modifier))
        substitute->batch_modifier = batch_modifier;
}
