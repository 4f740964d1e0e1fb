#include "capture.h"

#include <inttypes.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

#include "json.h"
#include "sampling.h"
#include "snapshot.h"
#include "support.h"

enum { PATIENCE_US = 1000000, POLL_US = 200 };

struct job {
    struct slot slot;
    struct snapshot *snapshot;
    cl_event gate;
};

static _Atomic int jobs_in_background;

/* Tells sets of inputs apart: the scalars, the offset, and which arguments are the same object. */
static uint64_t hash_scalars(const struct launch *launch)
{
    const struct argument *arguments = launch->kernel->arguments;
    uint64_t hash = 0;
    for (cl_uint axis = 0; axis < launch->axes; axis++)
        hash = hash_number(hash, launch->offset ? launch->offset[axis] : 0);
    for (cl_uint i = 0; i < launch->kernel->argument_count; i++) {
        cl_uint first = 0;
        while (arguments[first].value != arguments[i].value)
            first++;
        hash = arguments[i].kind == ARG_SCALAR ? hash_bytes(hash, arguments[i].value, arguments[i].size)
                                               : hash_number(hash, first);
    }
    return hash;
}

static char *describe(const struct launch *launch, program_key identity)
{
    const struct device *device = launch->device;
    SCOPED char *kernel = json_text(launch->kernel->name), *name = json_text(device->name),
                *vendor = json_text(device->vendor), *version = json_text(device->version),
                *global_size = json_size(launch->axes, launch->global_size),
                *local_size = json_size(launch->axes, launch->local_size);
    return format("{\"program\": \"%016" PRIx64
                  "\", \"kernel\": %s, \"global_size\": %s, \"local_size\": %s,\n"
                  " \"device\": {\"name\": %s, \"vendor\": %s, \"compute_units\": %u, \"version\": %s}}\n",
                  identity, kernel, global_size, local_size, name, vendor, device->compute_units, version);
}

static void *finish(void *argument)
{
    struct job *job = argument;
    finish_snapshot(job->snapshot, job->slot);
    if (job->gate) {
        jobs_in_background--;
        driver.clSetUserEventStatus(job->gate, CL_COMPLETE);
        driver.clReleaseEvent(job->gate);
    }
    free(job);
    return NULL;
}

/* The launch may depend on something that the program does only after this call returns, such as setting a
   user event. So a thread does the waiting, and holds the kernel back until its inputs are stored. */
static cl_event finish_in_background(struct job *job, cl_command_queue queue)
{
    cl_context context;
    cl_event gate = NULL;
    if (QUERY(clGetCommandQueueInfo, queue, CL_QUEUE_CONTEXT, context))
        gate = driver.clCreateUserEvent(context, NULL);
    if (!gate)
        return NULL;
    driver.clRetainEvent(job->gate = gate);
    jobs_in_background++;

    /* The program's signals must keep going to its own threads. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    if (pthread_create(&thread, NULL, finish, job) == 0)
        pthread_detach(thread);
    else
        driver.clSetUserEventStatus(gate, CL_COMPLETE);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return gate;
}

static bool arrives_soon(const struct snapshot *snapshot)
{
    /* Behind a launch that is held back, there is little use in waiting. */
    for (int waited_us = 0; !snapshot_has_arrived(snapshot); waited_us += POLL_US) {
        if (waited_us >= PATIENCE_US || jobs_in_background)
            return false;
        usleep(POLL_US);
    }
    return true;
}

struct capture capture_launch(const struct launch *launch)
{
    const struct device *device = launch->device;
    program_key identity = program_keys(launch->kernel->program, device->handle, true).all[0];
    uint64_t id = hash_number(hash_launch(launch), identity);
    id = hash_text(hash_number(id, device->compute_units), device->name);
    uint64_t kernel_id = hash_number(hash_number(launch->kernel->name_hash, identity), (uintptr_t)device);
    struct capture capture = {{stand_in_for(launch, kernel_id, id), 0}, .kernel_id = kernel_id};
    if (!(capture.is_stored = capture.slot.launch == id))
        return capture;
    const char *problem = identity ? why_left_alone(launch) : SKIP_NO_BINARY;
    struct slot slot = capture.slot = (struct slot){id, problem ? hash_text(0, problem) : hash_scalars(launch)};
    bool is_frequent = !problem && has_become_frequent(slot);
    if (!is_frequent && is_settled(slot))
        return capture;
    SCOPED char *description = describe(launch, identity);
    if (problem)
        skip_slot(slot, description, problem);
    if (problem || !claim_slot(slot, description, is_frequent))
        return capture;
    struct job *job = copy_bytes(&(struct job){slot, start_snapshot(launch), NULL}, sizeof *job);
    if (arrives_soon(job->snapshot))
        finish(job);
    else
        capture.gate = finish_in_background(job, launch->queue);
    return capture;
}

void confirm_launch(const struct launch *launch, const struct capture *capture)
{
    count_launch(capture->slot.launch);
    if (capture->is_stored)
        note_stored(launch, capture->kernel_id, capture->slot.launch);
}
