#include "apply.h"

#include "../1_base/session.h"
#include "lookup.h"
#include "rewrites.h"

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
    cl_int error = enqueue_at(&changed, lws[0] ? lws : NULL);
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
        return enqueue_at(launch, launch->local_size);
    /* Not every driver checks that a size divides, so an illegal one is not even tried. */
    if (match->refusal == LWSTUNE_APPLIES && enqueue_with(launch, &match->action->fields, match->lws) == CL_SUCCESS)
        return CL_SUCCESS;
    cl_int error = enqueue_at(launch, launch->local_size);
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

static cl_int enqueue_matched(const struct launch *launch, uint64_t *entry_id)
{
    struct match match;
    find_match(launch, &match);
    count(match.action ? &session.counters->hits : &session.counters->misses);
    *entry_id = match.action ? match.action->id : 0;
    if (match.action && !launch->is_dry)
        return enqueue_action(launch, &match);
    cl_int error = enqueue_at(launch, launch->local_size);
    if (match.withheld && error == CL_SUCCESS)
        note_accepted(launch, match.withheld);
    return error;
}

cl_int enqueue_tuned(const struct launch *launch, uint64_t *entry_id)
{
    const struct table *table = launch->device->table ?: load_table(launch->device);
    if (!table->has_modifiers)
        return enqueue_matched(launch, entry_id);
    /* Threads may launch one kernel at once, and none must get the modifier that is set for another's launch. */
    pthread_mutex_lock(&launch->kernel->modifier.lock);
    cl_int error = enqueue_matched(launch, entry_id);
    pthread_mutex_unlock(&launch->kernel->modifier.lock);
    return error;
}
