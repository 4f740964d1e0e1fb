#include "apply.h"

#include "../1_base/session.h"
#include "lookup.h"
#include "monitor.h"
#include "rewrites.h"

static void count(_Atomic uint64_t *counter) { atomic_fetch_add_explicit(counter, 1, memory_order_relaxed); }

/* One launch on its way through its actions. */
struct attempt {
    /* A copy, since a launch that is timed needs an event even if the program wants none. */
    struct launch launch;
    struct match match;
    struct turn turn;
    cl_event own_event;
    /* The driver took the launch, and in the way that its turn said. */
    bool kept_turn;
};

/* Whether the action is to run, and not the launch as written. */
static bool is_actions_turn(struct attempt *attempt)
{
    /* That of a rewrite that the driver has just refused. */
    if (attempt->turn.is_timed)
        end_turn(&attempt->turn, NULL);
    attempt->turn = (struct turn){.arm = TUNED};
    /* A paired run makes the same comparison itself, and must get what it asks for. */
    if (!session.paired_launches && is_monitored(&attempt->launch, &attempt->match))
        attempt->turn = take_turn(&attempt->launch, attempt->match.action);
    if (attempt->turn.is_timed && !attempt->launch.event)
        attempt->launch.event = &attempt->own_event;
    return attempt->turn.arm == TUNED;
}

static cl_int enqueue_as_written(struct attempt *attempt)
{
    cl_int error = enqueue_at(&attempt->launch, attempt->launch.local_size);
    attempt->kept_turn = error == CL_SUCCESS && attempt->turn.arm == ORIGINAL;
    return error;
}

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

static cl_int enqueue_original(struct attempt *attempt)
{
    const struct match *match = &attempt->match;
    /* Not every driver checks that a size divides, so an illegal one is not even tried. */
    bool is_legal = match->refusal == LWSTUNE_APPLIES;
    if (!match->action || match->action->refused || (is_legal && !is_actions_turn(attempt)))
        return enqueue_as_written(attempt);
    if (is_legal && enqueue_with(&attempt->launch, &match->action->fields, match->lws) == CL_SUCCESS) {
        attempt->kept_turn = true;
        return CL_SUCCESS;
    }
    cl_int error = enqueue_as_written(attempt);
    /* If the program's own launch fails too, the stored size is not to blame. */
    if (error == CL_SUCCESS) {
        match->action->refused = true;
        warn_once(SIZE_REFUSED, "the stored size for %s was refused; such launches go ahead unchanged",
                  attempt->launch.kernel->name);
    }
    return error;
}

/* Each rewrite that applies is tried, from the most assuming, and then the original kernel. */
static cl_int enqueue_action(struct attempt *attempt)
{
    const struct launch *launch = &attempt->launch;
    struct action *action = attempt->match.action;
    if (!action || !action->rewrite) {
        if (action && action->entry_has_rewrite && attempt->match.refusal == LWSTUNE_APPLIES)
            note_miss(launch, attempt->match.rewrite_is_deferred ? MISS_BUILD_COST : MISS_REWRITE);
        return enqueue_original(attempt);
    }
    struct substitute *substitute;
    enum substitution outcome = prepare_substitute(launch, action, &substitute);
    if (outcome == SUBSTITUTE_READY) {
        bool is_turn = is_actions_turn(attempt);
        attempt->kept_turn = is_turn && enqueue_substitute(launch, action->rewrite, substitute) == CL_SUCCESS;
        release_substitute(substitute);
        if (!is_turn)
            return enqueue_as_written(attempt);
        if (attempt->kept_turn) {
            count(&session.counters->rewritten);
            return CL_SUCCESS;
        }
        outcome = SUBSTITUTE_REFUSED;
    }
    attempt->match.rewrite_is_deferred |= outcome == BUILD_DEFERRED;
    next_match(launch, &attempt->match);
    cl_int error = enqueue_action(attempt);
    if (outcome == SUBSTITUTE_REFUSED && error == CL_SUCCESS) {
        action->rewrite->refused = true;
        warn_once(REWRITE_REFUSED, "the rewrite of %s was refused; the original runs in its place",
                  launch->kernel->name);
    }
    return error;
}

static cl_int enqueue_matched(struct attempt *attempt, uint64_t *entry_id)
{
    const struct launch *launch = &attempt->launch;
    find_match(launch, &attempt->match);
    const struct action *found = attempt->match.action;
    *entry_id = found ? found->id : 0;
    cl_int error = found && !launch->is_dry ? enqueue_action(attempt) : enqueue_as_written(attempt);
    if (attempt->match.withheld && error == CL_SUCCESS)
        note_accepted(launch, attempt->match.withheld);
    count(found && !attempt->turn.is_set_aside ? &session.counters->hits : &session.counters->misses);
    if (attempt->turn.is_set_aside) {
        count(&session.counters->set_aside);
        note_miss(launch, MISS_SLOWER);
    }
    return error;
}

cl_int enqueue_tuned(const struct launch *launch, uint64_t *entry_id)
{
    const struct table *table = launch->device->table ?: load_table(launch->device);
    struct attempt attempt = {.launch = *launch, .turn.arm = TUNED};
    /* Threads may launch one kernel at once, and none must get the modifier that is set for another's launch. */
    bool locks = table->has_modifiers;
    if (locks)
        pthread_mutex_lock(&launch->kernel->modifier.lock);
    cl_int error = enqueue_matched(&attempt, entry_id);
    if (locks)
        pthread_mutex_unlock(&launch->kernel->modifier.lock);
    cl_event timed = attempt.turn.is_timed && attempt.kept_turn ? *attempt.launch.event : NULL;
    if (timed && launch->event)
        driver.clRetainEvent(timed);
    else if (!timed && attempt.own_event)
        driver.clReleaseEvent(attempt.own_event);
    end_turn(&attempt.turn, timed);
    return error;
}
