#include "lookup.h"

#include <pthread.h>

#include "../1_base/json.h"
#include "../1_base/map.h"
#include "../1_base/session.h"
#include "../1_base/support.h"
#include "monitor.h"

enum { MAX_NOTED = 10000 };

void note_miss(const struct launch *launch, const char *code)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static struct map noted;
    if (!session.miss_path)
        return;
    uint64_t key = hash_text(hash_sizes(launch->kernel->name_hash, launch->work_dim, launch->global_size, NULL), code);
    pthread_mutex_lock(&lock);
    bool is_new = noted.count < MAX_NOTED && !map_set(&noted, key, &noted);
    pthread_mutex_unlock(&lock);
    if (!is_new)
        return;
    SCOPED char *name = json_text(launch->kernel->name), *size = json_size(launch->work_dim, launch->global_size),
                *line = format("[%s, \"%s\", %s]\n", name, code, size);
    append_to_file(session.miss_path, line, strlen(line));
}

static pthread_mutex_t accepted_lock = PTHREAD_MUTEX_INITIALIZER;
/* By action, which fixes the device, the build and the local memory, and outlasts the program's kernels. */
static struct map accepted;

static uint64_t key_of(const struct launch *launch, const struct action *action)
{
    uint64_t key = (uintptr_t)action;
    for (cl_uint axis = 0; launch->local_size && axis < launch->work_dim; axis++)
        key = hash_number(key, launch->local_size[axis]);
    return key;
}

/* Such a size ran on this kernel, whatever its queries say, unless another compiler has built it since. */
static bool ran_in_tuning(const struct launch *launch, const lwstune_entry *entry)
{
    return !launch->device->table->has_other_driver &&
           (lwstune_same_size_(entry->guards.given_sizes[0], launch->local_size, launch->work_dim) ||
            lwstune_same_size_(entry->lws, launch->local_size, launch->work_dim));
}

static bool ask_kernel(const struct launch *launch, cl_kernel_work_group_info property, size_t size, void *value)
{
    return driver.clGetKernelWorkGroupInfo &&
           driver.clGetKernelWorkGroupInfo(launch->handle, launch->device->handle, property, size, value, NULL) ==
               CL_SUCCESS;
}

static bool queries_allow(const struct launch *launch, const lwstune_entry *entry)
{
    size_t work_items = 1, max_work_items, required[3];
    for (cl_uint axis = 0; launch->local_size && axis < launch->work_dim; axis++)
        if (launch->local_size[axis] > launch->device->max_work_item_sizes[axis] ||
            __builtin_mul_overflow(work_items, launch->local_size[axis], &work_items))
            return false;
    if (work_items > launch->device->max_work_group_size)
        return false;
    if (ran_in_tuning(launch, entry))
        return true;
    return ask_kernel(launch, CL_KERNEL_WORK_GROUP_SIZE, sizeof max_work_items, &max_work_items) &&
           work_items <= max_work_items &&
           ask_kernel(launch, CL_KERNEL_COMPILE_WORK_GROUP_SIZE, sizeof required, required) &&
           (!required[0] || lwstune_same_size_(required, launch->local_size, launch->work_dim));
}

static bool gives_baseline(const struct launch *launch, const struct action *action)
{
    return lwstune_same_size_(action->fields.guards.given_sizes[0], launch->local_size, launch->work_dim);
}

/* Would the driver accept the local size that the program gave? One that it would refuse is never replaced, since
   programs search for a size by the errors. Only the limits: decide.h tests that the size divides. False if that is
   not certain. tuner/wrapping/lookup.py asks the same. */
static bool is_within_limits(const struct launch *launch, struct action *action)
{
    /* Nearly every launch gives the baseline, and this spares it the lock and the map. */
    bool is_baseline = gives_baseline(launch, action);
    if (is_baseline && action->baseline_is_accepted)
        return true;
    pthread_mutex_lock(&accepted_lock);
    bool is_known = map_get(&accepted, key_of(launch, action));
    pthread_mutex_unlock(&accepted_lock);
    if (!is_known && (is_known = queries_allow(launch, &action->fields)))
        note_accepted(launch, action);
    if (is_known && is_baseline)
        action->baseline_is_accepted = true;
    return is_known;
}

void note_accepted(const struct launch *launch, const struct action *action)
{
    pthread_mutex_lock(&accepted_lock);
    map_set(&accepted, key_of(launch, action), &accepted);
    pthread_mutex_unlock(&accepted_lock);
}

/* A null buffer can be set just as local memory of a pointer's size is. Only the entry knows which it is. */
static void describe_arguments(const struct kernel *kernel, const lwstune_guards *guards, lwstune_argument *arguments)
{
    size_t locals = 0;
    for (cl_uint i = 0; i < kernel->argument_count; i++) {
        const struct argument *argument = &kernel->arguments[i];
        bool is_local = argument->kind == ARG_LOCAL;
        if (is_local && argument->size == sizeof(cl_mem))
            is_local = locals < guards->local_count && guards->local_bytes[locals] == argument->size;
        locals += is_local;
        arguments[i] = (lwstune_argument){argument->size, is_local ? NULL : argument_bytes(argument)};
    }
}

