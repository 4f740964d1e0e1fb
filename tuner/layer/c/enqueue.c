/* The launch hook: captures a launch, or gives it the size from the table. */
#include "capture.h"
#include "session.h"
#include "store.h"
#include "support.h"
#include "table.h"

static cl_int enqueue(const struct launch *launch, const size_t *local_size)
{
    return driver.clEnqueueNDRangeKernel(launch->queue, launch->handle, launch->axes, launch->offset,
                                         launch->global_size, local_size, launch->wait_count,
                                         launch->wait_list, launch->event);
}

static cl_int enqueue_with(const struct launch *launch, const lwstune_entry *entry)
{
    size_t padded[3] = {entry->global_size[0], entry->global_size[1], entry->global_size[2]};
    lwstune_pad(entry, padded);
    struct launch changed = *launch;
    changed.global_size = padded;
    return enqueue(&changed, lwstune_local_size(entry));
}

static cl_int enqueue_original(const struct launch *launch, struct entry *entry, bool is_legal)
{
    if (!entry || entry->refused)
        return enqueue(launch, launch->local_size);
    /* Not every driver checks that a size divides, so an illegal one is not even tried. */
    if (is_legal && enqueue_with(launch, &entry->fields) == CL_SUCCESS)
        return CL_SUCCESS;
    cl_int error = enqueue(launch, launch->local_size);
    /* If the program's own launch fails too, the stored size is not to blame. */
    if (error == CL_SUCCESS) {
        entry->refused = true;
        say_once(SIZE_REFUSED, "the stored size for %s was refused; such launches go ahead unchanged",
                 launch->kernel->name);
    }
    return error;
}

static void count(_Atomic uint64_t *counter) { atomic_fetch_add_explicit(counter, 1, memory_order_relaxed); }

static cl_int enqueue_tuned(const struct launch *launch)
{
    bool is_legal = false;
    struct entry *entry = find_entry(launch, &is_legal);
    count(entry ? &session.counters->hits : &session.counters->misses);
    enum substitution outcome =
        entry && entry->rewrite && is_legal ? enqueue_rewritten(launch, entry->rewrite) : LEFT_TO_ORIGINAL;
    if (outcome == SUBSTITUTED) {
        count(&session.counters->rewritten);
        return CL_SUCCESS;
    }
    cl_int error = enqueue_original(launch, entry, is_legal);
    if (outcome == SUBSTITUTE_REFUSED && error == CL_SUCCESS) {
        entry->rewrite->refused = true;
        say_once(REWRITE_REFUSED, "the rewrite of %s was refused; the original runs in its place",
                 launch->kernel->name);
    }
    return error;
}

static cl_int enqueue_after(struct launch launch, cl_event gate)
{
    SCOPED cl_event *events = allocate_zeroed((launch.wait_count + 1) * sizeof *events);
    for (cl_uint i = 0; i < launch.wait_count; i++)
        events[i] = launch.wait_list[i];
    events[launch.wait_count++] = gate;
    launch.wait_list = events;
    cl_int error = enqueue(&launch, launch.local_size);
    driver.clReleaseEvent(gate);
    return error;
}

static cl_int enqueue_captured(const struct launch *launch)
{
    cl_event gate = NULL;
    uint64_t id = capture_launch(launch, &gate);
    cl_int error = gate ? enqueue_after(*launch, gate) : enqueue(launch, launch->local_size);
    if (error == CL_SUCCESS)
        count_launch(id);
    return error;
}

/* A call that is not well formed goes to the driver as it is, for the driver's own error. */
static bool is_well_formed(const struct launch *launch)
{
    if (launch->axes < 1 || launch->axes > 3 || !launch->global_size ||
        !launch->wait_count != !launch->wait_list)
        return false;
    for (cl_uint axis = 0; axis < launch->axes; axis++)
        if (!launch->global_size[axis] || (launch->local_size && !launch->local_size[axis]))
            return false;
    return true;
}

cl_int hook_clEnqueueNDRangeKernel(cl_command_queue queue, cl_kernel handle, cl_uint axes,
                                   const size_t *offset, const size_t *global_size, const size_t *local_size,
                                   cl_uint wait_count, const cl_event *wait_list, cl_event *event)
{
    struct launch launch = {
        queue, handle, axes, offset, global_size, local_size, wait_count, wait_list, event, NULL, NULL,
    };
    if (!is_well_formed(&launch) || !(launch.kernel = find_kernel(handle)) ||
        !(launch.device = device_of(queue)))
        return enqueue(&launch, local_size);
    return session.capture_folder ? enqueue_captured(&launch) : enqueue_tuned(&launch);
}
