/* The launch hook: captures a launch, or gives it the size, the batch modifier or the rewrite from the table. */
#include "../1_base/session.h"
#include "../1_base/support.h"
#include "../4_measure/profile.h"
#include "../4_measure/undefined_bytes.h"
#include "../5_apply/lookup.h"
#include "../5_apply/rewrites.h"
#include "../5_capture/capture.h"
#include "../5_capture/size_replay.h"

static cl_int enqueue(const struct launch *launch, const size_t *local_size)
{
    return driver.clEnqueueNDRangeKernel(launch->queue, launch->handle, launch->work_dim, launch->global_offset,
                                         launch->global_size, local_size, launch->wait_count,
                                         launch->wait_list, launch->event);
}

static void count(_Atomic uint64_t *counter) { atomic_fetch_add_explicit(counter, 1, memory_order_relaxed); }

static cl_int enqueue_with(const struct launch *launch, const lwstune_entry *entry, const size_t *lws)
{
    size_t padded[3] = {0};
    for (cl_uint axis = 0; axis < launch->work_dim; axis++)
        padded[axis] = launch->global_size[axis];
    lwstune_pad(entry, padded);
    struct launch changed = *launch;
    changed.global_size = padded;
    cl_int own = launch->kernel->modifier.value;
    bool is_modified = entry->wbsm && entry->wbsm != own && set_modifier(launch->handle, entry->wbsm);
    cl_int error = enqueue(&changed, lws[0] ? lws : NULL);
    /* At once, since the kernel's next use may be one that we do not see. */
    if (is_modified)
        set_modifier(launch->handle, own);
    if (error == CL_SUCCESS && (is_modified || !lwstune_same_size_(lws, launch->local_size, launch->work_dim)))
        count(&session.counters->changed);
    return error;
}

static cl_int enqueue_original(const struct launch *launch, const struct match *match)
{
    if (!match->action || match->action->refused)
        return enqueue(launch, launch->local_size);
    /* Not every driver checks that a size divides, so an illegal one is not even tried. */
    if (match->refusal == LWSTUNE_APPLIES && enqueue_with(launch, &match->action->fields, match->lws) == CL_SUCCESS)
        return CL_SUCCESS;
    cl_int error = enqueue(launch, launch->local_size);
    /* If the program's own launch fails too, the stored size is not to blame. */
    if (error == CL_SUCCESS) {
        match->action->refused = true;
        warn_once(SIZE_REFUSED, "the stored size for %s was refused; such launches go ahead unchanged",
                  launch->kernel->name);
    }
    return error;
}

/* Each rewrite that applies is tried, from the most assuming, and then the original kernel. */
static cl_int enqueue_action(const struct launch *launch, struct match *match)
{
    struct action *action = match->action;
    if (!action || !action->rewrite) {
        if (action && action->entry_has_rewrite && match->refusal == LWSTUNE_APPLIES)
            note_miss(launch, MISS_REWRITE);
        return enqueue_original(launch, match);
    }
    enum substitution outcome = enqueue_rewritten(launch, action);
    if (outcome == SUBSTITUTED) {
        count(&session.counters->rewritten);
        return CL_SUCCESS;
    }
    next_match(launch, match);
    cl_int error = enqueue_action(launch, match);
    if (outcome == SUBSTITUTE_REFUSED && error == CL_SUCCESS) {
        action->rewrite->refused = true;
        warn_once(REWRITE_REFUSED, "the rewrite of %s was refused; the original runs in its place",
                  launch->kernel->name);
    }
    return error;
}

static cl_int enqueue_tuned(const struct launch *launch, struct slot *label)
{
    struct match match;
    find_match(launch, &match);
    count(match.action ? &session.counters->hits : &session.counters->misses);
    label->launch = match.action ? match.action->id : 0;
    if (match.action && !session.is_dry_run)
        return enqueue_action(launch, &match);
    cl_int error = enqueue(launch, launch->local_size);
    if (match.withheld && error == CL_SUCCESS)
        note_accepted(launch, match.withheld);
    return error;
}

/* Threads may launch one kernel at once, and none must get the modifier that is set for another's launch. */
static cl_int enqueue_locked(const struct launch *launch, struct slot *label)
{
    pthread_mutex_lock(&launch->kernel->modifier.lock);
    cl_int error = enqueue_tuned(launch, label);
    pthread_mutex_unlock(&launch->kernel->modifier.lock);
    return error;
}

static cl_int enqueue_after(struct launch launch, cl_event user_event)
{
    SCOPED cl_event *events = allocate_zeroed((launch.wait_count + 1) * sizeof *events);
    for (cl_uint i = 0; i < launch.wait_count; i++)
        events[i] = launch.wait_list[i];
    events[launch.wait_count++] = user_event;
    launch.wait_list = events;
    cl_int error = enqueue(&launch, launch.local_size);
    driver.clReleaseEvent(user_event);
    return error;
}

static bool is_in_window(void)
{
    uint64_t now = session.window_counts_launches ? session.counters->launches_seen : now_ns();
    return session.window_start <= now && now < session.window_end;
}

static cl_int enqueue_captured(const struct launch *launch, struct slot *label)
{
    struct capture capture = is_in_window() ? capture_launch(launch) : (struct capture){0};
    size_t storage[3];
    struct launch sent = *launch;
    sent.local_size = replayed_size(launch, storage);
    cl_int error = capture.user_event ? enqueue_after(sent, capture.user_event) : enqueue(&sent, sent.local_size);
    if (error == CL_SUCCESS) {
        session.counters->launches_seen++;
        if (capture.slot.launch)
            commit_capture(launch, &capture);
    }
    *label = capture.slot;
    return error;
}

/* A call that is not well formed goes to the driver as it is, for the driver's own error. */
static bool is_well_formed(const struct launch *launch)
{
    if (launch->work_dim < 1 || launch->work_dim > 3 || !launch->global_size ||
        !launch->wait_count != !launch->wait_list)
        return false;
    for (cl_uint axis = 0; axis < launch->work_dim; axis++)
        if (!launch->global_size[axis] || (launch->local_size && !launch->local_size[axis]))
            return false;
    return true;
}

cl_int hook_clEnqueueNDRangeKernel(cl_command_queue queue, cl_kernel handle, cl_uint work_dim,
                                   const size_t *global_offset, const size_t *global_size, const size_t *local_size,
                                   cl_uint wait_count, const cl_event *wait_list, cl_event *event)
{
    struct launch launch = {
        queue, handle, work_dim, global_offset, global_size, local_size, wait_count, wait_list, .event = event,
    };
    if (!is_well_formed(&launch) || !(launch.kernel = find_kernel(handle)))
        return enqueue(&launch, local_size);
    struct queue_info info = get_queue_info(queue);
    if (!(launch.device = info.device))
        return enqueue(&launch, local_size);
    const struct table *table = launch.device->table ?: load_table(launch.device);
    launch.is_recorded = info.is_recordable;
    /* A recorded launch takes no event. */
    bool is_timed = session.profile_path && !launch.is_recorded;
    cl_event own_event;
    if (is_timed && !event)
        launch.event = &own_event;
    note_padding(&launch);
    struct slot label = {0};
    cl_int error = session.capture_folder ? enqueue_captured(&launch, &label)
                   : table->has_modifiers ? enqueue_locked(&launch, &label)
                                          : enqueue_tuned(&launch, &label);
    if (is_timed && error == CL_SUCCESS) {
        if (event)
            driver.clRetainEvent(*event);
        time_launch(*launch.event, label.launch, label.scalars);
    }
    return error;
}
