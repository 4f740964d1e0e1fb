#include "rewrites.h"

#include "../1_base/session.h"
#include "../3_tracking/objects.h"

/* tuner/model/spans.py has the same. */
enum { ALIGNMENT = 16 };

static bool are_distinct(const char *parameters, const struct object_info *objects)
{
    for (size_t index = 0; parameters[index]; index++) {
        const struct span *own = &objects[index].span;
        if (parameters[index] != TAKES_DISTINCT_MEMORY || !objects[index].serial)
            continue;
        if (own->storage == UNKNOWN_STORAGE || own->start % ALIGNMENT)
            return false;
        for (size_t other = 0; parameters[other]; other++) {
            const struct span *span = &objects[other].span;
            if (other == index || !objects[other].serial || parameters[other] == TAKES_SAMPLER)
                continue;
            if (span->storage == UNKNOWN_STORAGE ||
                (span->storage == own->storage && span->start < own->end && own->start < span->end))
                return false;
        }
    }
    return true;
}

/* False for a handle that is not known to be alive: the original may hold on to an object that is released. */
static bool find_objects(const struct kernel *kernel, const char *parameters, struct object_info *objects)
{
    void *handles[kernel->argument_count];
    for (cl_uint i = 0; i < kernel->argument_count; i++) {
        handles[i] = NULL;
        if (parameters[i] != TAKES_VALUE)
            memcpy(&handles[i], kernel->arguments[i].bytes, sizeof *handles);
    }
    look_up_objects(kernel->argument_count, handles, objects);
    for (cl_uint i = 0; i < kernel->argument_count; i++)
        if (handles[i] && !objects[i].serial)
            return false;
    return true;
}

/* The rewrite has another global size, and could pass where the original's last id is too large for the device. */
static bool has_safe_offset(const struct launch *launch)
{
    for (cl_uint axis = 0; launch->global_offset && axis < launch->work_dim; axis++) {
        uint32_t end;
        size_t offset = launch->global_offset[axis];
        if (offset && __builtin_add_overflow(offset, launch->global_size[axis], &end))
            return false;
    }
    return true;
}

static bool has_refused_argument(const struct kernel *kernel)
{
    for (cl_uint i = 0; i < kernel->argument_count; i++)
        if (kernel->arguments[i].was_refused)
            return true;
    return false;
}

static bool can_substitute(const struct launch *launch, const struct rewrite *rewrite)
{
    return !rewrite->refused && launch->kernel->argument_count == strlen(rewrite->parameters) &&
           has_safe_offset(launch) && !has_refused_argument(launch->kernel);
}

/* Drivers take longer to set an argument than we take to see that it is set already. */
static cl_int copy_arguments(const struct kernel *kernel, const struct object_info *objects,
                             struct substitute *substitute)
{
    for (cl_uint i = 0; i < kernel->argument_count; i++) {
        const struct argument *argument = &kernel->arguments[i];
        struct set_argument wanted = {argument->kind, argument->size, objects[i].serial, 0};
        struct set_argument *held = &substitute->arguments[i];
        memcpy(&wanted.bytes, argument->bytes, sizeof wanted.bytes);
        if (held->kind == wanted.kind && held->size == wanted.size && held->serial == wanted.serial &&
            held->bytes == wanted.bytes && !argument->value)
            continue;
        held->kind = ARG_UNSEEN;
        cl_int error = driver.clSetKernelArg(substitute->handle, i, argument->size,
                                             argument->kind == ARG_LOCAL ? NULL : argument_bytes(argument));
        if (error != CL_SUCCESS)
            return error;
        *held = wanted;
    }
    return CL_SUCCESS;
}

static bool has_formula(const struct rewrite *rewrite) { return rewrite->formula.divisors[0]; }

static cl_int set_extents(const struct launch *launch, struct substitute *substitute)
{
    cl_uint extents[4] = {1, 1, 1, 1};
    for (cl_uint axis = 0; axis < launch->work_dim; axis++)
        extents[axis] = launch->global_size[axis];
    if (memcmp(extents, substitute->extents, sizeof extents) == 0)
        return CL_SUCCESS;
    cl_int error = driver.clSetKernelArg(substitute->handle, launch->kernel->argument_count, sizeof extents, extents);
    memcpy(substitute->extents, extents, sizeof extents);
    if (error != CL_SUCCESS)
        substitute->extents[0] = 0;
    return error;
}

static size_t rounded_up_quotient(size_t value, size_t divisor) { return (value + divisor - 1) / divisor; }

static void work_out_grid(const struct rewrite *rewrite, const struct launch *launch, size_t grid[static 3])
{
    grid[0] = grid[1] = grid[2] = 1;
    for (cl_uint axis = 0; axis < launch->work_dim; axis++)
        grid[rewrite->formula.axes[axis]] *=
            rounded_up_quotient(launch->global_size[axis], rewrite->formula.divisors[axis]) *
            rewrite->formula.multiples[axis];
    for (cl_uint axis = 0; rewrite->lws[0] && axis < launch->work_dim; axis++)
        grid[axis] = rounded_up_quotient(grid[axis], rewrite->lws[axis]) * rewrite->lws[axis];
}

enum substitution prepare_substitute(const struct launch *launch, const struct action *action,
                                     struct substitute **substitute)
{
    struct rewrite *rewrite = action->rewrite;
    const struct kernel *kernel = launch->kernel;
    if (!kernel->argument_count || !can_substitute(launch, rewrite))
        return LEFT_TO_ORIGINAL;
    if (arguments_may_be_stale) {
        warn_once(REWRITE_REFUSED, "the program can set arguments through an extension, so no rewrite runs");
        return LEFT_TO_ORIGINAL;
    }
    struct object_info objects[kernel->argument_count];
    if (!find_objects(kernel, rewrite->parameters, objects) || !are_distinct(rewrite->parameters, objects))
        return LEFT_TO_ORIGINAL;
    enum substitution outcome = acquire_substitute(launch, rewrite, substitute);
    if (outcome != SUBSTITUTE_READY)
        return outcome;
    set_substitute_modifier(*substitute, action->fields.wbsm);
    if (copy_arguments(kernel, objects, *substitute) == CL_SUCCESS &&
        (!has_formula(rewrite) || set_extents(launch, *substitute) == CL_SUCCESS))
        return SUBSTITUTE_READY;
    release_substitute(*substitute);
    return SUBSTITUTE_REFUSED;
}

cl_int enqueue_substitute(const struct launch *launch, const struct rewrite *rewrite,
                          const struct substitute *substitute)
{
    struct launch rewritten = *launch;
    rewritten.handle = substitute->handle;
    size_t grid[3];
    if (has_formula(rewrite))
        work_out_grid(rewrite, launch, grid);
    rewritten.global_size = has_formula(rewrite) ? grid : rewrite->global_size;
    return enqueue_at(&rewritten, rewrite->lws[0] ? rewrite->lws : NULL);
}
