#include "capture.h"

#include <inttypes.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

#include "../1_base/json.h"
#include "../1_base/map.h"
#include "../1_base/session.h"
#include "../1_base/support.h"
#include "snapshot.h"

/* After a kernel's first shapes come two of each size class, and any that is frequent. A class holds the global
   sizes that lie between the same powers of two. */
enum { FIRST_SHAPES = 12, PER_CLASS = 2, MAX_SPREAD_SHAPES = 48, MAX_SHAPES = 96 };
enum { FREQUENT = 16, MAX_FREQUENT_SETS = 8, MAX_COUNTED = 1 << 18 };

/* The stored shapes of a kernel, or of one of its size classes. */
struct shape_count {
    size_t count;
    uint64_t last_id;
};

struct stored {
    size_t frequent_sets, argument_count;
    struct {
        uint64_t first;
        bool varies;
    } scalars[];
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct map shape_counts, stored_shapes, repeats;

static struct shape_count *shape_count_of(uint64_t key)
{
    struct shape_count *counted = map_get(&shape_counts, key);
    if (!counted)
        map_set(&shape_counts, key, counted = allocate_zeroed(sizeof *counted));
    return counted;
}

static uint64_t size_class_of(const struct launch *launch, uint64_t kernel_id)
{
    for (cl_uint axis = 0; axis < launch->work_dim; axis++)
        kernel_id = hash_number(kernel_id, __builtin_clzll(launch->global_size[axis]));
    return kernel_id;
}

/* Counts one more. The count itself is the map's value, and memory stays bounded. */
static uintptr_t repeated(uint64_t key)
{
    uintptr_t count = (uintptr_t)map_get(&repeats, key) + 1;
    if (count > 1 || repeats.count < MAX_COUNTED)
        map_set(&repeats, key, (void *)count);
    return count;
}

/* For a launch whose shape is not to be stored, the id of a stored one that is like it. Otherwise its own. */
static uint64_t representative_of(const struct launch *launch, uint64_t kernel_id, uint64_t id)
{
    pthread_mutex_lock(&lock);
    const struct shape_count *kernel = shape_count_of(kernel_id);
    const struct shape_count *size_class = shape_count_of(size_class_of(launch, kernel_id));
    bool is_stored = session.stores_every_shape || map_get(&stored_shapes, id) || kernel->count < FIRST_SHAPES ||
                     (size_class->count < PER_CLASS && kernel->count < MAX_SPREAD_SHAPES) ||
                     (repeated(id) >= FREQUENT && kernel->count < MAX_SHAPES);
    uint64_t found = is_stored ? id : size_class->count ? size_class->last_id : kernel->last_id;
    pthread_mutex_unlock(&lock);
    return found;
}

uint64_t hash_of_scalar(const struct argument *argument)
{
    return argument->kind == ARG_SCALAR ? hash_bytes(0, argument->value, argument->size) : 0;
}

/* For a stored shape that the driver has accepted. It also notes which of its scalars vary. */
static void note_stored(const struct launch *launch, uint64_t kernel_id, uint64_t id)
{
    const struct kernel *kernel = launch->kernel;
    pthread_mutex_lock(&lock);
    struct stored *stored = map_get(&stored_shapes, id);
    if (!stored) {
        stored = allocate_zeroed(sizeof *stored + kernel->argument_count * sizeof *stored->scalars);
        for (; stored->argument_count < kernel->argument_count; stored->argument_count++)
            stored->scalars[stored->argument_count].first = hash_of_scalar(&kernel->arguments[stored->argument_count]);
        map_set(&stored_shapes, id, stored);
        struct shape_count *both[] = {shape_count_of(kernel_id), shape_count_of(size_class_of(launch, kernel_id))};
        for (size_t i = 0; i < 2; i++)
            *both[i] = (struct shape_count){both[i]->count + 1, id};
    }
    for (size_t i = 0; i < stored->argument_count && i < kernel->argument_count; i++) {
        if (!stored->scalars[i].varies && stored->scalars[i].first != hash_of_scalar(&kernel->arguments[i])) {
            stored->scalars[i].varies = true;
            store_varying(id, i);
        }
    }
    pthread_mutex_unlock(&lock);
}

/* True once, when a set of scalars has come so often that it is worth storing beside the first few. */
static bool has_become_frequent(struct slot slot)
{
    pthread_mutex_lock(&lock);
    struct stored *stored = map_get(&stored_shapes, slot.launch);
    bool is_frequent = stored && stored->frequent_sets < MAX_FREQUENT_SETS &&
                       repeated(hash_number(slot.launch, slot.scalars)) == FREQUENT;
    if (is_frequent)
        stored->frequent_sets++;
    pthread_mutex_unlock(&lock);
    return is_frequent;
}

enum { TIMEOUT_US = 1000000, POLL_US = 200 };

struct job {
    struct slot slot;
    struct snapshot *snapshot;
    cl_event user_event;
};

static _Atomic int jobs_in_background;

/* Tells sets of inputs apart: the scalars, the offset, and which arguments are the same object. */
static uint64_t hash_scalars(const struct launch *launch)
{
    const struct argument *arguments = launch->kernel->arguments;
    uint64_t hash = 0;
    for (cl_uint axis = 0; axis < launch->work_dim; axis++)
        hash = hash_number(hash, launch->global_offset ? launch->global_offset[axis] : 0);
    for (cl_uint i = 0; i < launch->kernel->argument_count; i++) {
        cl_uint first = 0;
        while (arguments[first].value != arguments[i].value)
            first++;
        hash = arguments[i].kind == ARG_SCALAR ? hash_bytes(hash, arguments[i].value, arguments[i].size)
                                               : hash_number(hash, first);
    }
    return hash;
}

char *describe_launch(const struct launch *launch, program_key identity)
{
    const struct device *device = launch->device;
    SCOPED char *kernel = json_text(launch->kernel->name), *name = json_text(device->name),
                *vendor = json_text(device->vendor), *version = json_text(device->version),
                *global_size = json_size(launch->work_dim, launch->global_size),
                *local_size = json_size(launch->work_dim, launch->local_size);
    return format("{\"program\": \"%016" PRIx64
                  "\", \"kernel\": %s, \"global_size\": %s, \"local_size\": %s,\n"
                  " \"device\": {\"name\": %s, \"vendor\": %s, \"compute_units\": %u, \"version\": %s}}\n",
                  identity, kernel, global_size, local_size, name, vendor, device->compute_units, version);
}

static void *finish(void *argument)
{
    struct job *job = argument;
    finish_snapshot(job->snapshot, job->slot);
    if (job->user_event) {
        jobs_in_background--;
        driver.clSetUserEventStatus(job->user_event, CL_COMPLETE);
        driver.clReleaseEvent(job->user_event);
    }
    free(job);
    return NULL;
}

/* The launch may depend on something that the program does only after this call returns, such as setting a
   user event. So a thread does the waiting, and holds the kernel back until its inputs are stored. */
static cl_event finish_in_background(struct job *job, cl_command_queue queue)
{
    cl_context context;
    cl_event user_event = NULL;
    if (QUERY(clGetCommandQueueInfo, queue, CL_QUEUE_CONTEXT, context))
        user_event = driver.clCreateUserEvent(context, NULL);
    if (!user_event)
        return NULL;
    driver.clRetainEvent(job->user_event = user_event);
    jobs_in_background++;

    /* The program's signals must keep going to its own threads. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    if (pthread_create(&thread, NULL, finish, job) == 0)
        pthread_detach(thread);
    else
        driver.clSetUserEventStatus(user_event, CL_COMPLETE);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return user_event;
}

static bool completes_soon(const struct snapshot *snapshot)
{
    /* Behind a launch that is held back, there is little use in waiting. */
    for (int waited_us = 0; !is_snapshot_complete(snapshot); waited_us += POLL_US) {
        if (waited_us >= TIMEOUT_US || jobs_in_background)
            return false;
        usleep(POLL_US);
    }
    return true;
}

uint64_t launch_id(const struct launch *launch, program_key identity)
{
    uint64_t id = hash_number(hash_launch(launch), identity);
    return hash_text(hash_number(id, launch->device->compute_units), launch->device->name);
}

uint64_t listed_id(const char *ids, const struct launch *launch)
{
    struct keys keys = program_keys(launch->kernel->program, launch->device->handle, false);
    for (size_t i = 0; i < keys.count; i++) {
        uint64_t id = launch_id(launch, keys.all[i]);
        SCOPED char *digits = format("%016" PRIx64, id);
        if (strstr(ids, digits))
            return id;
    }
    return 0;
}

struct capture capture_launch(const struct launch *launch)
{
    const struct device *device = launch->device;
    program_key identity = program_keys(launch->kernel->program, device->handle, true).all[0];
    uint64_t id = launch_id(launch, identity);
    uint64_t kernel_id = hash_number(hash_number(launch->kernel->name_hash, identity), (uintptr_t)device);
    struct capture capture = {{representative_of(launch, kernel_id, id), 0}, .kernel_id = kernel_id};
    if (!(capture.is_stored = capture.slot.launch == id))
        return capture;
    const char *skip_reason = identity ? why_skipped(launch) : SKIP_NO_BINARY;
    struct slot slot = capture.slot = (struct slot){id, skip_reason ? hash_text(0, skip_reason) : hash_scalars(launch)};
    bool is_frequent = !skip_reason && has_become_frequent(slot);
    if (!is_frequent && is_done(slot))
        return capture;
    SCOPED char *description = describe_launch(launch, identity);
    if (skip_reason)
        skip_slot(slot, description, skip_reason);
    if (skip_reason || !claim_slot(slot, description, is_frequent))
        return capture;
    bool with_data = !session.launches_with_data || listed_id(session.launches_with_data, launch);
    struct job *job = copy_bytes(&(struct job){slot, start_snapshot(launch, with_data), NULL}, sizeof *job);
    if (completes_soon(job->snapshot))
        finish(job);
    else
        capture.user_event = finish_in_background(job, launch->queue);
    return capture;
}

void commit_capture(const struct launch *launch, const struct capture *capture)
{
    count_launch(capture->slot.launch);
    if (capture->is_stored)
        note_stored(launch, capture->kernel_id, capture->slot.launch);
}