static lwstune_refusal decide(const lwstune_entry *entry, const struct launch *launch, size_t lws[static 3])
{
    const struct kernel *kernel = launch->kernel;
    lwstune_argument arguments[kernel->argument_count + 1];
    bool allows_non_uniform = build_for(kernel->program, launch->device->handle)->allows_non_uniform;
    lwstune_call call = {
        launch->work_dim, launch->global_offset,         launch->global_size, launch->local_size,
        arguments,    kernel->argument_count, allows_non_uniform,  false,
        launch->device->table->driver_in_table,
    };
    describe_arguments(kernel, &entry->guards, arguments);
    return lwstune_decide_(entry, &call, lws);
}

static bool changes_launch(const struct action *action, const size_t *lws, const struct launch *launch)
{
    return action->rewrite || action->fields.wbsm || !lwstune_same_size_(lws, launch->local_size, launch->work_dim);
}

bool is_monitored(const struct launch *launch, const struct match *match)
{
    return can_monitor(match->action, match->is_queue_timeable) && changes_launch(match->action, match->lws, launch);
}

/* The first that applies among those tuned against the call's own size, else among the rest. */
static void choose_among(struct action *actions, const struct launch *launch, struct match *match)
{
    for (struct action *action = actions; action; action = action->next) {
        size_t lws[3];
        lwstune_refusal refusal = decide(&action->fields, launch, lws);
        /* An entry that changes more must not take the place of one that was right for the call. */
        if (refusal != LWSTUNE_APPLIES && (refusal != LWSTUNE_ILLEGAL || action->rewrite)) {
            if (!match->action && !action->rewrite && refusal > match->refusal)
                match->refusal = refusal;
            continue;
        }
        /* Other strides can turn a gain into a loss, and nothing would notice. */
        if (!can_monitor(action, match->is_queue_timeable) && refusal == LWSTUNE_APPLIES &&
            changes_launch(action, lws, launch) && !addresses_as_tuned(action, launch->kernel)) {
            match->has_other_addresses = true;
            continue;
        }
        bool is_baseline = gives_baseline(launch, action);
        if (is_baseline || !match->action) {
            match->action = action;
            match->refusal = refusal;
            memcpy(match->lws, lws, sizeof lws);
        }
        if (is_baseline)
            break;
    }
}

static void look_up(const struct launch *launch, bool with_binaries, struct match *match)
{
    const struct table *table = launch->device->table;
    uint64_t name_hash = launch->kernel->name_hash;
    struct keys keys = program_keys(launch->kernel->program, launch->device->handle, with_binaries);
    for (size_t i = 0; i < keys.count && !match->action; i++) {
        uint64_t bucket = bucket_of(name_hash, launch->work_dim, launch->global_size, keys.all[i]);
        choose_among(get_from_table(&table->actions, bucket), launch, match);
    }
    /* A shape that has entries of its own is theirs to refuse. */
    for (size_t i = 0; i < keys.count && !match->action && !match->refusal && !match->has_other_addresses; i++) {
        uint64_t kernel_hash = hash_number(name_hash, keys.all[i]);
        choose_among(get_from_table(&table->ranges, kernel_hash), launch, match);
        if (!match->action && !match->refusal && get_from_table(&table->kernels, kernel_hash))
            match->refusal = LWSTUNE_SHAPE;
    }
}

void next_match(const struct launch *launch, struct match *match)
{
    struct action *rest = match->action->next;
    match->action = NULL;
    choose_among(rest, launch, match);
}

void find_match(const struct launch *launch, struct match *match)
{
    const struct device *device = launch->device;
    bool is_skipped = why_skipped(launch);
    if (device->table->has_entries && !is_skipped) {
        match->is_queue_timeable = get_queue_info(launch->queue).is_timeable;
        look_up(launch, false, match);
        if (!match->action && device->table->needs_binaries)
            look_up(launch, true, match);
    }
    if (match->action && !is_within_limits(launch, match->action)) {
        match->withheld = match->action;
        match->action = NULL;
        note_miss(launch, MISS_LIMITS);
    }
    if (match->action || match->withheld || !session.miss_path)
        return;
    bool has_same_name = get_from_table(&device->table->kernels, launch->kernel->name_hash);
    SCOPED char *number = format("%d", match->refusal);
    note_miss(launch, is_skipped                   ? MISS_LEFT_ALONE
                      : match->has_other_addresses ? MISS_ADDRESSES
                      : match->refusal             ? number
                      : has_same_name              ? MISS_OTHER_PROGRAM
                                                   : MISS_NO_ENTRY);
}
