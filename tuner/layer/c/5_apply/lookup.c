#include "lookup.h"

#include <pthread.h>

#include "../1_base/json.h"
#include "../1_base/map.h"
#include "../1_base/session.h"
#include "../1_base/support.h"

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
/* By entry, which fixes the device, the build and the local memory, and outlasts the program's kernels. */
static struct map accepted;

static uint64_t key_of(const struct launch *launch, const struct entry *entry)
{
    uint64_t key = (uintptr_t)entry;
    for (cl_uint axis = 0; launch->local_size && axis < launch->work_dim; axis++)
        key = hash_number(key, launch->local_size[axis]);
    return key;
}

/* Such a size ran on this kernel, whatever its queries say, unless another compiler has built it since. */
static bool ran_in_tuning(const struct launch *launch, const lwstune_entry *entry)
{
    return !launch->device->table->has_other_driver &&
           (lwstune_same_size_(entry->baseline_lws, launch->local_size, launch->work_dim) ||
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

/* Would the driver accept the local size that the program gave? One that it would refuse is never replaced, since
   programs search for a size by the errors. Only the limits: rule.h tests that the size divides. False if that is
   not certain. tuner/wrapping/lookup.py asks the same. */
static bool is_within_limits(const struct launch *launch, const struct entry *entry)
{
    pthread_mutex_lock(&accepted_lock);
    bool is_known = map_get(&accepted, key_of(launch, entry));
    pthread_mutex_unlock(&accepted_lock);
    if (!is_known && (is_known = queries_allow(launch, &entry->fields)))
        note_accepted(launch, entry);
    return is_known;
}

void note_accepted(const struct launch *launch, const struct entry *entry)
{
    pthread_mutex_lock(&accepted_lock);
    map_set(&accepted, key_of(launch, entry), &accepted);
    pthread_mutex_unlock(&accepted_lock);
}

/* A null buffer can be set just as local memory of a pointer's size is. Only the entry knows which it is. */
static void describe_arguments(const struct kernel *kernel, const lwstune_entry *entry,
                               lwstune_argument *arguments)
{
    size_t locals = 0;
    for (cl_uint i = 0; i < kernel->argument_count; i++) {
        const struct argument *argument = &kernel->arguments[i];
        bool is_local = argument->kind == ARG_LOCAL;
        if (is_local && argument->size == sizeof(cl_mem))
            is_local = locals < entry->local_count && entry->local_bytes[locals] == argument->size;
        locals += is_local;
        arguments[i] = (lwstune_argument){argument->size, is_local ? NULL : argument_bytes(argument)};
    }
}

static lwstune_refusal why_not(const lwstune_entry *entry, const struct launch *launch)
{
    const struct kernel *kernel = launch->kernel;
    lwstune_argument arguments[kernel->argument_count + 1];
    bool allows_non_uniform = build_for(kernel->program, launch->device->handle)->allows_non_uniform;
    lwstune_call call = {
        launch->work_dim, launch->global_offset,         launch->global_size, launch->local_size,
        arguments,    kernel->argument_count, allows_non_uniform,  false,
        launch->device->table->driver_in_table,
    };
    describe_arguments(kernel, entry, arguments);
    return lwstune_why_not_within_limits_(entry, &call);
}

/* The entry that changes least among those tuned against the call's own size, else among the rest. */
static void choose_among(struct entry *entries, const struct launch *launch, struct match *match)
{
    for (struct entry *entry = entries; entry; entry = entry->next) {
        lwstune_refusal refusal = why_not(&entry->fields, launch);
        if (refusal != LWSTUNE_APPLIES && refusal != LWSTUNE_ILLEGAL) {
            if (!match->entry && refusal > match->refusal)
                match->refusal = refusal;
            continue;
        }
        bool is_baseline = lwstune_same_size_(entry->fields.baseline_lws, launch->local_size, launch->work_dim);
        if (is_baseline || !match->entry) {
            match->entry = entry;
            match->fields = &entry->fields;
            match->refusal = refusal;
        }
        if (is_baseline)
            break;
    }
}

/* This repeats `size_at_shape` in tuner/table/shapes.py. */
static bool adapt(const struct entry *entry, const struct launch *launch, lwstune_entry *adapted)
{
    size_t work_items = 1, kept_work_items = 1;
    *adapted = entry->fields;
    /* The modifier was timed with the entry's own number of groups only. */
    adapted->wbsm = 0;
    for (cl_uint axis = 0; axis < launch->work_dim; axis++) {
        size_t extent = adapted->global_size[axis] = launch->global_size[axis], *side = &adapted->lws[axis];
        if (extent < entry->least[axis] || extent > entry->greatest[axis] || !*side)
            return false;
        /* Even the baseline is known to be legal only at the entry's own shape. */
        if (launch->local_size && extent % launch->local_size[axis])
            return false;
        for (work_items *= *side; extent % *side;)
            --*side;
        kept_work_items *= *side;
    }
    return launch->work_dim == entry->fields.work_dim && 2 * kept_work_items >= work_items;
}

static void look_up(const struct launch *launch, bool with_binaries, struct match *match)
{
    const struct device *device = launch->device;
    uint64_t name_hash = launch->kernel->name_hash;
    struct keys keys = program_keys(launch->kernel->program, device->handle, with_binaries);
    for (size_t i = 0; i < keys.count && !match->entry; i++) {
        uint64_t bucket = bucket_of(name_hash, launch->work_dim, launch->global_size, keys.all[i]);
        choose_among(map_get(&device->table->entries, bucket), launch, match);
    }
    /* A shape that has entries of its own is theirs to refuse. */
    for (size_t i = 0; i < keys.count && !match->entry && !match->refusal; i++) {
        struct entry *entry = map_get(&device->table->kernels, hash_number(name_hash, keys.all[i]));
        if (!entry)
            continue;
        match->refusal = adapt(entry, launch, &match->adapted) ? why_not(&match->adapted, launch) : LWSTUNE_SHAPE;
        match->entry = match->refusal == LWSTUNE_APPLIES ? entry : NULL;
        match->fields = &match->adapted;
    }
}

struct rewrite *rewrites_of(const struct kernel *kernel, const struct device *device)
{
    if (!device->table->rewrites.count)
        return NULL;
    struct keys keys = program_keys(kernel->program, device->handle, false);
    struct rewrite *found = NULL;
    for (size_t i = 0; i < keys.count && !found; i++)
        found = map_get(&device->table->rewrites, hash_number(kernel->name_hash, keys.all[i]));
    return found;
}

void find_match(const struct launch *launch, struct match *match)
{
    const struct device *device = launch->device;
    match->entry = match->withheld = NULL;
    match->refusal = LWSTUNE_APPLIES;
    bool is_skipped = why_skipped(launch);
    if (device->table->entries.count && !is_skipped) {
        look_up(launch, false, match);
        if (!match->entry && device->table->needs_binaries)
            look_up(launch, true, match);
    }
    if (match->entry && !is_within_limits(launch, match->entry)) {
        match->withheld = match->entry;
        match->entry = NULL;
        note_miss(launch, MISS_LIMITS);
    }
    if (match->entry || match->withheld || !session.miss_path)
        return;
    bool has_same_name = map_get(&device->table->kernels, launch->kernel->name_hash);
    SCOPED char *number = format("%d", match->refusal);
    note_miss(launch, is_skipped ? MISS_LEFT_ALONE : match->refusal ? number
                                    : has_same_name     ? MISS_OTHER_PROGRAM
                                                       : MISS_NO_ENTRY);
}
